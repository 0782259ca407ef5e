// Package mirror makes one store equal to another that hosts are using, and keeps it so.
//
//	hosts ─▶ Mirror.Store ─▶ source ─▶ copiers ─▶ destination
//	              └─ each change, once it has ended ─▶ backlog ─┘
//
// Hosts' requests go only to the source, so the destination can fail none of them. Copy goes
// through the source once. Each change behind it is copied again from the source, so the last
// copy of any byte has its last value. While the backlog is long, hosts get their answers
// later, which makes it shrink; but they never wait long for a destination that has stopped.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
)

// Options configures New.
type Options struct {
	// Block divides every change of the source. Neither store has a larger logical block.
	Block int
	// Blank promises that the destination reads as zeros. Otherwise it is read, and written where it differs.
	Blank bool
	// Rate bounds the bytes that Copy reads in a second, unless it is 0. Hosts' changes do not count.
	Rate int64
	// Patience is how long a store may take over one request.
	Patience time.Duration
	// Fail is called, perhaps more than once and from any goroutine, when the copy cannot be
	// finished. It must not block, and must end the context.
	Fail func(error)
}

// Mirror is one copy. It ends with its context.
type Mirror struct {
	ctx          context.Context
	opts         Options
	source, dest backing.Store
	// size is the source's, and end the destination's, in whole blocks. What lies between becomes zeros.
	size, end int64
	destSize  int64
	relay     *relay

	backlog backlog
	busy    rangeLock
	// reading is held for reading around each request to the source.
	reading sync.RWMutex
	copiers sync.WaitGroup

	copied, unflushed atomic.Int64
}

const (
	// These are how many ranges are copied at once, for the first time and again.
	firstCopiers, laterCopiers = 4, 16
	// piece is the most that a copier reads at once.
	piece = 1 << 20
	// window is how far ahead of the copiers changes are followed, and holes looked for.
	window = 256 << 20
	// flushEvery keeps the destination's cache small, so that no flush takes long.
	flushEvery = 64 << 20
)

// New returns a mirror onto a destination that is no smaller than the source. Both stay the caller's.
func New(ctx context.Context, source, dest backing.Store, opts Options) *Mirror {
	block := int64(opts.Block)
	m := &Mirror{ctx: ctx, opts: opts, source: source, dest: dest, size: source.Info().Size / block * block, destSize: dest.Info().Size}
	m.end = m.destSize / block * block
	m.relay = &relay{Wrapper: backing.Wrapper{Store: source, Verbatim: true}, mirror: m}
	m.backlog.init(ctx)
	for range laterCopiers {
		m.copiers.Go(m.followChanges)
	}
	return m
}

// Store returns the source as hosts must use it, from before Copy.
func (m *Mirror) Store() backing.Store { return m.relay }

// Progress returns how many of the source's bytes Copy has dealt with, holes included.
func (m *Mirror) Progress() (copied, total int64) { return min(m.copied.Load(), m.size), m.size }

// DestinationSize returns the size that the destination had at the start.
func (m *Mirror) DestinationSize() int64 { return m.destSize }

// LeaveSource returns, once the context has ended, when the source may be closed. It does not wait for the destination.
func (m *Mirror) LeaveSource() {
	defer m.backlog.close()
	m.reading.Lock()
	defer m.reading.Unlock()
}

// Wait returns, once the context has ended and the other methods have returned, when the destination may be closed.
func (m *Mirror) Wait() { m.copiers.Wait() }

// check fails the mirror with an error, and returns why it has ended, if it has.
func (m *Mirror) check(err error) error {
	if err != nil {
		m.opts.Fail(err)
	}
	return context.Cause(m.ctx)
}

// Copy goes through the source once.
func (m *Mirror) Copy() error {
	spans := make(chan span)
	var first sync.WaitGroup
	for range firstCopiers {
		first.Go(func() {
			c := m.newCopier()
			defer c.close()
			for s := range spans {
				if m.check(c.locked(s, c.copyFirst)) == nil {
					m.copied.Add(s.length())
				}
			}
		})
	}
	err := m.check(m.deal(spans))
	close(spans)
	first.Wait()
	return m.check(err)
}

// deal hands out what has to be copied.
func (m *Mirror) deal(spans chan<- span) error {
	c, limit := m.newCopier(), newLimiter(m.opts.Rate, m.opts.Block)
	defer c.close()
	for at := int64(0); at < m.end; {
		ahead := span{at, min(at+window, m.end)}
		m.backlog.follow(ahead.end)
		run, mapped, err := c.extent(ahead)
		if err != nil {
			return err
		}
		if !mapped && m.opts.Blank {
			m.copied.Add(run.length())
			at = run.end
		}
		for ; at < run.end; at = min(at+limit.piece, run.end) {
			s := span{at, min(at+limit.piece, run.end)}
			limit.wait(m.ctx, s.length())
			if err := m.flushIfDue(c); err != nil {
				return err
			}
			spans <- s
		}
	}
	return nil
}

func (m *Mirror) flushIfDue(c *copier) error {
	if m.unflushed.Load() >= flushEvery {
		return c.flush()
	}
	return context.Cause(m.ctx)
}

func (m *Mirror) followChanges() {
	c := m.newCopier()
	defer c.close()
	for {
		// The range is locked in the order of the changes, so that a discard cannot follow a later write.
		var turn *rangeTurn
		next, ok := m.backlog.take(func(s span) { turn = m.busy.queue(s) })
		if !ok {
			return
		}
		turn.wait()
		err := c.copyAgain(next)
		m.busy.release(turn)
		if m.check(err) == nil {
			m.backlog.finish(next)
		}
	}
}

// Flush makes all that has been copied durable.
func (m *Mirror) Flush() error {
	c := m.newCopier()
	defer c.close()
	return m.check(c.flush())
}

// CatchUp follows Copy. It returns once the destination lacks little more than the changes whose
// answers hosts still wait for, and keeps it so. From then on each change is copied durably.
func (m *Mirror) CatchUp() error {
	const shortRound, mostRounds = 200 * time.Millisecond, 100
	if err := m.Flush(); err != nil {
		return err
	}
	m.backlog.tighten()
	for range mostRounds {
		began := time.Now()
		if err := m.Drain(); err != nil {
			return err
		}
		if time.Since(began) < shortRound || m.backlog.inStep() {
			return m.Flush()
		}
	}
	return m.check(ErrBehind)
}

// Drain returns once as many changes have been copied as had ended when it was called.
// So if hosts' changes are held, it leaves the two stores equal.
func (m *Mirror) Drain() error {
	m.backlog.drain()
	return context.Cause(m.ctx)
}

// LastAnswer returns when a change whose answer was put off has last been answered.
func (m *Mirror) LastAnswer() time.Time { return m.backlog.lastAnswer() }

// ErrBehind says that hosts change the disk faster than the destination can follow.
var ErrBehind = errors.New("the destination cannot keep up with the hosts' writes; try again when they write less")

// CheckBlank reads a store that nothing else uses, and fails at the first byte that is not zero.
func CheckBlank(ctx context.Context, store backing.Store, opts Options) error {
	m := &Mirror{ctx: ctx, opts: opts, source: store, size: store.Info().Size}
	m.opts.Block = store.Info().LogicalBlock
	c := m.newCopier()
	c.sourceName = c.destName
	defer c.close()
	return c.eachPiece(span{0, m.size}, true, func(s span, data []byte) error {
		if !isZero(data) {
			return fmt.Errorf("%w, in the MiB from byte %d", ErrNotBlank, s.start)
		}
		return nil
	})
}

// ErrNotBlank is the outcome of CheckBlank for a store that holds data.
var ErrNotBlank = errors.New("it holds data")

// limiter spaces out pieces, which it keeps small enough for a steady flow.
type limiter struct {
	rate, piece int64
	next        time.Time
}

func newLimiter(rate int64, block int) *limiter {
	const piecesPerSecond = 10
	l := &limiter{rate: rate, piece: piece}
	if rate != 0 {
		l.piece = min(piece, max(rate/piecesPerSecond/grain*grain, grain, int64(block)))
	}
	return l
}

func (l *limiter) wait(ctx context.Context, bytes int64) {
	if l.rate == 0 {
		return
	}
	// A late timer is made up for, but a stall is not followed by a burst.
	if earliest := time.Now().Add(-50 * time.Millisecond); l.next.Before(earliest) {
		l.next = earliest
	}
	l.next = l.next.Add(time.Duration(bytes) * time.Second / time.Duration(l.rate))
	select {
	case <-time.After(time.Until(l.next)):
	case <-ctx.Done():
	}
}
