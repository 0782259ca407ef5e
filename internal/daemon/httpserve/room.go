package httpserve

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// client is a connection with a clock that runs while the next move is the
// client's: to send a request, or to take an answer that has begun.
type client struct {
	net.Conn
	room  *room                     // of connections
	since atomic.Pointer[time.Time] // nil while the clock is stopped
	// streaming is set while the client may take any time.
	streaming atomic.Bool
}

func (c *client) startClock() { c.since.CompareAndSwap(nil, new(time.Now())) }
func (c *client) stopClock()  { c.since.Store(nil) }

func (c *client) stalledFor() time.Duration {
	if since := c.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

func (c *client) Write(data []byte) (int, error) {
	if c.streaming.Load() {
		return c.Conn.Write(data)
	}
	c.startClock()
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

func (c *client) Close() error {
	defer c.room.leave(c)
	return c.Conn.Close()
}

// room holds a limited number of clients. When it is full, a newcomer takes the
// seat of the one that has stalled longest, once that is longer than grace.
type room struct {
	grace time.Duration
	seats chan struct{} // has an item for each seat that is taken

	mu     sync.Mutex
	inside map[*client]bool
}

func newRoom(size int, grace time.Duration) *room {
	return &room{grace: grace, seats: make(chan struct{}, size), inside: map[*client]bool{}}
}

// enter waits for a seat. It returns false if ctx ends first.
func (r *room) enter(ctx context.Context, c *client) bool {
	for {
		if stalled := r.toEvict(); stalled != nil {
			_ = stalled.Close() // It is closed whatever the error.
		}
		select {
		case r.seats <- struct{}{}:
			r.mu.Lock()
			r.inside[c] = true
			r.mu.Unlock()
			return true
		case <-time.After(r.grace / 4):
		case <-ctx.Done():
			return false
		}
	}
}

// toEvict returns nil if there is a free seat, or if nobody has stalled for long enough.
func (r *room) toEvict() (worst *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.inside) < cap(r.seats) {
		return nil
	}
	longest := r.grace
	for c := range r.inside {
		if stalled := c.stalledFor(); stalled > longest {
			worst, longest = c, stalled
		}
	}
	return worst
}

// leave frees the client's seat, if it has one.
func (r *room) leave(c *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inside[c] {
		delete(r.inside, c)
		<-r.seats
	}
}
