package srp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/srptd/srptd/srp/wire"
)

func (t *Target) run(bell <-chan struct{}) {
	for t.step() != Finished {
		var alarm <-chan time.Time
		if due, ok := t.timers.next(); ok {
			alarm = time.After(due - t.opts.Clock())
		}
		select {
		case <-bell:
		case <-alarm:
		}
	}
}

func (t *Target) step() Progress {
	worked := t.mail.Run()
	worked = t.timers.fire(t.opts.Clock()) || worked
	if t.onShutdown != nil && len(t.devices) == 0 && !t.finished {
		t.reportChanges()
		t.finished = true
		for _, done := range t.onShutdown {
			done()
		}
	}
	switch {
	case t.finished:
		return Finished
	case worked:
		return Worked
	}
	return Idle
}

func (t *Target) after(delay time.Duration, f func()) { t.timers.add(t.opts.Clock()+delay, f) }

func (t *Target) now() time.Time { return t.epoch.Add(t.opts.Clock()) }

var (
	errHostLeft    = errors.New("the host disconnected")
	errReaddressed = errors.New("the port has a new address")
	errShutdown    = errors.New("the target is stopping")
)

func (t *Target) handle(e Event) {
	c := t.connections[e.Conn]
	switch e.Kind {
	case EventDeviceAdded:
		t.addDevice(e.Device)
	case EventDeviceLost:
		if d := t.deviceOf(e.Device); d != nil {
			t.closeDevice(d, ending{cause: explain("the device was lost", e.Err)})
		}
	case EventPortReaddressed:
		t.endAll(ending{cause: errReaddressed}, func(c *connection) bool {
			return c.request.Device == e.Device && c.request.Port == e.Port
		})
	case EventQueueFailed:
		t.queueFailed(e)
	case EventConnect:
		t.connect(e.Conn)
	case EventDisconnected:
		if c != nil {
			t.end(c, ending{cause: cmp.Or(e.Err, errHostLeft)})
		} else {
			t.dropWaiting(func(conn Conn) bool { return conn == e.Conn })
			t.dropHeld("the host gave up its login", func(c *connection) bool { return c.conn == e.Conn })
		}
	case EventLastReceive:
		if c != nil {
			t.receivesEnded(c)
		}
	case EventPortDown: // The adapter fails the work of a channel if the link stays down, and the patrol sees that there is some.
	case EventEstablished, EventRejected: // The queue pair is ready before the accept.
	}
}

func explain(what string, cause error) error {
	if cause == nil {
		return errors.New(what)
	}
	return fmt.Errorf("%s: %w", what, cause)
}

func (t *Target) beginShutdown(done func()) {
	t.onShutdown = append(t.onShutdown, done)
	for _, d := range slices.Clone(t.devices) {
		t.closeDevice(d, logout(wire.LogoutUnspecified, errShutdown))
	}
}
