// Package load measures an SRP target with a stream of reads or writes. Its
// logins leave every other channel open.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
)

// Pattern is the kind of command and the order of blocks, spelled as in fio.
type Pattern string

// The patterns.
const (
	RandomRead  Pattern = "randread"
	Read        Pattern = "read"
	RandomWrite Pattern = "randwrite"
	Write       Pattern = "write"
)

func (p Pattern) writes() bool { return p == RandomWrite || p == Write }
func (p Pattern) random() bool { return strings.HasPrefix(string(p), "rand") }

const (
	maxLUN       = 16383
	maxBlockSize = 16 << 20
	maxDepth     = 1024
	maxChannels  = 256
	maxBuffers   = 1 << 30
)

// Job describes a load. The errors of Check name the flags of `srptd bench`.
type Job struct {
	LUN     int
	Pattern Pattern
	// BlockSize is the bytes in each command.
	BlockSize int
	// Depth is the commands outstanding on each channel.
	Depth    int
	Channels int
	Duration time.Duration
	// Timeout is how long the target may stay silent.
	Timeout time.Duration
	// DestroyData permits a pattern that writes.
	DestroyData bool
}

// Check refuses a job that no target could run, or that would write without leave.
func (j *Job) Check() error {
	switch {
	case !slices.Contains([]Pattern{RandomRead, Read, RandomWrite, Write}, j.Pattern):
		return fmt.Errorf("--pattern %q is not randread, read, randwrite or write", j.Pattern)
	case j.Pattern.writes() && !j.DestroyData:
		return fmt.Errorf("--pattern %s overwrites LUN %d with noise; add --destroy-data if nothing on it is needed", j.Pattern, j.LUN)
	case j.LUN < 0 || j.LUN > maxLUN:
		return fmt.Errorf("--lun must be from 0 to %d", maxLUN)
	case j.BlockSize <= 0 || j.BlockSize > maxBlockSize || j.BlockSize%512 != 0:
		return fmt.Errorf("--block-size must be a multiple of 512 bytes, up to %dMiB", maxBlockSize>>20)
	case j.Depth < 1 || j.Depth > maxDepth:
		return fmt.Errorf("--depth must be from 1 to %d", maxDepth)
	case j.Channels < 1 || j.Channels > maxChannels:
		return fmt.Errorf("--channels must be from 1 to %d", maxChannels)
	case j.BlockSize*j.Depth*j.Channels > maxBuffers:
		return fmt.Errorf("the buffers would lock more than %dGiB; lower --block-size, --depth or --channels", maxBuffers>>30)
	case j.Duration <= 0:
		return errors.New("--duration must be above zero, such as 10s")
	case j.Timeout <= 0:
		return errors.New("--timeout must be above zero, such as 10s")
	}
	return nil
}

// Options describe one run.
type Options struct {
	Job
	Dial initiator.Dialer
	// Login needs only Target and Extension.
	Login initiator.Options
	// Progress, if set, is called each second with the time so far and that second's rate.
	Progress func(elapsed time.Duration, rate Rate)
}

// Run logs in and applies the load. When ctx ends it stops early, without an
// error. The report is nil only if the load never began.
func Run(ctx context.Context, opts Options) (*Report, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	setUp, cancel := context.WithTimeoutCause(ctx, opts.Timeout, silence(opts.Timeout))
	defer cancel()
	login := opts.Login
	login.Profile, login.Depth = initiator.Linux(), opts.Depth
	login.Profile.MaxTransfer = maxBlockSize
	login.KeepChannels, login.Tolerant, login.StaticKeys = true, true, true
	channels, err := initiator.LoginChannels(setUp, opts.Dial, login, opts.Channels)
	if err != nil {
		return nil, err
	}
	defer func() {
		for _, c := range channels {
			c.Close()
		}
	}()
	capacity, err := opts.survey(setUp, channels[0])
	if err != nil {
		return nil, fmt.Errorf("LUN %d: %w", opts.LUN, err)
	}
	streams := make([]*stream, len(channels))
	for i, c := range channels {
		streams[i], err = newStream(c, &opts.Job, capacity, i)
		if err != nil {
			return nil, err
		}
	}
	return opts.drive(ctx, streams)
}

func silence(timeout time.Duration) error {
	return fmt.Errorf("no answer within %s; check the address, the fabric and the target, or raise --timeout", timeout)
}

func (j *Job) survey(ctx context.Context, c *initiator.Channel) (capacity initiator.Capacity, err error) {
	luns, err := c.ReportLUNs(ctx)
	if err != nil {
		return capacity, err
	}
	numbers := make([]int, len(luns))
	for i, lun := range luns {
		numbers[i] = initiator.LUNNumber(lun)
	}
	if !slices.Contains(numbers, j.LUN) {
		return capacity, fmt.Errorf("the target shows this host only %v; choose one with --lun", numbers)
	}
	err = c.Ready(ctx, initiator.LUN(j.LUN))
	if err == nil {
		capacity, err = c.Capacity(ctx, initiator.LUN(j.LUN))
	}
	switch {
	case err != nil:
	case capacity.BlockSize <= 0 || j.BlockSize%capacity.BlockSize != 0:
		err = fmt.Errorf("it has blocks of %d bytes; make --block-size a multiple of that", capacity.BlockSize)
	case uint64(j.BlockSize/capacity.BlockSize) > capacity.Blocks:
		err = errors.New("it is smaller than --block-size")
	case j.Pattern.writes(): // srptd caches writes only for a host that flushes.
		err = c.Flush(ctx, initiator.LUN(j.LUN))
	}
	return capacity, err
}

func (o *Options) drive(ctx context.Context, streams []*stream) (*Report, error) {
	running, stop := context.WithTimeout(ctx, o.Duration)
	defer stop()
	start, errs := time.Now(), make([]error, len(streams))
	var wg sync.WaitGroup
	for i, s := range streams {
		wg.Go(func() {
			errs[i] = s.run(running)
			if errs[i] != nil {
				stop()
			}
		})
	}
	if o.Progress != nil {
		o.watch(running, start, streams)
	}
	wg.Wait()
	return newReport(&o.Job, streams, time.Since(start)), cmp.Or(errs...)
}

func (o *Options) watch(ctx context.Context, start time.Time, streams []*stream) {
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()
	for before, then := int64(0), start; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		total, now := int64(0), time.Now()
		for _, s := range streams {
			total += s.done.Load()
		}
		o.Progress(now.Sub(start), newRate(total-before, o.BlockSize, now.Sub(then)))
		before, then = total, now
	}
}
