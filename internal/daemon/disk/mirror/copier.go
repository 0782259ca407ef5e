package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/srptd/srptd/backing"
)

// grain is the smallest run of zeros that is left a hole. Every block size divides it.
const grain = 4096

var zeros [piece]byte

func isZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }

// copier is one goroutine's way to both stores.
type copier struct {
	*Mirror
	queue                *backing.Queue
	woken                chan struct{}
	sourceName, destName string
	// want is for the source's bytes, and have for the destination's. They are made at first need.
	want, have []byte
}

func (m *Mirror) newCopier() *copier {
	c := &copier{Mirror: m, woken: make(chan struct{}, 1), sourceName: "the disk's own store", destName: "the destination"}
	c.queue = backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() {
		select {
		case c.woken <- struct{}{}:
		default:
		}
	}})
	return c
}

func (c *copier) close() { c.queue.Close() }

func buffer(b *[]byte, length int64) []byte {
	if *b == nil {
		*b = make([]byte, piece)
	}
	return (*b)[:length]
}

// do performs a request, and repeats one that a shared store puts off. It returns only when the store has let go of it.
func (c *copier) do(store backing.Store, name string, r *backing.Request) error {
	const retryPause = 50 * time.Millisecond
	late := time.AfterFunc(c.opts.Patience, func() { c.opts.Fail(fmt.Errorf("%s has not answered for %s", name, c.opts.Patience)) })
	defer late.Stop()
	for c.ctx.Err() == nil {
		done := false
		r.Done = func() { done = true }
		for done = store.Submit(c.queue, r); !done; {
			if c.queue.Poll() == 0 {
				<-c.woken
			}
		}
		switch {
		case r.Err == nil:
			return nil
		case !errors.Is(r.Err, syscall.EAGAIN):
			return fmt.Errorf("%s failed: %w", name, r.Err)
		}
		time.Sleep(retryPause)
	}
	return context.Cause(c.ctx)
}

func (c *copier) onSource(r *backing.Request) error {
	c.reading.RLock()
	defer c.reading.RUnlock()
	return c.do(c.source, c.sourceName, r)
}

func (c *copier) onDest(r *backing.Request) error { return c.do(c.dest, c.destName, r) }

func (c *copier) flush() error {
	c.unflushed.Store(0)
	return c.onDest(&backing.Request{Op: backing.OpFlush})
}

func (c *copier) write(offset int64, data []byte) error {
	c.unflushed.Add(int64(len(data)))
	return c.onDest(&backing.Request{Op: backing.OpWrite, Offset: offset, Data: data, Durable: c.backlog.isTight()})
}

func (c *copier) locked(s span, work func(span) error) error {
	turn := c.busy.queue(s)
	defer c.busy.release(turn)
	turn.wait()
	return work(s)
}

// extent returns the first run of s, in whole blocks, and whether it may hold anything but zeros.
func (c *copier) extent(s span) (run span, mapped bool, err error) {
	if s.start >= c.size {
		return s, false, nil
	}
	s.end = min(s.end, c.size)
	r := &backing.Request{Op: backing.OpExtent, Offset: s.start, Length: s.length()}
	if err := c.onSource(r); errors.Is(err, errors.ErrUnsupported) {
		return s, true, nil
	} else if err != nil {
		return s, false, err
	}
	block := int64(c.opts.Block)
	if !r.Mapped && r.Length >= block {
		return span{s.start, s.start + r.Length/block*block}, false, nil
	}
	return span{s.start, s.start + (max(r.Length, 1)+block-1)/block*block}, true, nil
}

// eachPiece shows visit the source's bytes, with or without its holes.
func (c *copier) eachPiece(s span, skipHoles bool, visit func(span, []byte) error) error {
	for s.length() > 0 {
		run, mapped, err := c.extent(s)
		for at := run.start; err == nil && at < run.end && (mapped || !skipHoles); at += piece {
			part := span{at, min(at+piece, run.end)}
			data := zeros[:part.length()]
			if mapped {
				data, err = c.read(part)
			}
			if err == nil {
				err = visit(part, data)
			}
		}
		if err != nil {
			return err
		}
		s.start = run.end
	}
	return nil
}

func (c *copier) read(s span) ([]byte, error) {
	data := buffer(&c.want, s.length())
	return data, c.onSource(&backing.Request{Op: backing.OpRead, Offset: s.start, Data: data})
}

// copyFirst copies a piece for the first time. It may skip zeros where the destination has them:
// whatever a change has put there since is the work of that change's own copy, and of the next one's.
func (c *copier) copyFirst(s span) error {
	if c.opts.Blank {
		data, err := c.read(s)
		if err != nil {
			return err
		}
		return c.overZeros(s, data)
	}
	if !c.dest.Info().Features.Has(backing.CanDiscard | backing.DiscardZeroes) {
		return c.eachPiece(s, false, c.overAnything)
	}
	return c.copyDiscarded(s)
}

// copyAgain copies what a host has changed.
func (c *copier) copyAgain(changed change) error {
	if changed.op == backing.OpDiscard {
		return c.copyDiscarded(changed.span)
	}
	for at := changed.start; at < changed.end; at += piece {
		data, err := c.read(span{at, min(at+piece, changed.end)})
		if err == nil {
			err = c.write(at, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyDiscarded gives up the destination's space in a range, and then makes it read as the source does.
func (c *copier) copyDiscarded(s span) error {
	err := c.onDest(&backing.Request{Op: backing.OpDiscard, Offset: s.start, Length: s.length()})
	switch {
	case err == nil && c.dest.Info().Features.Has(backing.DiscardZeroes):
		return c.eachPiece(s, true, c.overZeros)
	case err == nil, errors.Is(err, errors.ErrUnsupported):
		return c.eachPiece(s, false, c.overAnything)
	}
	return err
}

func (c *copier) overZeros(s span, want []byte) error {
	return c.writeDifference(s.start, want, zeros[:len(want)])
}

func (c *copier) overAnything(s span, want []byte) error {
	have := buffer(&c.have, s.length())
	if err := c.onDest(&backing.Request{Op: backing.OpRead, Offset: s.start, Data: have}); err != nil {
		return err
	}
	return c.writeDifference(s.start, want, have)
}

// writeDifference writes each run of grains in which want is not what the destination has.
func (c *copier) writeDifference(offset int64, want, have []byte) error {
	next := func(at int) int { return min(at+grain-int((offset+int64(at))%grain), len(want)) }
	differs := func(at int) bool { return !bytes.Equal(want[at:next(at)], have[at:next(at)]) }
	for start := 0; start < len(want); start = next(start) {
		end := start
		for end < len(want) && differs(end) {
			end = next(end)
		}
		if end == start {
			continue
		}
		if err := c.write(offset+int64(start), want[start:end]); err != nil {
			return err
		}
		start = end
	}
	return nil
}
