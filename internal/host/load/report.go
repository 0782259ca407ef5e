package load

import (
	"fmt"
	"strings"
	"time"

	"github.com/srptd/srptd/config"
)

// Rate counts only commands that succeeded.
type Rate struct {
	IOPS           float64 `json:"iops"`
	BytesPerSecond float64 `json:"bytes_per_second"`
}

func newRate(commands int64, blockSize int, elapsed time.Duration) Rate {
	iops := float64(commands) / max(elapsed, 1).Seconds()
	return Rate{iops, iops * float64(blockSize)}
}

func (r Rate) String() string {
	return fmt.Sprintf("%.0f IOPS, %.1f MiB/s", r.IOPS, r.BytesPerSecond/(1<<20))
}

// Latency runs from sending a command to taking its response.
type Latency struct {
	Mean time.Duration `json:"mean"`
	P50  time.Duration `json:"p50"`
	P90  time.Duration `json:"p90"`
	P99  time.Duration `json:"p99"`
	P999 time.Duration `json:"p99_9"`
	Max  time.Duration `json:"max"`
}

// Report is the result of a run.
type Report struct {
	LUN       int     `json:"lun"`
	Pattern   Pattern `json:"pattern"`
	BlockSize int     `json:"block_size"`
	// Depth is the least that any channel was able to use.
	Depth    int     `json:"depth"`
	Channels int     `json:"channels"`
	Seconds  float64 `json:"seconds"`
	Commands int64   `json:"commands"`
	Rate
	Latency Latency  `json:"latency_ns"`
	Notes   []string `json:"notes"`
	// Error is for the caller to set.
	Error string `json:"error,omitempty"`
}

func newReport(job *Job, streams []*stream, elapsed time.Duration) *Report {
	r := &Report{
		LUN: job.LUN, Pattern: job.Pattern, BlockSize: job.BlockSize, Depth: job.Depth, Channels: job.Channels,
		Seconds: elapsed.Seconds(), Notes: []string{},
	}
	all, refused := &histogram{}, int64(0)
	for _, s := range streams {
		all.merge(&s.latency)
		r.Depth, refused = min(r.Depth, len(s.sent)), refused+s.refused
	}
	r.Commands, r.Rate = all.count, newRate(all.count, job.BlockSize, elapsed)
	r.Latency = Latency{
		all.sum / time.Duration(max(all.count, 1)), all.quantile(0.5), all.quantile(0.9), all.quantile(0.99), all.quantile(0.999), all.worst,
	}
	if r.Depth < job.Depth {
		r.Notes = append(r.Notes, fmt.Sprintf("The target's credits allow a depth of %d, not %d; add --channels for more.", r.Depth, job.Depth))
	}
	if refused > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("Not counted: %d answered with BUSY, TASK SET FULL or a unit attention.", refused))
	}
	return r
}

// Text is the report for people.
func (r *Report) Text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "Load:     %s of %s on LUN %d, depth %d, channels %d\n", r.Pattern, config.Size(r.BlockSize), r.LUN, r.Depth, r.Channels)
	fmt.Fprintf(&b, "Done:     %d commands in %.1f s\n", r.Commands, r.Seconds)
	fmt.Fprintf(&b, "Rate:     %s\n", r.Rate)
	if l := r.Latency; r.Commands > 0 {
		fmt.Fprintf(&b, "Latency:  mean %s, p50 %s, p90 %s, p99 %s, p99.9 %s, max %s\n",
			rounded(l.Mean), rounded(l.P50), rounded(l.P90), rounded(l.P99), rounded(l.P999), rounded(l.Max))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&b, "Note:     %s\n", note)
	}
	return b.String()
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
