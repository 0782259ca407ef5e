package load_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/host/load"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
)

const iops = 100

// paced gives the disks a limit, without which the bubble's clock would stand still.
func paced(r *srptest.Rig) load.Options {
	for _, mapping := range r.LUNs {
		mapping.Disk.SetRate(scsi.Rate{CommandsPerSecond: iops})
	}
	return load.Options{
		Job:  load.Job{Pattern: load.RandomRead, BlockSize: 4096, Depth: 4, Channels: 2, Duration: 2500 * time.Millisecond, Timeout: time.Second},
		Dial: r.NewHost().Dialer(r.Device, 1), Login: initiator.Options{Target: srptest.TargetID},
	}
}

func run(t *testing.T, test func(*srptest.Rig, load.Options)) {
	srptest.Run(t, memfabric.Generous(), srptest.Config{Disks: 2}, func(r *srptest.Rig) { test(r, paced(r)) })
}

func near(got, want float64) bool { return math.Abs(got-want) <= want/25 }

func wantError(r *srptest.Rig, err error, text string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		r.Errorf("the error is %v, want one with %q", err, text)
	}
}

func TestFiguresMatchWhatTheStoreSaw(t *testing.T) {
	srptest.Each(t, srptest.Config{}, func(r *srptest.Rig) {
		opts, reads, lines := paced(r), 0, 0
		r.Stores[0].Hold(func(q *backing.Request) bool {
			reads++
			if q.Op != backing.OpRead || len(q.Data) != 4096 {
				r.Errorf("the store got operation %d of %d bytes", q.Op, len(q.Data))
			}
			return false
		})
		opts.Progress = func(elapsed time.Duration, rate load.Rate) {
			lines++
			if elapsed != time.Duration(lines)*time.Second || !near(rate.IOPS, iops) {
				r.Errorf("progress %d is %s after %s", lines, rate, elapsed)
			}
		}
		got, err := load.Run(r.Context(), opts)
		r.Must(err)
		const wait = 4 * 2 * time.Second / iops // Little's law
		if got.Commands != int64(reads) || lines != 2 || !near(got.IOPS, iops) || !near(got.BytesPerSecond, iops*4096) ||
			!near(got.Latency.P50.Seconds(), wait.Seconds()) || !near(got.Latency.Mean.Seconds(), wait.Seconds()) {
			r.Errorf("after %d reads and %d lines of progress:\n%s", reads, lines, got.Text())
		}
	})
}

func TestItLeavesAChannelOfItsOwnNexusOpen(t *testing.T) {
	run(t, func(r *srptest.Rig, opts load.Options) {
		other := r.LoginVia(opts.Dial, initiator.Options{})
		_, err := load.Run(r.Context(), opts)
		r.Must(errors.Join(err, other.Ready(r.Ctx(), initiator.LUN(0))))
	})
}

func TestSequentialWritesWrapAndStayOnTheirLUN(t *testing.T) {
	run(t, func(r *srptest.Rig, opts load.Options) {
		opts.LUN, opts.Pattern, opts.DestroyData, opts.Depth, opts.Channels = 1, load.Write, true, 1, 1
		opts.BlockSize, opts.Duration = 3<<19, 500*time.Millisecond
		writes, fit := 0, srptest.DiskSize/opts.BlockSize
		r.Stores[0].Fail(faultstore.Any, syscall.EIO)
		r.Stores[1].Observe(func(q *backing.Request) {
			if q.Offset != int64(writes%fit*opts.BlockSize) || bytes.Equal(q.Data[:64], make([]byte, 64)) {
				r.Errorf("write %d put %x at %d", writes, q.Data[:8], q.Offset)
			}
			writes++
		})
		got, err := load.Run(r.Context(), opts)
		r.Must(err)
		if got.Commands != int64(writes) || writes <= fit {
			r.Errorf("after %d writes:\n%s", writes, got.Text())
		}
	})
}

func TestBadJobsAreRefusedBeforeAnyCommand(t *testing.T) {
	run(t, func(r *srptest.Rig, good load.Options) {
		touched := r.Stores[0].Fail(faultstore.Any, syscall.EIO)
		for want, edit := range map[string]func(*load.Options){
			"randwrite overwrites LUN 0": func(o *load.Options) { o.Pattern = load.RandomWrite },
			"add --destroy-data":         func(o *load.Options) { o.Pattern = load.Write },
			`"trim" is not`:              func(o *load.Options) { o.Pattern = "trim" },
			"--lun must":                 func(o *load.Options) { o.LUN = -1 },
			"only [0 1]":                 func(o *load.Options) { o.LUN = 7 },
			"multiple of 512":            func(o *load.Options) { o.BlockSize = 1000 },
			"--depth must":               func(o *load.Options) { o.Depth = 0 },
			"--channels must":            func(o *load.Options) { o.Channels = 257 },
			"would lock more":            func(o *load.Options) { o.BlockSize, o.Depth = 16<<20, 64 },
			"--duration must":            func(o *load.Options) { o.Duration = 0 },
			"--timeout must":             func(o *load.Options) { o.Timeout = 0 },
		} {
			opts := good
			edit(&opts)
			report, err := load.Run(r.Context(), opts)
			wantError(r, err, want)
			if report != nil || touched.Hits() > 0 {
				r.Errorf("%s: the load began", want)
			}
		}
	})
}

func TestADepthBeyondTheCreditsIsReported(t *testing.T) {
	run(t, func(r *srptest.Rig, opts load.Options) {
		opts.Depth, opts.Channels = 1000, 1
		got, err := load.Run(r.Context(), opts)
		r.Must(err)
		if got.Depth > 64 || !near(got.Latency.Max.Seconds(), float64(got.Depth)/iops) || !strings.Contains(got.Text(), "not 1000") {
			r.Error(got.Text())
		}
	})
}

func TestHowARunEndsEarly(t *testing.T) {
	for name, c := range map[string]struct {
		upset func(*srptest.Rig, context.CancelFunc)
		want  string
	}{
		"interrupt":   {func(_ *srptest.Rig, cancel context.CancelFunc) { cancel() }, ""},
		"store error": {func(r *srptest.Rig, _ context.CancelFunc) { r.Stores[0].Fail(faultstore.Any, syscall.EIO) }, "LUN 0, block "},
		"hung store":  {func(r *srptest.Rig, _ context.CancelFunc) { r.Stores[0].Hold(faultstore.Any) }, "no answer within 1s"},
		"shutdown":    {func(r *srptest.Rig, _ context.CancelFunc) { r.StartShutdown() }, "log"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *srptest.Rig, opts load.Options) {
				ctx, cancel := context.WithCancel(r.Context())
				defer cancel()
				opts.Duration = time.Minute
				opts.Progress = func(time.Duration, load.Rate) { c.upset(r, cancel) }
				got, err := load.Run(ctx, opts)
				if c.want == "" {
					r.Must(err)
				} else {
					wantError(r, err, c.want)
				}
				if got.Seconds > 2.5 || got.Commands < iops || got.Commands > iops+15 {
					r.Error(got.Text())
				}
			})
		})
	}
}
