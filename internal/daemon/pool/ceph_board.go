//go:build rbd

package pool

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/srptd/srptd/internal/daemon/pool/internal/librbd"
)

const (
	// boardObject has the keys in its omap. No image's ID has an "s", so this is no gateway record's name.
	boardObject = "srptd.disks"
	// These are its attributes.
	boardStamp, boardBeat = "stamp", "beat."
	boardTimeout          = 10 * time.Second
)

// cephBoard keeps one connection, since it is asked every second.
type cephBoard struct {
	ceph  ceph
	slots chan struct{}

	inUse sync.RWMutex // is read-locked by each call
	mu    sync.Mutex   // guards pool among the calls
	pool  *librbd.Pool
}

func (c *ceph) board() Board {
	b := &cephBoard{ceph: *c, slots: make(chan struct{}, maxCalls)}
	b.ceph.opts.Timeout = boardTimeout
	return b
}

// onBoard makes a call on a goroutine of its own, since librados cannot be interrupted.
func onBoard[T any](ctx context.Context, b *cephBoard, f func(*librbd.Pool) (T, error)) (value T, err error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, boardTimeout)
	defer cancel()
	done := make(chan result, 1)
	select {
	case b.slots <- struct{}{}:
		go func() {
			defer func() { <-b.slots }()
			b.inUse.RLock()
			defer b.inUse.RUnlock()
			var r result
			p, err := b.connection(ctx)
			r.err = err
			if err == nil {
				r.value, r.err = f(p)
			}
			done <- r
		}()
	case <-ctx.Done():
	}
	select {
	case r := <-done:
		value, err = r.value, r.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		return value, nil
	}
	if _, fromCeph := errors.AsType[syscall.Errno](err); fromCeph && !errors.Is(err, ErrUnavailable) && !errors.Is(err, syscall.ETIMEDOUT) {
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return value, describe(Spec{Ceph, b.ceph.place}, "use its list of disks", err)
}

func (b *cephBoard) connection(ctx context.Context) (_ *librbd.Pool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err = ctx.Err()
	if err == nil && b.pool == nil {
		b.pool, err = b.ceph.connect(true) // A late write does no harm, since it is conditional.
	}
	return b.pool, err
}

func (b *cephBoard) Disconnect() {
	go func() {
		b.inUse.Lock()
		defer b.inUse.Unlock()
		if b.pool != nil {
			b.pool.Close()
			b.pool = nil
		}
	}()
}

func (b *cephBoard) Get(ctx context.Context, key string) ([]byte, error) {
	return onBoard(ctx, b, func(p *librbd.Pool) ([]byte, error) { return p.Key(boardObject, key) })
}

func (b *cephBoard) Swap(ctx context.Context, key string, old, value []byte) (bool, error) {
	return onBoard(ctx, b, func(p *librbd.Pool) (bool, error) {
		return p.SwapKey(boardObject, key, old, value, boardStamp, rand.Text())
	})
}

func (b *cephBoard) Stamp(ctx context.Context) (string, error) {
	return onBoard(ctx, b, func(p *librbd.Pool) (string, error) { return p.Attribute(boardObject, boardStamp) })
}

func (b *cephBoard) All(ctx context.Context) (map[string][]byte, error) {
	return onBoard(ctx, b, func(p *librbd.Pool) (map[string][]byte, error) { return p.Keys(boardObject) })
}

func (b *cephBoard) Beat(ctx context.Context, target string) error {
	_, err := onBoard(ctx, b, func(p *librbd.Pool) (struct{}, error) {
		return struct{}{}, p.SetAttribute(boardObject, boardBeat+target, rand.Text())
	})
	return err
}

func (b *cephBoard) LastBeat(ctx context.Context, target string) (string, error) {
	return onBoard(ctx, b, func(p *librbd.Pool) (string, error) { return p.Attribute(boardObject, boardBeat+target) })
}

func (b *cephBoard) Users(ctx context.Context, id ID) ([]string, error) {
	return onBoard(ctx, b, func(p *librbd.Pool) ([]string, error) {
		users, err := peek(p, nameOf(id), "", librbd.Image.Watchers)
		return users, except(err, syscall.ENOENT)
	})
}
