package rdma

import (
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

// device is an srp.Device.
type device struct {
	verbs   *verbs.Device
	deliver func(srp.Event)
	// changed is called when the device or one of its ports is no longer as it was.
	changed func()
	// announced holds back events until verbs is set and EventDeviceAdded is out.
	announced chan struct{}
	lost      atomic.Bool

	mu     sync.Mutex // keeps Close away from queries
	closed bool
}

// openDevice opens a device, whose events wait until announced is closed.
func openDevice(id verbs.Identity, deliver func(srp.Event), changed func()) (*device, error) {
	raiseLockLimit()
	d := &device{deliver: deliver, changed: changed, announced: make(chan struct{})}
	var err error
	d.verbs, err = cm.OpenDevice(id, d.onEvent)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// raiseLockLimit takes all the lockable memory that the process may have. If that
// is too little, Register says so.
func raiseLockLimit() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur < limit.Max {
		limit.Cur = limit.Max
		_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)
	}
}

func (d *device) onEvent(event verbs.Event) {
	<-d.announced
	switch event.Kind {
	case verbs.EventFailed:
		d.lose(event.Err)
	case verbs.EventPortDown:
		d.deliver(srp.Event{Kind: srp.EventPortDown, Device: d, Port: event.Port})
		d.changed()
	default:
		d.changed()
	}
}

func (d *device) lose(err error) {
	if !d.lost.Swap(true) {
		d.deliver(srp.Event{Kind: srp.EventDeviceLost, Device: d, Err: err})
		d.changed()
	}
}

func (d *device) Info() srp.DeviceInfo {
	id, limits := d.verbs.Identity(), d.verbs.Limits()
	if d.verbs.IWARP() {
		// Use no SRQ on iWARP. A message that finds no buffer ends its connection there, so a host
		// that took others' buffers would cut them off. Also, cxgb4's SRQ takes no buffer back
		// while an earlier one is missing.
		limits.SRQ = 0
	}
	return srp.DeviceInfo{
		Name: id.Name,
		GUID: srp.GUID(id.GUID),
		Depths: srp.Depths{
			Incoming: min(limits.IncomingReads, cm.MaxDepth),
			Outgoing: min(limits.OutgoingReads, cm.MaxDepth),
		},
		MaxWork: limits.Work,
		MaxCQ:   limits.CQ,
		MaxSRQ:  limits.SRQ,
		Vectors: limits.Vectors,
	}
}

// port queries a port, without its IP addresses.
func (d *device) port(number int) (Port, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return Port{}, fmt.Errorf("%s is closed", d.verbs.Identity().Name)
	}
	attr, err := d.verbs.Port(number)
	if err != nil {
		return Port{}, err
	}
	port := Port{
		Device: d.Info(), Number: number, Link: srp.InfiniBand, State: attr.State,
		LID: attr.LID, SMLID: attr.SMLID, GID: attr.GID, PKeys: attr.PKeys,
	}
	if d.verbs.IWARP() {
		port.Link = srp.IWARP
	} else if attr.Ethernet {
		port.Link = srp.RoCE
	}
	return port, nil
}

func (d *device) Register(size int, access srp.Access) (srp.Region, error) {
	r, err := d.verbs.Register(size, rights(access, d.verbs.IWARP()))
	if err != nil {
		return nil, err
	}
	return region{r}, nil
}

// RegisterInPlace lets the target send from a RAM disk's memory.
func (d *device) RegisterInPlace(bytes []byte) (srp.Region, error) {
	r, err := d.verbs.RegisterInPlace(bytes)
	if err != nil {
		return nil, err
	}
	return region{r}, nil
}

func rights(access srp.Access, iwarp bool) verbs.Access {
	switch {
	case access == srp.AccessRemote:
		return verbs.RemoteRead | verbs.RemoteWrite
	case access == srp.AccessData && iwarp:
		return verbs.RemoteWrite
	default:
		return 0
	}
}

func (d *device) NewWaiter(vector int) (srp.Waiter, error) {
	w, err := d.verbs.NewWaiter(vector)
	if err != nil {
		return nil, err
	}
	return &waiter{Waiter: w, device: d}, nil
}

func (d *device) NewSRQ(entries int) (srp.SRQ, error) {
	q := &sharedQueue{}
	var err error
	q.SRQ, err = d.verbs.NewSRQ(entries, func(event verbs.Event) {
		d.deliver(srp.Event{Kind: srp.EventQueueFailed, Device: d, SRQ: q, Err: event.Err})
	})
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (d *device) Close() {
	d.mu.Lock()
	wasOpen := !d.closed
	if wasOpen {
		d.closed = true
		d.verbs.Close()
	}
	d.mu.Unlock()
	if wasOpen {
		d.changed()
	}
}

func (d *device) isClosed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.closed
}

func (d *device) usable() bool { return !d.lost.Load() && !d.isClosed() }

// region is an srp.Region.
type region struct{ *verbs.Region }

func (r region) LocalKey() srp.Key  { return srp.Key(r.Region.LocalKey()) }
func (r region) RemoteKey() srp.Key { return srp.Key(r.Region.RemoteKey()) }
