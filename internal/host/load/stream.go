package load

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
)

// stream keeps one channel busy, from one goroutine.
type stream struct {
	channel *initiator.Channel
	job     *Job

	diskBlock int    // bytes
	places    uint64 // how many transfers of the job's size fit on the disk
	next      uint64 // the place of the next sequential command

	idle []*initiator.Task
	sent []sending // by Task.ID

	done    atomic.Int64
	refused int64
	latency histogram
}

type sending struct {
	at  time.Time
	lba uint64
}

func newStream(c *initiator.Channel, job *Job, capacity initiator.Capacity, index int) (*stream, error) {
	s := &stream{channel: c, job: job, diskBlock: capacity.BlockSize, sent: make([]sending, min(job.Depth, c.Grant().Depth))}
	s.places = capacity.Blocks / uint64(job.BlockSize/s.diskBlock)
	s.next = s.places / uint64(job.Channels) * uint64(index)
	for id := range s.sent {
		task, err := c.NewTask(job.BlockSize)
		if err != nil {
			return nil, err
		}
		task.ID, s.idle = id, append(s.idle, task)
		if job.Pattern.writes() { // Zeros would flatter a store that compresses.
			_, _ = cryptorand.Read(task.Data()) // It never fails.
		}
	}
	return s, nil
}

// run sends commands until ctx ends, and then waits for those outstanding.
func (s *stream) run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.channel.Wake)()
	for heard := time.Now(); ; {
		if ctx.Err() == nil {
			if err := s.fill(); err != nil {
				return err
			}
		} else if len(s.idle) == len(s.sent) {
			return nil
		}
		if task := s.channel.Poll(); task != nil {
			heard = time.Now()
			if err := s.finish(task, heard); err != nil {
				return err
			}
			continue
		}
		patience := s.job.Timeout - time.Since(heard)
		if err := s.channel.Err(); err != nil {
			return err
		} else if patience <= 0 {
			return silence(s.job.Timeout)
		}
		// The poll may have brought credits or room to send, and no task.
		if ctx.Err() == nil {
			if err := s.fill(); err != nil {
				return err
			}
		}
		s.channel.Wait(patience)
	}
}

func (s *stream) fill() error {
	build, blocks := initiator.Read16, s.job.BlockSize/s.diskBlock
	if s.job.Pattern.writes() {
		build = initiator.Write16
	}
	for len(s.idle) > 0 {
		if s.job.Pattern.random() {
			s.next = rand.Uint64N(s.places)
		}
		task, lba := s.idle[len(s.idle)-1], s.next*uint64(blocks)
		task.Request = build(initiator.LUN(s.job.LUN), lba, blocks, s.diskBlock)
		s.sent[task.ID] = sending{time.Now(), lba}
		if err := s.channel.Submit(task); errors.Is(err, initiator.ErrBusy) {
			break
		} else if err != nil {
			return err
		}
		s.idle, s.next = s.idle[:len(s.idle)-1], (s.next+1)%s.places
	}
	return nil
}

func (s *stream) finish(task *initiator.Task, now time.Time) error {
	s.idle = append(s.idle, task)
	sent, result := s.sent[task.ID], &task.Result
	switch err := result.Err(); {
	case result.Outcome == initiator.Lost:
		return s.channel.Err()
	case result.Status == initiator.Busy, result.Status == initiator.TaskSetFull, result.Sense.Key == initiator.UnitAttention:
		s.refused++
	case err != nil:
		return fmt.Errorf("LUN %d, block %d: %w", s.job.LUN, sent.lba, err)
	case result.Moved != s.job.BlockSize:
		return fmt.Errorf("LUN %d, block %d: the target moved only %d of %d bytes; lower --block-size", s.job.LUN, sent.lba, result.Moved, s.job.BlockSize)
	default:
		s.latency.add(now.Sub(sent.at))
		s.done.Add(1)
	}
	return nil
}
