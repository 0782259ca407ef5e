//go:build guest || rbd

package pools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/testing/storeio"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	// patience is for an emulated guest on a loaded machine.
	patience = 10 * time.Minute
)

// subject is a pool, and the ways in which its administrator sees and changes it.
type subject struct {
	pool.Pool
	place string
	opts  pool.Options
	// listsChanges is set if the pool has a list of what changed between snapshots.
	listsChanges bool
	open         func(path string) (backing.Store, error)
	// contents lists everything in the pool, hidden or not, by the pool's own tools.
	contents func(t *testing.T) string
	// plant makes a volume with a name, as someone else would.
	plant func(t *testing.T, name string) (remove func())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %q", err, want)
	}
}

func twice(t *testing.T, f func() error) {
	t.Helper()
	must(t, f())
	must(t, f())
}

var ids atomic.Int32

func newID() pool.ID { return pool.ID(fmt.Sprintf("id%03d", ids.Add(1))) }

func ref(volume, snapshot pool.ID) pool.Ref { return pool.Ref{Volume: volume, Snapshot: snapshot} }

// direct returns the pool as a new process would see it.
func (s *subject) direct(t *testing.T, step func(string)) pool.Pool {
	t.Helper()
	spec, err := pool.ParseSpec(s.place)
	must(t, err)
	opts := s.opts
	opts.Timeout, opts.Step = patience, step
	p, err := pool.New(spec, opts)
	must(t, err)
	return p
}

// connect reaches the pool as the daemon would, which for some kinds is through the helper.
func (s *subject) connect(t *testing.T) *subject {
	t.Helper()
	s.Pool = s.direct(t, nil)
	if s.open == nil {
		s.open = func(path string) (backing.Store, error) { return backing.Open(path, backing.Options{}) }
	}
	spec, err := pool.ParseSpec(s.place)
	must(t, err)
	if spec.Kind().NeedsHelper() {
		socket := filepath.Join(t.TempDir(), "helper")
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
		must(t, err)
		helper := pool.Helper{Configured: func() ([]pool.Spec, error) { return []pool.Spec{spec}, nil }, Options: pool.Options{Timeout: patience}}
		ended := make(chan error)
		go func() { ended <- helper.Serve(t.Context(), listener) }()
		t.Cleanup(func() { must(t, errors.Join(<-ended, listener.Close())) })
		s.Pool = pool.Dial(socket, spec, patience)
	}
	return s
}

// disk is a volume that is being served.
type disk struct {
	backing.Store
	driver *storeio.Driver
}

func (s *subject) serve(t *testing.T, id pool.ID, use func(disk)) {
	t.Helper()
	path, err := s.Path(t.Context(), id)
	must(t, err)
	store, err := s.open(path)
	must(t, err)
	d := disk{store, storeio.NewDriver(1, true)}
	defer func() {
		d.driver.Close()
		must(t, store.Close())
	}()
	use(d)
	must(t, d.flush())
}

func (d disk) flush() error { return d.driver.Do(d.Store, &backing.Request{Op: backing.OpFlush}) }

func (d disk) WriteAt(p []byte, offset int64) (int, error) {
	return len(p), d.driver.Do(d.Store, &backing.Request{Op: backing.OpWrite, Offset: offset, Data: p})
}

func (d disk) Zero(offset, length int64) error {
	_, err := d.WriteAt(make([]byte, length), offset)
	return err
}

// scribble writes new bytes to the disk, and to a model of it.
func (d disk) scribble(t *testing.T, model []byte, offset, length int64) {
	t.Helper()
	storeio.Fill(model[offset:][:length], uint64(ids.Add(1)))
	_, err := d.WriteAt(model[offset:][:length], offset)
	must(t, err)
}

func (d disk) read(t *testing.T) []byte {
	t.Helper()
	info, err := d.Refresh()
	must(t, err)
	data := make([]byte, info.Size)
	for offset := int64(0); offset < info.Size; offset += mib {
		must(t, d.driver.Do(d.Store, &backing.Request{Op: backing.OpRead, Offset: offset, Data: data[offset:][:mib]}))
	}
	return data
}

func same(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		t.Fatalf("%s has %d bytes, want %d; they differ from byte %d", what, len(got), len(want), at)
	}
}

func (s *subject) holds(t *testing.T, id pool.ID, want []byte) {
	t.Helper()
	s.serve(t, id, func(d disk) { same(t, "the volume "+string(id), d.read(t), want) })
}

func (s *subject) snapshotHolds(t *testing.T, r pool.Ref, want []byte) {
	t.Helper()
	reader, err := s.Open(t.Context(), r)
	must(t, err)
	got := make([]byte, reader.Size())
	_, err = io.ReadFull(io.NewSectionReader(reader, 0, reader.Size()), got)
	must(t, errors.Join(err, reader.Close()))
	same(t, "the snapshot "+r.String(), got, want)
}

// written makes a volume of 4 MiB with some data.
func (s *subject) written(t *testing.T) (pool.ID, []byte) {
	t.Helper()
	id, model := newID(), make([]byte, 4*mib)
	must(t, s.Create(t.Context(), id, 4*mib))
	s.serve(t, id, func(d disk) { d.scribble(t, model, 4*kib, 200*kib) })
	return id, model
}

func (s *subject) lists(t *testing.T, want ...pool.Volume) {
	t.Helper()
	got, err := s.List(t.Context())
	must(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("the pool lists\n%+v, want\n%+v", got, want)
	}
}

// empty deletes all that the pool lists, and checks that its own tools then find nothing.
func (s *subject) empty(t *testing.T) {
	t.Helper()
	volumes, err := s.List(t.Context())
	must(t, err)
	for _, v := range volumes {
		for _, snapshot := range v.Snapshots {
			must(t, s.DeleteSnapshot(t.Context(), ref(v.ID, snapshot.ID)))
		}
		must(t, s.Delete(t.Context(), v.ID))
	}
	if left := s.contents(t); left != "" {
		t.Fatalf("the pool still has:\n%s", left)
	}
}

// givesUpSnapshot checks that a snapshot on a hung pool ends at its deadline, and is gone once the pool is back.
func (s *subject) givesUpSnapshot(t *testing.T, hang func() (resume func())) {
	id, _ := s.written(t)
	resume := hang()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	err := s.Snapshot(ctx, newID(), id)
	resume()
	wantError(t, err, pool.ErrTimeout)
	must(t, s.Delete(t.Context(), id)) // It would refuse a volume with a snapshot.
	s.empty(t)
}

// refusesWhenFull checks that a pool adds nothing once fill has run, and still serves and deletes.
func (s *subject) refusesWhenFull(t *testing.T, fill func() (free func())) {
	ctx, snapshot := t.Context(), newID()
	id, model := s.written(t)
	must(t, s.Snapshot(ctx, snapshot, id))
	defer fill()()
	before := s.contents(t)
	wantError(t, s.Create(ctx, newID(), 4*mib), pool.ErrFull)
	wantError(t, s.Clone(ctx, newID(), ref(id, snapshot)), pool.ErrFull)
	wantError(t, s.Snapshot(ctx, newID(), id), pool.ErrFull)
	if after := s.contents(t); after != before {
		t.Errorf("the pool had\n%s\nand has\n%s", before, after)
	}
	s.holds(t, id, model)
	must(t, s.DeleteSnapshot(ctx, ref(id, snapshot)))
	must(t, s.Delete(ctx, id))
}
