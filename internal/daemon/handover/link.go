package handover

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/admin"
)

const (
	// maxBody is far above what 100,000 disks need.
	maxBody = 1 << 30
	// batch is how many descriptors go with one byte. Linux takes 253.
	batch = 250
)

// header starts each message, in every format. A byte for each batch of descriptors follows, and then the body.
type header struct{ Format, Descriptors, Length uint32 }

// ErrGone says that the other process has ended, or has given up.
var ErrGone = errors.New("the other process has gone")

// Link is one end of the connection between the two processes.
type Link struct{ conn *net.UnixConn }

// NewLink takes over one end of a pair of Unix stream sockets.
func NewLink(socket *os.File) (*Link, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("it is not a Unix socket"), conn.Close())
	}
	return &Link{local}, nil
}

// Pair returns a link, and the socket at its other end.
func Pair() (*Link, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	far := os.NewFile(uintptr(ends[1]), "hand-over")
	link, err := NewLink(os.NewFile(uintptr(ends[0]), "hand-over"))
	if err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return link, far, nil
}

// Close ends the link.
func (l *Link) Close() { _ = l.conn.Close() } // The other side learns all that it needs from the end.

// within runs a transfer until ctx ends, after which the link is of no more use.
func (l *Link) within(ctx context.Context, transfer func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	defer context.AfterFunc(ctx, func() { _ = l.conn.SetDeadline(time.Now()) })()
	err := transfer()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET),
		errors.Is(err, net.ErrClosed):
		return ErrGone
	}
	return err
}

// Send sends a message, with copies of some descriptors. One without any goes in one
// system call if it is small, so the other side gets all of it or nothing.
func (l *Link) Send(ctx context.Context, m Message, descriptors ...int) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(m); err != nil {
		return err
	}
	pending, err := binary.Append(nil, binary.BigEndian, header{Format, uint32(len(descriptors)), uint32(body.Len())})
	if err != nil {
		return err
	}
	return l.within(ctx, func() error {
		for some := range slices.Chunk(descriptors, batch) {
			if _, err := l.conn.Write(pending); err != nil {
				return err
			}
			pending = nil
			if _, _, err := l.conn.WriteMsgUnix([]byte{0}, unix.UnixRights(some...), nil); err != nil {
				return err
			}
		}
		_, err := l.conn.Write(append(pending, body.Bytes()...))
		return err
	})
}

// Receive returns the next message. Its descriptors are the caller's to close.
func (l *Link) Receive(ctx context.Context) (m Message, descriptors []int, err error) {
	err = l.within(ctx, func() error {
		var h header
		if err := binary.Read(l.conn, binary.BigEndian, &h); err != nil {
			return err
		}
		if h.Format != Format || h.Length > maxBody {
			return fmt.Errorf("the other program hands over in format %d, and this one in format %d; restart srptd instead", h.Format, Format)
		}
		for len(descriptors) < int(h.Descriptors) {
			some, err := l.receiveDescriptors()
			descriptors = append(descriptors, some...)
			if err != nil {
				return err
			}
		}
		body, err := io.ReadAll(io.LimitReader(l.conn, int64(h.Length)))
		if err != nil {
			return err
		}
		return gob.NewDecoder(bytes.NewReader(body)).Decode(&m)
	})
	if err != nil {
		CloseAll(descriptors)
		return Message{}, nil, err
	}
	return m, descriptors, nil
}

func (l *Link) receiveDescriptors() ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*batch))
	n, length, flags, _, err := l.conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.EOF
	}
	var descriptors []int
	if parts, _ := unix.ParseSocketControlMessage(control[:length]); len(parts) == 1 { // Any failure shows below.
		descriptors, _ = unix.ParseUnixRights(&parts[0])
	}
	if flags&unix.MSG_CTRUNC != 0 || len(descriptors) == 0 {
		return descriptors, errors.New("the stores' descriptors did not all arrive; raise LimitNOFILE or `ulimit -n`")
	}
	return descriptors, nil
}

// CloseAll closes descriptors that nothing has used.
func CloseAll(descriptors []int) {
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
}

// Expect receives a message that must be of one step, and have no descriptors.
func (l *Link) Expect(ctx context.Context, step Step) (Message, error) {
	m, descriptors, err := l.Receive(ctx)
	CloseAll(descriptors)
	switch {
	case err != nil, m.Step == step:
		return m, err
	case m.Step == StepFailed && m.Rejected:
		return m, admin.Reject("%s", m.Error)
	case m.Step == StepFailed:
		return m, errors.New(m.Error)
	}
	return m, fmt.Errorf("the other process sent %q in place of %q", m.Step, step)
}

// Fail tells the old process why the new one gives up. If that has gone, nobody needs to know.
func (l *Link) Fail(cause error, rejected bool) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = l.Send(ctx, Message{Step: StepFailed, Error: cause.Error(), Rejected: rejected})
}
