package manage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

const (
	// ioWait is how long one read, write or flush of a volume may take.
	ioWait = time.Minute
	// ioChunk is the most that one request moves, and flushEvery the most that is left to one flush.
	ioChunk, flushEvery = 1 << 20, 64 << 20
)

var errHung = errors.New("is not answering")

// awaitIO runs a call that may hang on a disk's storage, for at most ioWait.
func awaitIO(ctx context.Context, disk string, call func() error) error {
	select {
	case err := <-inTerm(ctx, call):
		return err
	case <-time.After(ioWait):
		return codedError{&api.Error{Code: api.Unavailable, Message: fmt.Sprintf("the storage of disk %s %v; check it, and repeat the command", disk, errHung)}, errHung}
	}
}

// whileWanted returns an operation's context that also ends when its caller goes away.
func (op *operation) whileWanted(caller context.Context) (ctx context.Context, end func()) {
	ctx, cancel := context.WithCancelCause(op.ctx)
	stop := context.AfterFunc(caller, func() { cancel(context.Cause(caller)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// openVolume is a volume that no host is shown, as a stream.Target and an io.ReaderAt.
// It takes any alignment, and one call at a time.
type openVolume struct {
	ctx  context.Context
	disk string
	pool pool.Pool

	// mu is held during a call to the store, which may outlast the wait for it.
	mu    sync.Mutex
	store backing.Store
	queue *backing.Queue
	woken chan struct{}

	hung error
	// unflushed counts written bytes, and allowance those that may follow before the pool is asked for its space.
	unflushed, allowance int64
}

// withVolume opens a volume in a disk's pool for use, and then flushes and closes it.
func (m *Manager) withVolume(ctx context.Context, d catalog.Disk, id pool.ID, use func(*openVolume) error) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	path, err := p.Path(ctx, id)
	if err != nil {
		return err
	}
	entry, err := config.NewDisk(d.Name, path)
	if err != nil {
		return err
	}
	v := &openVolume{ctx: ctx, disk: d.Name, pool: p, woken: make(chan struct{}, 1)}
	v.queue = backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() {
		select {
		case v.woken <- struct{}{}:
		default:
		}
	}})
	err = v.call(func() (err error) {
		v.store, err = m.openStore(entry)
		return err
	})
	if err == nil {
		err = use(v)
	}
	if err == nil {
		err = v.flush()
	}
	return cmp.Or(err, v.close())
}

func (v *openVolume) call(f func() error) error {
	if err := cmp.Or(v.hung, context.Cause(v.ctx)); err != nil {
		return err
	}
	err := awaitIO(v.ctx, v.disk, func() error {
		v.mu.Lock()
		defer v.mu.Unlock()
		return f()
	})
	if errors.Is(err, errHung) {
		v.hung = err
	} else if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = fmt.Errorf("%w: %w", pool.ErrFull, err)
	}
	return err
}

// close goes on in the background if the store hangs. The pool refuses to delete or roll back the volume until then.
func (v *openVolume) close() error {
	finish := func() error {
		v.mu.Lock()
		defer v.mu.Unlock()
		defer v.queue.Close()
		if v.store == nil {
			return nil
		}
		return v.store.Close()
	}
	if v.hung != nil {
		go func() { _ = finish() }() // The hang has been reported.
		return v.hung
	}
	return awaitIO(v.ctx, v.disk, finish)
}

func (v *openVolume) do(r backing.Request) error {
	return v.call(func() error {
		var done bool
		r.Done = func() { done = true }
		for done = v.store.Submit(v.queue, &r); !done; {
			if v.queue.Poll() == 0 {
				<-v.woken
			}
		}
		return r.Err
	})
}

func (v *openVolume) flush() error {
	v.unflushed = 0
	return v.do(backing.Request{Op: backing.OpFlush})
}

// refresh finds the size that the pool has grown the volume to.
func (v *openVolume) refresh() error {
	return v.call(func() error {
		_, err := v.store.Refresh()
		return err
	})
}

// inPieces splits a range into whole blocks and parts of one. For a part, block is where its block starts, and else -1.
func (v *openVolume) inPieces(data []byte, offset int64, f func(piece []byte, offset, block int64) error) (int, error) {
	info := v.store.Info()
	if offset < 0 || int64(len(data)) > info.Size-offset {
		return 0, fmt.Errorf("%d bytes at %d are beyond the volume's %d: %w", len(data), offset, info.Size, io.ErrUnexpectedEOF)
	}
	unit := int64(info.LogicalBlock)
	for done := 0; done < len(data); {
		at, left := offset+int64(done), int64(len(data)-done)
		n, block := min(left/unit*unit, ioChunk), int64(-1)
		if at%unit != 0 || n == 0 {
			n, block = min(left, unit-at%unit), at-at%unit
		}
		if err := f(data[done:][:n], at, block); err != nil {
			return done, err
		}
		done += int(n)
	}
	return len(data), nil
}

func (v *openVolume) readBlock(offset int64) ([]byte, error) {
	whole := make([]byte, v.store.Info().LogicalBlock)
	return whole, v.do(backing.Request{Op: backing.OpRead, Offset: offset, Data: whole})
}

func (v *openVolume) ReadAt(data []byte, offset int64) (int, error) {
	return v.inPieces(data, offset, func(piece []byte, offset, block int64) error {
		if block < 0 {
			return v.do(backing.Request{Op: backing.OpRead, Offset: offset, Data: piece})
		}
		whole, err := v.readBlock(block)
		if err == nil {
			copy(piece, whole[offset-block:])
		}
		return err
	})
}

func (v *openVolume) WriteAt(data []byte, offset int64) (int, error) {
	return v.inPieces(data, offset, func(piece []byte, offset, block int64) error {
		if block >= 0 {
			whole, err := v.readBlock(block)
			if err != nil {
				return err
			}
			copy(whole[offset-block:], piece)
			piece, offset = whole, block
		}
		if err := v.makeRoom(int64(len(piece))); err != nil {
			return err
		}
		return v.do(backing.Request{Op: backing.OpWrite, Offset: offset, Data: piece})
	})
}

// makeRoom comes before a write. It refuses the last of the pool, whose filling would stop the hosts of its other disks.
func (v *openVolume) makeRoom(n int64) error {
	const unwatched, mostKept, mostAllowed = 1 << 30, 1 << 30, 4 << 30
	if v.unflushed >= flushEvery || v.allowance < n && v.unflushed > 0 {
		if err := v.flush(); err != nil {
			return err
		}
	}
	if v.allowance < n {
		space, err := v.pool.Space(v.ctx)
		room := space.Free - min(space.Size/50, mostKept)
		switch {
		case err != nil: // A pool without figures may still work.
			v.allowance = unwatched
		case room < n:
			return fmt.Errorf("%w: only %s is free, which is kept for its disks' hosts; delete disks or snapshots, or enlarge it", pool.ErrFull, config.Size(space.Free))
		default: // A small write can take a whole block of the pool, and hosts write too.
			v.allowance = min(room/16, mostAllowed)
		}
	}
	v.allowance, v.unflushed = v.allowance-n, v.unflushed+n
	return nil
}

// Zero discards whole blocks where it can, and writes only over what then does not read as zeros. So holes stay holes.
func (v *openVolume) Zero(offset, length int64) error {
	const mostDiscarded = 256 << 20
	info := v.store.Info()
	unit, end := int64(info.LogicalBlock), offset+length
	from := min((offset+unit-1)/unit*unit, end)
	to := max(end/unit*unit, from)
	sure := info.Features.Has(backing.CanDiscard | backing.DiscardZeroes)
	for at := from; at < to && info.Features.Has(backing.CanDiscard); at += mostDiscarded {
		err := v.do(backing.Request{Op: backing.OpDiscard, Offset: at, Length: min(to-at, mostDiscarded)})
		if errors.Is(err, errors.ErrUnsupported) {
			sure = false
		} else if err != nil {
			return err
		}
	}
	if !sure {
		return v.wipe(offset, end)
	}
	if err := v.wipe(offset, from); err != nil {
		return err
	}
	return v.wipe(to, end)
}

func (v *openVolume) wipe(from, to int64) error {
	data, zeros := make([]byte, min(to-from, ioChunk)), make([]byte, min(to-from, ioChunk))
	for at := from; at < to; at += ioChunk {
		n := min(to-at, ioChunk)
		_, err := v.ReadAt(data[:n], at)
		if err == nil && !bytes.Equal(data[:n], zeros[:n]) {
			_, err = v.WriteAt(zeros[:n], at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
