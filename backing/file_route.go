package backing

import (
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/crew"
	"github.com/srptd/srptd/backing/internal/pace"
	"github.com/srptd/srptd/backing/internal/sys"
)

// route is where one system call is made.
type route uint8

const (
	routeNone    route = iota
	routeInPlace       // by the poller
	routeCached        // by the poller, a read that takes only what is cached
	routeAIO           // started by the poller, and finished by the device
	routeWorker        // by a worker
)

// callPath is the way of one kind of a store's calls.
type callPath struct {
	// quick is the route while pace allows one on the poller.
	quick   atomic.Uint32
	pace    pace.Pace
	workers crew.Crew
}

func (p *callPath) setQuick(to route) {
	p.quick.Store(uint32(to))
	p.pace.Blind.Store(to != routeInPlace)
}

// choosePaths follows describe.
func (f *file) choosePaths() {
	read, write, writers := routeCached, routeInPlace, transferThreads
	switch {
	case f.direct:
		read, write = routeAIO, routeAIO
	case f.inMemory:
		read = routeInPlace
	}
	if !f.direct && f.regular != nil && f.regular.Volume.OneWriter {
		writers = 1 // More would only wait for each other, and make the store look slow.
	}
	for kind, way := range [sys.Kinds]struct {
		quick   route
		threads int
	}{sys.Read: {read, transferThreads}, sys.Write: {write, writers}, sys.Flush: {routeInPlace, 1}} {
		f.paths[kind].setQuick(way.quick)
		f.paths[kind].workers = crew.New(way.threads)
	}
}

func (f *file) closePaths() {
	for kind := range f.paths {
		f.paths[kind].workers.Close()
	}
}

// kind returns that of the call which r's present stage needs.
func (r *Request) kind() sys.Kind {
	switch {
	case r.stage == stageSync:
		return sys.Flush
	case r.Op.writes():
		return sys.Write
	}
	return sys.Read
}

// path returns the way of that call.
func (r *Request) path() *callPath { return &r.file.paths[r.kind()] }

// callOf returns that call.
func (f *file) callOf(r *Request) sys.Call {
	call := sys.Call{Kind: r.kind(), FD: f.fd}
	if call.Kind == sys.Flush {
		call.FD, _ = f.flushFD()
		return call
	}
	call.Data, call.Offset, call.Flags = r.Data[r.moved:], r.Offset+int64(r.moved), f.writeFlags(r)
	if r.route == routeCached {
		call.Flags = unix.RWF_NOWAIT
	} else if r.Op == OpWriteAtomic {
		call.Flags |= unix.RWF_ATOMIC
	}
	return call
}

// dispatch starts a transfer or flush.
func (f *file) dispatch(r *Request) {
	switch q := r.queue; {
	case q.noRing || !f.plain(r):
		f.transfers.Submit(r, &r.link)
	case q.baton != nil:
		q.calls.Push(r, &r.link)
	default:
		q.delegate(r)
	}
}

// plain reports whether callOf is all that r's stage needs.
func (f *file) plain(r *Request) bool {
	if r.stage == stageSync {
		_, alone := f.flushFD()
		return alone
	}
	return !f.misaligned(r)
}

// takeResult looks at the result of r's system call. It reports whether the stage
// has ended, and otherwise has started the rest.
func (f *file) takeResult(r *Request) bool {
	q, made, errno := r.queue, r.route, r.result.Errno()
	q.aio.Withdraw(r.ticket)
	r.returned, r.route, r.ticket = false, routeNone, noTicket
	switch {
	case made == routeCached && r.result <= 0:
		if errno == syscall.EOPNOTSUPP || errno == syscall.EINVAL {
			r.path().setQuick(routeInPlace) // This file system cannot say what it has cached.
		}
		// A read that may wait finds any real error.
	case errno == syscall.EINTR, errno == syscall.EAGAIN && made != routeWorker:
	case r.stage == stageSync && errno == syscall.ENOSPC && f.poolIsFull(errno):
		f.transfers.Submit(r, &r.link) // An I/O thread may wait for the pool.
		return false
	case r.stage == stageSync:
		if errno != 0 {
			r.Err = f.ioError(errno)
		}
		return true
	case f.account(r, r.result):
		return true
	}
	if f.plain(r) {
		q.delegate(r)
	} else {
		f.transfers.Submit(r, &r.link)
	}
	return false
}
