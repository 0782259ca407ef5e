package fifo

import (
	"sync"
	"sync/atomic"
)

// Mailbox carries items, in order, from any goroutine to the one loop that takes
// them. It never allocates. The zero value is empty.
type Mailbox[T any] struct {
	pending atomic.Bool // items is not empty; spares an idle loop the lock
	mu      sync.Mutex
	items   Queue[T]
}

// Put adds item, as Queue.Push does. It reports whether the mailbox was empty,
// in which case the caller must wake the loop. The loop may take the item before
// Put returns.
func (m *Mailbox[T]) Put(item *T, link *Link[T]) (first bool) {
	m.mu.Lock()
	first = m.items.Empty()
	m.items.Push(item, link)
	if first {
		m.pending.Store(true)
	}
	m.mu.Unlock()
	return first
}

// Pending reports whether items wait. It takes no lock, so a loop asks it before Take.
func (m *Mailbox[T]) Pending() bool { return m.pending.Load() }

// Take empties the mailbox and returns what it held.
func (m *Mailbox[T]) Take() Queue[T] {
	m.mu.Lock()
	items := m.items.Take()
	m.pending.Store(false)
	m.mu.Unlock()
	return items
}

// Calls is a mailbox of functions for a loop to call. Each Post allocates.
type Calls struct {
	// Wake is called after each Post, on the poster's goroutine.
	Wake func()

	mailbox Mailbox[call]
}

type call struct {
	f    func()
	link Link[call]
}

// Post has the loop call f, after all that was posted before. Any goroutine may call it.
func (c *Calls) Post(f func()) {
	item := &call{f: f}
	c.mailbox.Put(item, &item.link)
	c.Wake()
}

// Run makes the calls that wait, and reports whether there were any. What they
// post waits for the next Run.
func (c *Calls) Run() bool { return c.mailbox.pending.Load() && c.runAll() }

func (c *Calls) runAll() bool {
	calls := c.mailbox.Take()
	for !calls.Empty() {
		calls.Pop().f()
	}
	return true
}
