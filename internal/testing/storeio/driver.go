// Package storeio lets tests drive stores as a poller does, and gives them data to do it with.
package storeio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
)

// patience is how long a driver sleeps before it decides that a wake-up was lost.
const patience = time.Minute

// Driver stands in for a poller. It sleeps exactly as the Queue contract allows,
// so a lost wake-up fails the test. One goroutine uses it at a time.
type Driver struct {
	// Queues holds the queues that it polls.
	Queues []*backing.Queue

	event    int
	count    [8]byte
	fds      []unix.PollFd
	inFlight int
	done     func()
	loops    []*loop // one for each queue, after Serve
}

// NewDriver returns a driver of that many queues, on I/O threads if noRing is set.
func NewDriver(queues int, noRing bool) *Driver {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		panic(fmt.Errorf("storeio: eventfd: %w", err))
	}
	d := &Driver{event: event}
	d.done = func() { d.inFlight-- }
	one := binary.NativeEndian.AppendUint64(nil, 1)
	wake := func() { _, _ = unix.Write(event, one) } // a failure shows as a lost wake-up
	for range queues {
		d.Queues = append(d.Queues, backing.NewQueue(backing.QueueOptions{Wake: wake, NoRing: noRing}))
	}
	return d
}

// Close releases the queues.
func (d *Driver) Close() {
	for _, l := range d.loops {
		l.end()
	}
	for _, q := range d.Queues {
		q.Close()
	}
	_ = unix.Close(d.event)
}

// Start submits r, whose Done it sets, through a queue, and reports whether it
// completed inline.
func (d *Driver) Start(s backing.Store, queue int, r *backing.Request) bool {
	r.Done = d.done
	before := d.inFlight
	inline := s.Submit(d.Queues[queue], r)
	if d.inFlight != before {
		panic("storeio: Submit called Done; it must return true instead, or pass the request to Queue.Complete")
	}
	if !inline {
		d.inFlight++
	}
	return inline
}

// InFlight returns the number of started requests that have not completed.
func (d *Driver) InFlight() int { return d.inFlight }

// Poll polls until no queue has anything to complete. It does not sleep.
func (d *Driver) Poll() {
	for n := 1; n > 0; {
		n = 0
		for i, q := range d.Queues {
			if d.loops != nil {
				n += d.loops[i].poll()
			} else {
				n += q.Poll()
			}
		}
	}
}

// WaitUntil polls until at most left requests are in flight. It panics if they
// stall, since their memory then still belongs to the store.
func (d *Driver) WaitUntil(left int) {
	d.Poll()
	for d.inFlight > left {
		d.sleep()
		d.Poll()
	}
	if d.inFlight < 0 {
		panic("storeio: Done was called too often")
	}
}

// Wait polls until every started request has completed.
func (d *Driver) Wait() { d.WaitUntil(0) }

// Do performs r through the first queue and returns its error. Requests that
// were in flight before must stay so.
func (d *Driver) Do(s backing.Store, r *backing.Request) error {
	before := d.inFlight
	d.Start(s, 0, r)
	d.WaitUntil(before)
	return r.Err
}

func (d *Driver) sleep() {
	d.fds = append(d.fds[:0], unix.PollFd{Fd: int32(d.event), Events: unix.POLLIN})
	for _, q := range d.Queues {
		d.fds = append(d.fds, unix.PollFd{Fd: int32(q.FD()), Events: unix.POLLIN})
	}
	timeout := unix.NsecToTimespec(int64(patience))
	if n, err := unix.Ppoll(d.fds, &timeout, nil); n <= 0 && !errors.Is(err, unix.EINTR) {
		panic(fmt.Sprintf("storeio: %d requests are in flight, but nothing woke the poller (%v); a store whose Submit returns false must call Queue.Complete", d.inFlight, err))
	}
	if d.fds[0].Revents != 0 {
		_, _ = unix.Read(d.event, d.count[:]) // only resets the counter
	}
}
