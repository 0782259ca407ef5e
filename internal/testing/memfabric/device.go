package memfabric

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/srptd/srptd/srp"
)

const (
	vectors  = 4
	guidBase = 0x0002c90300000000
)

var (
	errLost     = errors.New("the device is gone")
	errInjected = errors.New("injected fault")
)

// Usage counts what has been made from a device and not closed.
type Usage struct {
	Conns, Pairs, CQs, SRQs, Waiters, Regions int
	// Bytes is the size of the regions.
	Bytes int
	// Receives counts the buffers that are posted and empty.
	Receives int
}

// Device is an adapter. It implements srp.Device; its other methods are a test's
// controls.
type Device struct {
	f       *Fabric
	model   Model
	info    srp.DeviceInfo
	deliver func(srp.Event)
	events  fifo[srp.Event]

	down         []bool // By port, from 1.
	lost, closed bool
	memoryLimit  int // Negative for none.
	usage        Usage

	duringDestroy func()

	keys     keyTable
	nextAddr uint64
	qps      []*qp // By number, less firstQP; nil where free.
	cqs      []*cq
	srqs     []*srq
}

// AddDevice plugs in a target's adapter. Its events, of which EventDeviceAdded is
// the first, go to deliver.
func (f *Fabric) AddDevice(model Model, deliver func(srp.Event)) *Device {
	f.mu.Lock()
	defer f.unlock()
	d := f.newDeviceLocked(model, deliver)
	d.emit(srp.Event{Kind: srp.EventDeviceAdded, Device: d})
	return d
}

func (f *Fabric) newDeviceLocked(model Model, deliver func(srp.Event)) *Device {
	f.serial++
	d := &Device{
		f: f, model: model, deliver: deliver,
		down: make([]bool, model.Ports+1), memoryLimit: -1, nextAddr: f.serial << 40,
		info: srp.DeviceInfo{
			Name:    fmt.Sprintf("%s%d", model.Name, f.serial),
			GUID:    srp.GUID(guidBase + f.serial<<4),
			Depths:  srp.Depths{Incoming: model.Depth, Outgoing: model.Depth},
			MaxWork: model.MaxWork, MaxCQ: model.MaxCQ, MaxSRQ: model.MaxSRQ, Vectors: vectors,
		},
	}
	f.devices = append(f.devices, d)
	return d
}

// Info implements srp.Device.
func (d *Device) Info() srp.DeviceInfo { return d.info }

// Model returns the kind of adapter.
func (d *Device) Model() Model { return d.model }

// Close implements srp.Device.
func (d *Device) Close() {
	d.f.mu.Lock()
	defer d.f.unlock()
	if !d.retire(&d.closed, "the device") {
		return
	}
	if d.usage != (Usage{}) {
		_ = d.violate("closed while it holds %+v", d.usage)
	}
	d.f.devices = remove(d.f.devices, d)
}

// retire marks an object closed, and reports whether it was open.
func (d *Device) retire(closed *bool, what string) bool {
	if *closed {
		_ = d.violate("%s was closed twice", what)
		return false
	}
	*closed = true
	return true
}

// usable is the check before creating or posting anything.
func (d *Device) usable() error {
	switch {
	case d.closed:
		return d.violate("the device was used after Close")
	case d.lost:
		return errLost
	}
	return nil
}

func checkSize(what string, n, most int) error {
	if n < 1 || n > most {
		return fmt.Errorf("create %s of %d entries: %w", what, n, syscall.EINVAL)
	}
	return nil
}

// Usage returns what is open.
func (d *Device) Usage() Usage {
	d.f.mu.Lock()
	defer d.f.mu.Unlock()
	return d.usage
}

// LimitMemory makes Register fail beyond a total of so many bytes, or never if
// the number is negative.
func (d *Device) LimitMemory(bytes int) {
	d.f.mu.Lock()
	defer d.f.mu.Unlock()
	d.memoryLimit = bytes
}

// SetPort takes a port down or brings it back. Nothing crosses a port that is
// down, not even the news that a connection has ended. A pair that posts no work
// meanwhile is none the worse.
func (d *Device) SetPort(port int, up bool) {
	d.f.mu.Lock()
	defer d.f.unlock()
	if !up && !d.down[port] {
		d.emit(srp.Event{Kind: srp.EventPortDown, Device: d, Port: port})
	}
	d.down[port] = !up
	d.rouse()
}

// Readdress gives a port another LID, which the pairs that use it cannot follow. No host is told.
func (d *Device) Readdress(port int) {
	d.f.mu.Lock()
	defer d.f.unlock()
	d.emit(srp.Event{Kind: srp.EventPortReaddressed, Device: d, Port: port})
	for _, q := range d.qps {
		if q != nil && q.end.path.port == port {
			q.end.path.stale, q.end.peer.path.stale = true, true
		}
	}
	d.rouse()
}

// DuringDestroy has meanwhile called in the middle of destroying each queue pair. See Model.FragileDestroy.
func (d *Device) DuringDestroy(meanwhile func()) {
	d.f.mu.Lock()
	defer d.f.mu.Unlock()
	d.duringDestroy = meanwhile
}

// Lose is a fatal error. The device touches no more memory, and reports nothing
// further: not even flushed work.
func (d *Device) Lose() {
	d.f.mu.Lock()
	defer d.f.unlock()
	if d.lost {
		return
	}
	d.lost = true
	d.emit(srp.Event{Kind: srp.EventDeviceLost, Device: d, Err: errLost})
	d.rouse()
}

// rouse makes both ends of every connection look again at work that was waiting.
func (d *Device) rouse() {
	for _, q := range d.qps {
		if q != nil {
			q.activate()
			q.peer().activate()
		}
	}
}

// FailCQ breaks the nth oldest open completion queue, from 0, if there is one.
func (d *Device) FailCQ(n int) bool {
	d.f.mu.Lock()
	defer d.f.unlock()
	if n >= len(d.cqs) {
		return false
	}
	d.cqs[n].fail(errInjected)
	return true
}

// FailSRQ breaks the nth oldest open shared receive queue, from 0, if there is one.
func (d *Device) FailSRQ(n int) bool {
	d.f.mu.Lock()
	defer d.f.unlock()
	if n >= len(d.srqs) {
		return false
	}
	s := d.srqs[n]
	s.broken = true
	d.emit(srp.Event{Kind: srp.EventQueueFailed, Device: d, SRQ: s, Err: errInjected})
	for _, q := range d.qps {
		if q != nil && q.srq == s {
			q.fail()
		}
	}
	return true
}
