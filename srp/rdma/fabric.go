// Package rdma is the fabric of package srp on real devices: InfiniBand, RoCE and
// iWARP adapters and their software forms.
//
// A Fabric follows devices, ports and addresses as they come and go, and keeps
// its listeners in place. DialIP and DialNative make outgoing connections.
package rdma

import (
	"errors"
	"io"
	"net/netip"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/srp"
)

// ErrNotReady is matched by errors that time may mend: a device, kernel module,
// permission or address is not there yet. The fabric keeps trying.
var ErrNotReady = errors.New("the fabric is not ready")

// notReadyError matches ErrNotReady without adding to the text of its cause.
type notReadyError struct{ error }

func (e notReadyError) Unwrap() []error { return []error{e.error, ErrNotReady} }

// Options are what a Fabric needs of its user.
type Options struct {
	// Deliver takes the fabric's events, from any goroutine, starting during Open.
	// It must neither block nor call the Fabric. It may be nil if Listen is never called.
	Deliver func(srp.Event)
	// Log may be nil.
	Log logrus.FieldLogger
	// TypeOfService, unless 0, marks what incoming connections send on RoCE and iWARP.
	TypeOfService uint8
}

// Fabric is all the RDMA devices of this host. It is safe for concurrent use.
type Fabric struct {
	deliver func(srp.Event)
	log     logrus.FieldLogger
	service uint8
	watcher *watcher
	changed chan struct{}
	conns   connSet

	mu        sync.Mutex
	closed    bool
	stopped   bool // by StopListening
	channel   *cm.Channel
	adapters  []*adapter
	hostIPs   []netip.Addr
	pkeys     map[netip.Addr]uint16 // of the addresses that RDMA ports have
	config    ListenConfig          // without Addrs unless listening
	listeners map[cm.Address]*cm.ID
	endpoints []Endpoint
	// deviceErr and listenErr are what the last scan could not do.
	deviceErr, listenErr error
	logged               string // the last of these that the user was told
	refusals             logLimit
}

// Open opens the devices that are present, and from then on those that appear.
// It succeeds without any; Err and Listen then say what is missing.
func Open(opts Options) (*Fabric, error) {
	f := &Fabric{
		deliver: opts.Deliver, log: opts.Log, service: opts.TypeOfService,
		changed: make(chan struct{}, 1), listeners: map[cm.Address]*cm.ID{},
	}
	if f.deliver == nil {
		f.deliver = func(srp.Event) {}
	}
	if f.log == nil {
		silent := logrus.New()
		silent.SetOutput(io.Discard)
		f.log = silent
	}
	f.watcher = newWatcher(f.log)
	f.scan()
	f.watcher.start(f.scan)
	return f, nil
}

// Err says, in one line that matches ErrNotReady, what keeps a device from being
// used or a listener from being in place. It is nil if nothing does.
func (f *Fabric) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errLocked()
}

func (f *Fabric) errLocked() error {
	for _, err := range []error{f.deviceErr, f.listenErr} {
		if err != nil {
			return notReadyError{err}
		}
	}
	return nil
}

// Ports returns every port of every usable device, whatever Listen confines.
func (f *Fabric) Ports() []Port {
	f.mu.Lock()
	defer f.mu.Unlock()
	ports := f.portsLocked()
	for i := range ports {
		ports[i].PKeys, ports[i].Addrs = slices.Clone(ports[i].PKeys), slices.Clone(ports[i].Addrs)
	}
	return ports
}

// Endpoints returns where hosts can log in now: IP addresses in the order of the
// configuration, then native services.
func (f *Fabric) Endpoints() []Endpoint {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.endpoints)
}

// Changed yields a value, to one receiver, after Ports or Endpoints have changed.
// Close closes it.
func (f *Fabric) Changed() <-chan struct{} { return f.changed }

// StopListening takes no more connections and opens no more devices, until the
// next Listen. Connections that exist go on.
func (f *Fabric) StopListening() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return
	}
	f.stopped, f.config = true, ListenConfig{}
	f.keepListenersLocked()
	f.publishLocked(false)
}

// Close releases everything. Call it when nothing uses the fabric's devices any
// more: it closes those, and any connections, that are still open.
func (f *Fabric) Close() {
	f.StopListening()
	f.watcher.stop()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return
	}
	f.closed = true
	for _, c := range f.conns.list() {
		c.Close()
	}
	if f.channel != nil {
		f.channel.Close()
	}
	for _, a := range f.adapters {
		a.Close()
	}
	f.adapters = nil
	close(f.changed)
}
