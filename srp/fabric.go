package srp

import (
	"net/netip"
	"time"
)

// This file is the seam between the target and RDMA. Objects are created and
// destroyed on the control loop; the methods marked "poller" are called by the
// one poller that uses the object, at the same time, and must not allocate.

// LinkKind is the kind of fabric behind a port.
type LinkKind string

// The kinds of fabric.
const (
	InfiniBand LinkKind = "InfiniBand"
	RoCE       LinkKind = "RoCE"
	IWARP      LinkKind = "iWARP"
)

// GUID is a 64-bit InfiniBand identifier.
type GUID uint64

// GID is a port's 128-bit address: a subnet prefix, then the port's GUID.
type GID [16]byte

// Depths are the numbers of RDMA READs that may be outstanding on a connection,
// always as seen from this side.
type Depths struct {
	// Incoming counts the peer's READs of our memory (responder resources).
	Incoming int
	// Outgoing counts our READs of the peer's memory (initiator depth).
	Outgoing int
}

// DeviceInfo is an adapter's name and the limits that it advertises. Creating an
// object within them may still fail.
type DeviceInfo struct {
	Name string
	GUID GUID
	// Depths are the most that a queue pair can be given.
	Depths Depths
	// MaxWork is the longest send or receive queue of a queue pair.
	MaxWork int
	// MaxCQ is the most entries of a completion queue.
	MaxCQ int
	// MaxSRQ is the most entries of a shared receive queue, or 0 if there are none.
	MaxSRQ int
	// Vectors is the number of completion interrupts.
	Vectors int
}

// Device is an adapter with its protection domain.
type Device interface {
	Info() DeviceInfo
	// Register allocates size bytes, zeroed and page-aligned, and registers them.
	// It may be called from any goroutine.
	Register(size int, access Access) (Region, error)
	// NewWaiter makes a completion channel on the given interrupt vector.
	NewWaiter(vector int) (Waiter, error)
	NewSRQ(entries int) (SRQ, error)
	// Close is called once, after EventDeviceLost or at shutdown, when everything
	// made from the device has been closed.
	Close()
}

// Access says what a region is for.
type Access uint8

// The uses of a region.
const (
	// AccessMessages is for what is sent and received. No peer can address it.
	AccessMessages Access = iota
	// AccessData is for the local side of RDMA READ and WRITE. On iWARP, where
	// the answer to a READ is a remote write, the device adds that right.
	AccessData
	// AccessRemote lets the peer read and write. Only initiators use it.
	AccessRemote
)

// Key is the adapter's handle for a registered region.
type Key uint32

// Region is registered memory outside the Go heap.
type Region interface {
	Bytes() []byte
	// Addr is the address of Bytes()[0] in work requests, local and remote.
	Addr() uint64
	LocalKey() Key
	RemoteKey() Key
	Close()
}

// Span is a piece of a local region.
type Span struct {
	Addr   uint64
	Length uint32
	Key    Key
}

// WorkID comes back in the completion of the work request that carried it.
type WorkID uint64

// Opcode says what a send-queue entry does.
type Opcode uint8

// The send-queue operations.
const (
	OpSend Opcode = iota
	OpWrite
	OpRead
)

// Work is a send-queue entry. It has one local span, which suits every device,
// or none if Local.Length is 0.
type Work struct {
	ID         WorkID
	Local      Span
	RemoteAddr uint64
	RemoteKey  Key
	Op         Opcode
	// Signaled asks for a completion on success too. A completion frees the slots
	// of all earlier entries. A device may report WRITEs that did not ask.
	Signaled bool
	// Solicited raises a solicited event at the receiver of an OpSend.
	Solicited bool
}

// Receive is a receive-queue entry.
type Receive struct {
	ID     WorkID
	Buffer Span
}

// WorkStatus is the result of a work request, numbered as in libibverbs.
type WorkStatus uint8

// The results that the target tells apart.
const (
	WorkOK              WorkStatus = 0
	WorkLocalLength     WorkStatus = 1
	WorkLocalProtection WorkStatus = 4
	WorkFlushed         WorkStatus = 5
	WorkRemoteInvalid   WorkStatus = 9
	WorkRemoteAccess    WorkStatus = 10
	WorkRemoteOperation WorkStatus = 11
	WorkRetriesExceeded WorkStatus = 12
	WorkReceiverAbsent  WorkStatus = 13
)

// QPNumber names a queue pair on its device. It is reused after the pair is closed.
type QPNumber uint32

// Completion reports a finished work request.
type Completion struct {
	ID WorkID
	QP QPNumber
	// Length is the size of a message that was received without error.
	Length uint32
	Status WorkStatus
}

// Waiter is what a poller sleeps on.
type Waiter interface {
	NewCQ(entries int) (CQ, error)
	// Wait (poller) returns when an armed CQ gets a completion, Wake is called,
	// fd is readable (unless it is -1) or the timeout has passed (unless it is
	// negative). It may return early. When a CQ uses up its arming, the current Wait
	// reports notified, or else a later one does without sleeping.
	Wait(fd int, timeout time.Duration) (notified bool)
	// Wake ends the current Wait, or else the next. Any goroutine may call it,
	// even after Close.
	Wake()
	Close()
}

// CQ is a completion queue.
type CQ interface {
	// Poll (poller) moves completions into the slice and returns their number.
	// A broken queue returns none and raises EventQueueFailed.
	Poll(into []Completion) int
	// Arm (poller) makes the next new completion end the Waiter's Wait.
	Arm()
	Close()
}

// ReceiveQueue takes buffers for incoming messages, and fills them in order.
type ReceiveQueue interface {
	// PostReceives (poller) posts the whole batch. After an error the queue is unusable.
	PostReceives(batch []Receive) error
}

// SRQ is a receive queue that queue pairs share.
type SRQ interface {
	ReceiveQueue
	Close()
}

// QP is a reliable connected queue pair. PostReceives is for those without an SRQ.
type QP interface {
	ReceiveQueue
	Number() QPNumber
	// Post (poller) posts the whole batch. After an error some of it may have
	// been posted, and the connection must be ended.
	Post(batch []Work) error
}

// QPConfig describes the queue pair of a connection.
type QPConfig struct {
	// CQ takes both send and receive completions.
	CQ CQ
	// SRQ is nil for a pair with its own receive queue of Receives entries.
	SRQ      SRQ
	Receives int
	Sends    int
	// Depths go, unchanged, into the queue pair and into the accept or connect.
	Depths Depths
}

// ConnRequest describes an incoming connection.
type ConnRequest struct {
	Device Device
	// Port is the adapter's port, from 1.
	Port int
	Link LinkKind
	// Native is set for a login through the InfiniBand CM rather than RDMA/CM.
	Native bool
	// Source is the peer's IP address. Native logins have none.
	Source netip.Addr
	// SourceGID is the peer's GID. It is zero on iWARP.
	SourceGID GID
	// Asked are the read depths that the peer proposes.
	Asked Depths
	// Private is the login request, perhaps padded.
	Private []byte
}

// Conn is an incoming connection. Its life is Reject, or Prepare and then Accept
// or Reject; Disconnect after Accept; and always Close.
type Conn interface {
	Request() ConnRequest
	// Prepare creates the queue pair and takes it as far towards RTS as the
	// fabric allows before an accept. After an error it may be called again.
	Prepare(cfg QPConfig) (QP, error)
	Accept(private []byte) error
	Reject(private []byte) error
	// Disconnect puts the queue pair in the error state, which flushes its work,
	// and tells the peer, if the connection had been accepted.
	Disconnect()
	// Close destroys the queue pair, which discards completions not yet polled.
	// Afterwards the adapter touches no memory on its behalf.
	Close()
}

// EventKind says what happened on a fabric.
type EventKind uint8

// The events, each with the fields of Event that it sets.
const (
	// EventDeviceAdded (Device) comes before any other event of the device.
	EventDeviceAdded EventKind = iota + 1
	// EventDeviceLost (Device, Err) follows a fatal error or a removal. A device
	// that returns is a new Device.
	EventDeviceLost
	// EventPortDown (Device, Port) says that a port has lost its link. Its connections
	// stay, since adapters ride out a short loss and fail the work that meets a long one.
	EventPortDown
	// EventQueueFailed (CQ or SRQ, Err) ends the connections that use the queue.
	EventQueueFailed
	// EventConnect (Conn) is a new connection, which the receiver must Close.
	EventConnect
	// EventEstablished (Conn) ends the handshake; messages may overtake it. For
	// an outgoing connection it carries Private and Depths instead.
	EventEstablished
	// EventRejected (Private, Err) is the refusal of an outgoing connection.
	EventRejected
	// EventDisconnected (Conn, Err) says that the peer left (Err is nil), or that
	// the handshake or the queue pair failed. It may repeat.
	EventDisconnected
	// EventLastReceive (Conn) says that a failed queue pair will take no more
	// buffers from its SRQ. Some devices never send it, and some repeat it.
	EventLastReceive
	// EventPortReaddressed (Device, Port) ends the connections of a port, whose
	// peers cannot follow it to its new address.
	EventPortReaddressed
)

// Event is news from a fabric. Events may still arrive for what has been closed.
type Event struct {
	Kind    EventKind
	Device  Device
	Port    int
	Conn    Conn
	CQ      CQ
	SRQ     SRQ
	Private []byte
	Depths  Depths
	Err     error
}
