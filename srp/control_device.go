package srp

import (
	"fmt"
	"slices"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/internal/pages"
)

// device is an adapter in use.
type device struct {
	Device
	info     DeviceInfo
	near     nearby
	pollers  []*pollerRecord // by index; nil where no poller runs
	stopping int             // pollers that have been told to finish
	closing  bool
	chunks   map[chunk]*registration

	closingQueues int // queue sets whose memory is about to come free
}

// pollerRecord is what the control loop keeps about a poller.
type pollerRecord struct {
	device      *device
	index       int
	poller      *poller // only to post mail to, and for use in that mail
	queueSets   []*queueSet
	connections []*connection
}

func (t *Target) addDevice(dev Device) {
	d := &device{Device: dev, info: dev.Info(), pollers: make([]*pollerRecord, t.opts.Pollers)}
	if t.opts.CPUsNear != nil {
		d.near = nearby{cpus: t.opts.CPUsNear(d.info.Name), pollers: t.opts.Pollers}
	}
	t.devices = append(t.devices, d)
	if t.onShutdown != nil {
		t.closeDevice(d, ending{})
	}
}

func (t *Target) deviceOf(dev Device) *device {
	if i := slices.IndexFunc(t.devices, func(d *device) bool { return d.Device == dev }); i >= 0 {
		return t.devices[i]
	}
	return nil
}

// pollers yields the running pollers of all devices.
func (t *Target) pollers(yield func(*pollerRecord) bool) {
	for _, d := range t.devices {
		for _, r := range d.pollers {
			if r != nil && !yield(r) {
				return
			}
		}
	}
}

// closeDevice ends the device's channels, and closes it when they have drained.
func (t *Target) closeDevice(d *device, how ending) {
	d.closing = true
	t.dropWaiting(func(conn Conn) bool { return conn.Request().Device == d.Device })
	t.dropHeld(deviceClosing, func(c *connection) bool { return c.request.Device == d.Device })
	t.endAll(how, func(c *connection) bool { return c.pollerRecord.device == d })
	t.closeIfDrained(d)
}

func (t *Target) closeIfDrained(d *device) {
	if d.closing && d.stopping == 0 && !slices.ContainsFunc(d.pollers, func(r *pollerRecord) bool { return r != nil }) {
		t.devices = without(t.devices, d)
		t.refuseParked(d)
		d.Close()
	}
}

func (t *Target) queueFailed(e Event) {
	for r := range t.pollers {
		for _, s := range r.queueSets {
			if e.CQ != nil && s.adapterCQ == e.CQ || e.SRQ != nil && s.srq == e.SRQ {
				t.queueSetFailed(s, explain("a queue of the adapter failed", e.Err))
			}
		}
	}
}

func (t *Target) queueSetFailed(s *queueSet, cause error) {
	s.broken = true
	t.endAll(ending{cause: cause}, func(c *connection) bool { return c.queues == s })
}

// leastLoaded returns the poller for a new channel. It starts another while the
// device has fewer than it may and memory allows.
func (t *Target) leastLoaded(d *device) (*pollerRecord, error) {
	var best *pollerRecord
	for _, r := range d.pollers {
		if r != nil && (best == nil || r.load() < best.load()) {
			best = r
		}
	}
	index := slices.Index(d.pollers, nil)
	roomForAnother := 2*(t.memory.used.Load()+pages.SlabSize) <= t.memory.limit // with half the memory to spare
	if index < 0 || best != nil && (best.load() == 0 || !roomForAnother) {
		return best, nil
	}
	p, err := newPoller(t, d, index)
	if err != nil {
		if best != nil {
			return best, nil
		}
		return nil, fmt.Errorf("cannot start a poller: %w", err)
	}
	d.pollers[index] = &pollerRecord{device: d, index: index, poller: p}
	return d.pollers[index], nil
}

func (r *pollerRecord) load() (channels int) {
	for _, c := range r.connections {
		if c.state < connEnding {
			channels++
		}
	}
	return channels
}

// stopPoller ends a poller that has no channels and no queue sets.
func (t *Target) stopPoller(r *pollerRecord) {
	d, p := r.device, r.poller
	d.pollers[r.index] = nil
	d.stopping++
	p.mail.Post(func() {
		p.returnAllLoans()
		p.finish()
		t.mail.Post(func() {
			t.releasePoolSlabs(p.pool.slabs)
			p.waiter.Close()
			d.stopping--
			t.closeIfDrained(d)
		})
	})
}

// newPoller sets a poller up and starts its thread. Until then the control loop may use its fields.
func newPoller(t *Target, d *device, index int) (*poller, error) {
	waiter, err := d.NewWaiter(index % max(d.info.Vectors, 1))
	if err != nil {
		return nil, err
	}
	p := &poller{target: t, device: d.Device, home: d, near: d.near, waiter: waiter, byQP: map[QPNumber]*channel{}}
	// A small first allocation could share a cache line with another poller's list.
	p.dirty, p.toNudge = make([]*channel, 0, pollBatch), make([]*channel, 0, pollBatch)
	if err := p.growPool(); err != nil {
		waiter.Close()
		return nil, err
	}
	p.mail.Wake = waiter.Wake
	p.lane = t.opts.Server.NewLane(scsi.LaneOptions{Wake: waiter.Wake, Clock: t.opts.Clock, Grow: p.growPoolTo, NoRing: t.opts.NoRing})
	p.setPoolLimit(t.poolLimit())
	if t.opts.Drive != nil {
		t.opts.Drive(func() Progress { return p.rest(p.step()) })
	} else {
		go p.run()
	}
	return p, nil
}
