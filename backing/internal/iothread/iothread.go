// Package iothread runs blocking calls away from the pollers. An I/O thread is a
// goroutine, which holds a thread of the system for as long as its call lasts.
package iothread

import (
	"sync"
	"sync/atomic"

	"github.com/srptd/srptd/internal/fifo"
)

// A group may always run ownThreads items at once. It runs more only while all groups
// together run fewer than allThreads, so that hung stores cannot reach Go's limit on
// threads, which is fatal.
const ownThreads, allThreads = 2, 2048

// active counts the threads of all groups that are not idle.
var active atomic.Int32

// Group handles items, oldest first, on I/O threads that it starts as they are needed.
type Group[T any] struct {
	// Run does an item's work. It must not change once an item has been submitted.
	Run func(*T)

	limit  int
	exited sync.WaitGroup

	mu      sync.Mutex
	arrived sync.Cond
	waiting fifo.Queue[T]
	started int
	idle    int // waiting on arrived, and not yet signalled
	closed  bool
}

// New returns a group of at most limit threads.
func New[T any](limit int, run func(*T)) *Group[T] {
	g := &Group[T]{Run: run, limit: limit}
	g.arrived.L = &g.mu
	return g
}

// Submit has item handled. It never waits for a thread.
func (g *Group[T]) Submit(item *T, link *fifo.Link[T]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting.Push(item, link)
	if running := g.started - g.idle; running == g.limit || running >= ownThreads && active.Load() >= allThreads {
		return
	}
	active.Add(1)
	if g.idle > 0 {
		g.idle--
		g.arrived.Signal()
	} else {
		g.started++
		g.exited.Go(g.serve)
	}
}

func (g *Group[T]) serve() {
	for item := g.next(); item != nil; item = g.next() {
		g.Run(item)
	}
	active.Add(-1)
}

// next waits for an item, and returns nil after Close.
func (g *Group[T]) next() *T {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.waiting.Empty() && !g.closed {
		g.idle++
		active.Add(-1)
		g.arrived.Wait()
	}
	return g.waiting.Pop()
}

// Close waits until all items are handled and the threads have ended.
func (g *Group[T]) Close() {
	g.mu.Lock()
	g.closed = true
	active.Add(int32(g.idle))
	g.idle = 0
	g.mu.Unlock()
	g.arrived.Broadcast()
	g.exited.Wait()
}
