package gateway_test

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"time"
)

// world is a cluster in memory, on the clock of a synctest bubble. Like Ceph's, its
// OSD learns of a fence only from a client that has awaited it.
type world struct {
	*testing.T
	running sync.WaitGroup
	over    chan struct{}

	mu               sync.Mutex
	random           *rand.Rand
	record           []byte
	version          uint64
	beats            map[string][]byte
	clients          []*client
	fences, osdKnows int // counts of fences
	osdBack, monBack time.Time
	landed           []write
	inForce          map[*client]uint64 // the newest revision whose change each client has seen answered
	changes          int
}

// client implements gateway.Cluster.
type client struct {
	*world
	address string
	nudged  chan struct{}

	fencedAs, knows  int
	wakes, reachable time.Time // the ends of a stall and of a partition
	revision         uint64
	writing          map[uint64]int // by the revision that admitted them
}

func (w *world) chance(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

func (w *world) upTo(most time.Duration) time.Duration { return time.Duration(w.chance(int(most))) }

// sleep is cut short by the end of the test.
func (w *world) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-w.over:
		return false
	}
}

// outwait returns once all the times have passed, though they may be put off meanwhile.
func (w *world) outwait(times ...*time.Time) {
	for {
		var left time.Duration
		w.mu.Lock()
		for _, t := range times {
			left = max(left, time.Until(*t))
		}
		w.mu.Unlock()
		if left <= 0 || !w.sleep(left) {
			return
		}
	}
}

func (w *world) prolong(end *time.Time, d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if later := time.Now().Add(d); later.After(*end) {
		*end = later
	}
}

// call runs f at a service, with delays both ways.
func (c *client) call(service *time.Time, f func()) (err error) {
	const latency = 20 * time.Millisecond
	c.sleep(c.upTo(latency))
	c.outwait(&c.wakes, &c.reachable, service)
	c.mu.Lock()
	c.osdKnows = max(c.osdKnows, c.knows)
	if c.shutOutLocked() {
		err = syscall.ESHUTDOWN
	} else {
		f()
	}
	c.mu.Unlock()
	c.sleep(c.upTo(latency))
	c.outwait(&c.wakes, &c.reachable)
	return err
}

func (c *client) shutOutLocked() bool { return c.fencedAs != 0 && c.fencedAs <= c.osdKnows }

func (c *client) Address() string        { return c.address }
func (c *client) Watch() <-chan struct{} { return c.nudged }

func (c *client) Read() (data []byte, err error) {
	err = c.call(&c.osdBack, func() { data = c.record })
	return data, err
}

func (c *client) Swap(version uint64, data []byte) (swapped bool, err error) {
	err = c.call(&c.osdBack, func() {
		swapped = version == c.version
		if swapped {
			c.record, c.version = data, version+1
		}
	})
	return swapped, err
}

func (c *client) SetBeat(address string, beat []byte) error {
	return c.call(&c.osdBack, func() { c.beats[address] = beat })
}

func (c *client) Beat(address string) (beat []byte, err error) {
	err = c.call(&c.osdBack, func() { beat = c.beats[address] })
	return beat, err
}

// Nudge misses some watchers.
func (c *client) Nudge() {
	_ = c.call(&c.osdBack, func() {
		for _, other := range c.clients {
			if len(other.nudged) == 0 && c.random.IntN(4) != 0 {
				other.nudged <- struct{}{}
			}
		}
	})
}

func (c *client) Fence(address string) error {
	return c.call(&c.monBack, func() {
		for _, other := range c.clients {
			if other.address == address && other.fencedAs == 0 {
				c.fences++
				other.fencedAs = c.fences
			}
		}
	})
}

func (c *client) AwaitFences() error { return c.call(&c.monBack, func() { c.knows = c.fences }) }
