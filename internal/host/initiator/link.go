package initiator

import (
	"context"

	"github.com/srptd/srptd/srp"
)

// Link is an outgoing connection whose route is known. Its life is Prepare,
// Connect, Disconnect and Close.
type Link interface {
	// Device is the local adapter. It belongs to the link and ends with it.
	Device() srp.Device
	// Native reports whether the login goes through the InfiniBand CM.
	Native() bool
	// GID is GID 0 of the local port.
	GID() srp.GID
	// Prepare creates the queue pair, ready for receives to be posted.
	// cfg.Depths are what Connect asks for, whatever the local adapter allows.
	Prepare(cfg srp.QPConfig) (srp.QP, error)
	// Connect sends the login and returns. The outcome is an event:
	// EventEstablished, after which the pair can send, or EventRejected.
	Connect(private []byte) error
	// Disconnect flushes the queue pair and tells the peer.
	Disconnect()
	// Close destroys the queue pair. Call it first, then close the queues and
	// regions made from Device, then Device itself.
	Close()
}

// Dialer finds the route to one target. The link's events go to deliver, from
// any goroutine; it must not block.
type Dialer func(ctx context.Context, deliver func(srp.Event)) (Link, error)
