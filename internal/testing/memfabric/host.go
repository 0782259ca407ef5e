package memfabric

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
)

const subnetPrefix = 0xfe80 << 48

var errVanished = errors.New("the host has vanished")

// HostConfig describes a host. The zero value gives it addresses of its own.
type HostConfig struct {
	IP netip.Addr
	// GUID is the adapter's node GUID. The port's GUID is one higher.
	GUID srp.GUID
	// Native logs in through the InfiniBand CM rather than RDMA/CM.
	Native bool
	// Impatient makes a message that finds no buffer fail rather than wait.
	Impatient bool
}

// Host is an initiator's machine. Its adapter is of whatever kind it dials.
type Host struct {
	f     *Fabric
	cfg   HostConfig
	links []*link // Those not closed, and some that are.

	silent, vanished, cutMessage bool
}

// NewHost adds a host.
func (f *Fabric) NewHost(cfg HostConfig) *Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.serial++
	if !cfg.IP.IsValid() {
		cfg.IP = netip.AddrFrom4([4]byte{10, byte(f.serial >> 16), byte(f.serial >> 8), byte(f.serial)})
	}
	if cfg.GUID == 0 {
		cfg.GUID = srp.GUID(guidBase + f.serial<<4)
	}
	return &Host{f: f, cfg: cfg}
}

// IP is the host's address in RDMA/CM logins.
func (h *Host) IP() netip.Addr { return h.cfg.IP }

// GUID is the node GUID of the host's adapter.
func (h *Host) GUID() srp.GUID { return h.cfg.GUID }

// GID is the address of the host's port, on fabrics other than iWARP.
func (h *Host) GID() srp.GID {
	var gid srp.GID
	binary.BigEndian.PutUint64(gid[:], subnetPrefix)
	binary.BigEndian.PutUint64(gid[8:], uint64(h.cfg.GUID)+1)
	return gid
}

// SetSilent holds all work to and from the host, without any timeout, or lets it go on.
func (h *Host) SetSilent(silent bool) {
	h.f.mu.Lock()
	defer h.f.unlock()
	h.silent = silent
	for _, l := range h.links {
		l.d.rouse()
	}
}

// Vanish is a power cut. The host's links fail, and targets are not told: they
// find out when they next send.
func (h *Host) Vanish() {
	h.f.mu.Lock()
	defer h.f.unlock()
	h.vanished = true
	for _, l := range h.links {
		if !l.closed {
			l.qp.fail()
			l.emit(srp.Event{Kind: srp.EventDisconnected, Err: errVanished})
		}
	}
}

// CutNextMessage makes the connection fail halfway through the host's next
// message. See Model.LosesReceives.
func (h *Host) CutNextMessage() {
	h.f.mu.Lock()
	defer h.f.mu.Unlock()
	h.cutMessage = true
}

// Dialer reaches a port, from 1, of a target's device. It never blocks.
func (h *Host) Dialer(target *Device, port int) initiator.Dialer {
	return func(_ context.Context, deliver func(srp.Event)) (initiator.Link, error) {
		h.f.mu.Lock()
		defer h.f.unlock()
		route := path{host: h, device: target, port: port}
		if h.cfg.Native && target.model.Link != srp.InfiniBand {
			return nil, fmt.Errorf("native logins need InfiniBand, not %s", target.model.Link)
		}
		if port < 1 || port > target.model.Ports || !route.open() || target.closed {
			return nil, errUnreachable
		}
		model := Generous()
		model.Name, model.Link = "host", target.model.Link
		d := h.f.newDeviceLocked(model, deliver)
		d.info.GUID = h.cfg.GUID
		d.usage.Conns++
		l := &link{end{d: d, path: route}}
		h.links = append(slices.DeleteFunc(h.links, func(l *link) bool { return l.closed }), l)
		return l, nil
	}
}

// link is the host's side of a connection.
type link struct{ end }

func (l *link) Device() srp.Device { return l.d }
func (l *link) Native() bool       { return l.path.host.cfg.Native }

func (l *link) GID() srp.GID {
	if l.d.model.Link == srp.IWARP {
		return srp.GID{}
	}
	return l.path.host.GID()
}

func (l *link) Prepare(cfg srp.QPConfig) (srp.QP, error) {
	l.d.f.mu.Lock()
	defer l.d.f.unlock()
	if err := l.expect(endNew, "Prepare"); err != nil {
		return nil, err
	}
	return l.prepare(cfg)
}

func (l *link) Connect(private []byte) error {
	l.d.f.mu.Lock()
	defer l.d.f.unlock()
	if err := l.expect(endNew, "Connect"); err != nil {
		return err
	}
	if l.qp == nil {
		return l.d.violate("Connect was called before Prepare")
	}
	target := l.path.device
	request := srp.ConnRequest{
		Device: target, Port: l.path.port, Link: target.model.Link, Native: l.Native(),
		SourceGID: l.GID(), Asked: mirror(l.qp.depths),
	}
	if target.model.HidesDepths {
		request.Asked = target.info.Depths
	}
	room := roomRequestNative
	if !request.Native {
		room, request.Source = roomRequestIP, l.path.host.cfg.IP
	}
	var err error
	request.Private, err = l.pad(private, room)
	if err != nil {
		return err
	}
	if !l.path.open() || target.closed {
		return errUnreachable
	}
	c := &conn{end: end{d: target, path: l.path, peer: &l.end, state: endPending}, request: request}
	c.conn = c
	l.peer, l.state = &c.end, endPending
	target.usage.Conns++
	c.emit(srp.Event{Kind: srp.EventConnect})
	return nil
}
