//go:build rbd

package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"github.com/srptd/srptd/internal/daemon/pool/internal/librbd"
	"github.com/srptd/srptd/internal/daemon/stream"
)

func (c *ceph) changes(_ context.Context, v *entry, s Snapshot, since ID) ([]stream.Extent, error) {
	from := ""
	if since != "" {
		if v.Origin != (Ref{}) {
			return nil, fmt.Errorf("%w: Ceph's list goes by a clone's own objects, and not by what shows through from its parent", ErrNoChangeList)
		}
		from = nameOf(since)
	}
	p, err := c.connect(true)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	extents, err := peek(p, nameOf(v.ID), nameOf(s.ID), func(image librbd.Image) ([]stream.Extent, error) { return image.Changes(from, s.Size) })
	if since != "" && errors.Is(err, syscall.EINVAL) {
		return nil, fmt.Errorf("%w: Ceph lists changes only from an earlier snapshot", ErrNoChangeList)
	}
	return extents, err
}

// cephReader holds no watch, so a killed backup does not hold up the next snapshot.
type cephReader struct {
	pool  *librbd.Pool
	ref   Ref
	size  int64
	mu    sync.RWMutex // keeps Close from freeing the image under a read
	image *librbd.Image
}

func (c *ceph) open(_ context.Context, s Ref) (Reader, error) {
	p, err := c.connect(true)
	if err != nil {
		return nil, err
	}
	image, err := p.Peek(nameOf(s.Volume), nameOf(s.Snapshot))
	if err != nil {
		p.Close()
		return nil, err
	}
	r := &cephReader{pool: p, ref: s, image: &image}
	r.size, err = image.Size()
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *cephReader) Size() int64 { return r.size }

func (r *cephReader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	switch {
	case r.image == nil:
		return 0, fs.ErrClosed
	case offset >= r.size:
		return 0, io.EOF
	case len(p) == 0:
		return 0, nil
	}
	n, err := r.image.Read(p, offset)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// Close looks for the snapshot again, since one that was deleted meanwhile reads as zeros.
func (r *cephReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.image == nil {
		return fs.ErrClosed
	}
	defer r.pool.Close()
	closeErr := r.image.Close()
	r.image = nil
	_, err := peek(r.pool, nameOf(r.ref.Volume), nameOf(r.ref.Snapshot), librbd.Image.Size)
	if errors.Is(err, syscall.ENOENT) {
		err = fmt.Errorf("%w: the snapshot %s was deleted while it was read", ErrNotFound, r.ref)
	}
	return cmp.Or(err, closeErr)
}
