package rdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

// resolveTimeout limits the search for a peer's address, and then for the route to it.
const resolveTimeout = 5 * time.Second

// Link is an outgoing connection whose route is known. Its life is Prepare,
// Connect, Disconnect and Close.
type Link struct {
	end
	channel *cm.Channel
	native  bool
	gid     srp.GID
	// connecting is set from Connect until its outcome has been delivered.
	connecting atomic.Bool
}

// DialIP finds the route to an RDMA/CM listener. The link's events go to deliver,
// from any goroutine; it must not block.
func DialIP(ctx context.Context, to netip.AddrPort, deliver func(srp.Event)) (*Link, error) {
	if !to.IsValid() {
		return nil, fmt.Errorf("connect to %s: an IP address and port are needed", to)
	}
	return dial(ctx, cm.Address{IP: to}, deliver)
}

// DialNative is DialIP for a service of the InfiniBand CM. A PKey of 0 means the default partition.
func DialNative(ctx context.Context, to Service, deliver func(srp.Event)) (*Link, error) {
	if to.PKey == 0 {
		to.PKey = defaultPKey
	}
	return dial(ctx, cm.Address{GID: to.GID, PKey: to.PKey, ServiceID: to.ID}, deliver)
}

func dial(ctx context.Context, to cm.Address, deliver func(srp.Event)) (*Link, error) {
	channel, err := cm.OpenChannel()
	if err != nil {
		return nil, err
	}
	l := &Link{channel: channel, native: to.Native()}
	err = l.resolve(ctx, to)
	if err == nil {
		err = l.attach(deliver)
	}
	if err != nil {
		channel.Close()
		return nil, fmt.Errorf("connect to %s: %w", to, err)
	}
	return l, nil
}

func (l *Link) resolve(ctx context.Context, to cm.Address) (err error) {
	outcome := make(chan error, 1)
	l.id, err = l.channel.Resolve(to, resolveTimeout, func(event cm.Event) {
		select {
		case outcome <- event.Err:
		default:
		}
	})
	if err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *Link) attach(deliver func(srp.Event)) (err error) {
	route := l.id.Route()
	if route.Device.Name == "" {
		return fmt.Errorf("the RDMA device that leads there %w", errNoGUID)
	}
	l.device, err = openDevice(route.Device, deliver, func() {})
	if err != nil {
		return err
	}
	close(l.device.announced)
	port, err := l.device.port(route.Port)
	if err != nil {
		l.device.Close()
		return err
	}
	l.gid = port.GID
	l.id.Handle(l.onEvent)
	return nil
}

func (l *Link) onEvent(event cm.Event) {
	if event.Kind == cm.EventAccepted {
		event.Err = l.withPair(l.id.Establish)
	}
	switch {
	case !l.connecting.Swap(false):
		l.onEnding(event)
	case event.Kind == cm.EventDisconnected:
		l.report(srp.EventRejected, errors.New("the peer hung up during the handshake"))
	case event.Err != nil:
		l.device.deliver(srp.Event{Kind: srp.EventRejected, Private: event.Private, Err: event.Err})
	default:
		l.device.deliver(srp.Event{Kind: srp.EventEstablished, Private: event.Private, Depths: srp.Depths(event.Depths)})
	}
}

// Device is the local adapter, which the caller closes after the link and all
// that it made from the device.
func (l *Link) Device() srp.Device { return l.device }

// Native reports whether the connection goes through the InfiniBand CM.
func (l *Link) Native() bool { return l.native }

// GID is GID 0 of the local port.
func (l *Link) GID() srp.GID { return l.gid }

// Prepare creates the queue pair, ready for receives to be posted. cfg.Depths are
// what Connect asks for. A native link asks for them whatever the local adapter
// allows; on an IP link librdmacm forbids that, and they are lowered to its limits.
func (l *Link) Prepare(cfg srp.QPConfig) (srp.QP, error) {
	if limit := l.device.Info().Depths; !l.native {
		cfg.Depths.Incoming = min(cfg.Depths.Incoming, limit.Incoming)
		cfg.Depths.Outgoing = min(cfg.Depths.Outgoing, limit.Outgoing)
	}
	return l.prepare(cfg, l.id.PrepareConnect)
}

// Connect sends the request and returns. The outcome is an event:
// srp.EventEstablished, after which the pair can send, or srp.EventRejected.
func (l *Link) Connect(private []byte) error {
	return l.withPair(func(qp *verbs.QP) error {
		l.connecting.Store(true)
		return l.id.Connect(qp, l.depths, private)
	})
}

// Disconnect flushes the queue pair and tells the peer.
func (l *Link) Disconnect() { l.disconnect() }

// Close destroys the queue pair and the connection.
func (l *Link) Close() {
	l.close()
	l.channel.Close()
}
