package pool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// talkTimeout is how long a client has to send its request, and to take the reply.
const talkTimeout = time.Minute

func (h *Helper) handle(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	var a answer
	r, err := h.receive(conn)
	if err == nil && r.Operation.changes() {
		defer h.changing.Add(-1)
	} else {
		h.changing.Add(-1)
	}
	if err == nil {
		go func() {
			_, _ = io.Copy(io.Discard, conn) // It ends when either side closes.
			cancel()
		}()
		a, err = h.do(ctx, r)
	}
	if err != nil {
		a = answer{reply: reply{Error: newRemoteError(err)}}
	}
	var control []byte
	if a.file != nil {
		defer a.file.Close()
		control = unix.UnixRights(int(a.file.Fd()))
	}
	// A client that gets no reply reports that itself.
	_ = conn.SetWriteDeadline(time.Now().Add(talkTimeout))
	if _, _, err := conn.WriteMsgUnix([]byte{0}, control, nil); err == nil {
		_ = json.NewEncoder(conn).Encode(a.reply)
	}
}

func (h *Helper) receive(conn *net.UnixConn) (r request, _ error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return r, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := cmp.Or(controlErr, err, conn.SetReadDeadline(time.Now().Add(talkTimeout))); err != nil {
		return r, err
	}
	if peer.Uid != 0 && peer.Uid != h.User {
		return r, fmt.Errorf("%w: the pool helper does not work for user %d", ErrUnavailable, peer.Uid)
	}
	decoder := json.NewDecoder(io.LimitReader(conn, maxRequest))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&r)
	if r.Version != protocolVersion && r.Version != 0 {
		return r, fmt.Errorf("%w: the pool helper speaks version %d, and not %d; run `srptd upgrade` and `systemctl restart srptd-pool-helper`", ErrUnavailable, protocolVersion, r.Version)
	}
	if err != nil || r.Version == 0 {
		return r, fmt.Errorf("%w: the pool helper cannot read it", ErrInvalid)
	}
	return r, conn.SetReadDeadline(time.Time{})
}

func (h *Helper) do(ctx context.Context, r request) (a answer, err error) {
	p, err := h.find(r.Pool)
	if err != nil {
		return a, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	switch r.Operation {
	case opIdle:
		err = h.awaitIdle(ctx, p)
	case opSpace:
		a.Space, err = p.Space(ctx)
	case opList:
		a.Volumes, err = p.List(ctx)
	case opCreate:
		err = p.Create(ctx, r.ID, r.Size)
	case opGrow:
		err = p.Grow(ctx, r.ID, r.Size)
	case opDelete:
		err = p.Delete(ctx, r.ID)
	case opPath:
		a.Path, err = p.Path(ctx, r.ID)
	case opSnapshot:
		err = p.Snapshot(ctx, r.ID, r.Volumes...)
	case opDeleteSnapshot:
		err = p.DeleteSnapshot(ctx, r.Ref)
	case opRollback:
		err = p.Rollback(ctx, r.Ref)
	case opClone:
		err = p.Clone(ctx, r.ID, r.Ref)
	case opOpen:
		a.file, err = openFile(ctx, p, r.Ref)
	case opChanges:
		a.Extents, err = p.Changes(ctx, r.Ref, r.ID)
	default:
		err = fmt.Errorf("%w: the pool helper has no operation %q", ErrInvalid, r.Operation)
	}
	return a, err
}

func openFile(ctx context.Context, p Pool, s Ref) (*os.File, error) {
	reader, err := p.Open(ctx, s)
	if err != nil {
		return nil, err
	}
	if file, ok := reader.(*fileReader); ok {
		return file.File, nil
	}
	return nil, errors.Join(fmt.Errorf("%w: this kind of pool has no descriptor to send, and needs no helper", ErrUnsupported), reader.Close())
}
