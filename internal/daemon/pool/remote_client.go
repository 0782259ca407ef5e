package pool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// Dial returns a pool that the helper at a Unix socket works on; see Helper. It connects for
// each call, so the helper may start later or restart. timeout is as Options.Timeout.
func Dial(socket string, spec Spec, timeout time.Duration) Pool {
	return &client{socket: socket, spec: spec, timeout: cmp.Or(timeout, defaultTimeout)}
}

type client struct {
	socket  string
	spec    Spec
	timeout time.Duration
	// doubt is set once a change has failed, since the helper may still be at it.
	doubt atomic.Bool
}

// answer is a reply, and the file that came with it.
type answer struct {
	reply
	file *os.File
}

func (c *client) call(ctx context.Context, r request) (answer, error) {
	ctx, cancel := bounded(ctx, c.timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	r.Version, r.Pool, r.Timeout = protocolVersion, c.spec.String(), time.Until(deadline)
	var a answer
	err := c.exchange(ctx, r, &a)
	switch {
	case err == nil && a.Error == nil:
		return a, nil
	case err == nil:
		err = a.Error
	case ctx.Err() != nil:
		err = describe(c.spec, string(r.Operation), ctx.Err())
	case !time.Now().Before(deadline): // The dialer can notice this before the context does.
		err = describe(c.spec, string(r.Operation), ErrTimeout)
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
		err = describe(c.spec, string(r.Operation), fmt.Errorf("%w: srptd lacks the rights for its tools, and no helper listens at %s; "+
			"run `systemctl start srptd-pool-helper.socket`", ErrUnavailable, c.socket))
	default:
		err = describe(c.spec, string(r.Operation), fmt.Errorf("%w: no answer from srptd's pool helper (see `journalctl -u srptd-pool-helper`): %w", ErrUnavailable, err))
	}
	if r.Operation.changes() {
		c.doubt.Store(true)
	}
	if a.file != nil {
		_ = a.file.Close()
	}
	return answer{}, err
}

func (c *client) exchange(ctx context.Context, r request, a *answer) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// A helper that refuses us may have said why, and hung up, before this is sent.
	sendErr := json.NewEncoder(conn).Encode(r)
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.(*net.UnixConn).ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return cmp.Or(sendErr, err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) > 0 {
		fds, err := unix.ParseUnixRights(&messages[0])
		if err != nil || len(fds) == 0 {
			return errors.Join(errors.New("its descriptor was lost"), err)
		}
		a.file = os.NewFile(uintptr(fds[0]), r.Ref.String())
	}
	return json.NewDecoder(conn).Decode(&a.reply)
}

func (c *client) change(ctx context.Context, r request) error {
	_, err := c.call(ctx, r)
	return err
}

func (c *client) Space(ctx context.Context) (Space, error) {
	a, err := c.call(ctx, request{Operation: opSpace})
	return a.Space, err
}

func (c *client) List(ctx context.Context) ([]Volume, error) {
	a, err := c.call(ctx, request{Operation: opList})
	return a.Volumes, err
}

func (c *client) Create(ctx context.Context, id ID, size int64) error {
	return c.change(ctx, request{Operation: opCreate, ID: id, Size: size})
}

func (c *client) Grow(ctx context.Context, id ID, size int64) error {
	return c.change(ctx, request{Operation: opGrow, ID: id, Size: size})
}

func (c *client) Delete(ctx context.Context, id ID) error {
	return c.change(ctx, request{Operation: opDelete, ID: id})
}

func (c *client) Path(ctx context.Context, id ID) (string, error) {
	a, err := c.call(ctx, request{Operation: opPath, ID: id})
	return a.Path, err
}

func (c *client) Snapshot(ctx context.Context, id ID, volumes ...ID) error {
	return c.change(ctx, request{Operation: opSnapshot, ID: id, Volumes: volumes})
}

func (c *client) DeleteSnapshot(ctx context.Context, s Ref) error {
	return c.change(ctx, request{Operation: opDeleteSnapshot, Ref: s})
}

func (c *client) Rollback(ctx context.Context, s Ref) error {
	return c.change(ctx, request{Operation: opRollback, Ref: s})
}

func (c *client) Clone(ctx context.Context, id ID, from Ref) error {
	return c.change(ctx, request{Operation: opClone, ID: id, Ref: from})
}

func (c *client) Open(ctx context.Context, s Ref) (Reader, error) {
	a, err := c.call(ctx, request{Operation: opOpen, Ref: s})
	if err != nil {
		return nil, err
	}
	if a.file == nil {
		return nil, describe(c.spec, string(opOpen), errors.New("no descriptor came from the helper; this process may have too many open"))
	}
	return newFileReader(a.file)
}

func (c *client) Changes(ctx context.Context, s Ref, since ID) ([]stream.Extent, error) {
	a, err := c.call(ctx, request{Operation: opChanges, Ref: s, ID: since})
	return a.Extents, err
}
