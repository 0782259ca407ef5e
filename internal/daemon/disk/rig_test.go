package disk_test

import (
	"bytes"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/disk/local"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/scsi"
)

const (
	diskSize   = 4 << 20
	diskBlocks = diskSize / 512
	sector     = scsitest.Sector
)

// rig is one disk on real files, with a host, and a model of what the disk must hold.
type rig struct {
	*scsitest.Target
	t      *testing.T
	folder string
	env    disk.Env
	entry  config.Disk
	disk   *disk.Disk
	host   *scsitest.Host
	conn   *scsitest.Conn
	model  []byte

	mu sync.Mutex
	// wrap, if set, is given each store that is opened, with the last part of its path.
	wrap   func(name string, store backing.Store) backing.Store
	images map[string]*image
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, folder: t.TempDir(), model: make([]byte, diskSize), images: map[string]*image{}}
	r.Target = scsitest.New(t, scsitest.Options{Lanes: 2, Threads: true})
	var err error
	r.entry, err = config.NewDisk("d", r.path("a"))
	r.must(err)
	r.entry.Size, r.entry.Cache, r.entry.Pos = diskSize, config.WriteBack, config.Position{File: "srptd.toml", Line: 7}
	log := logrus.New()
	log.Out = io.Discard
	r.env = disk.Env{Server: r.Server, Log: log, Relabeled: func(*disk.Disk) {}, NewProvider: r.newProvider, Wrap: r.wrapStore}
	r.start(r.path("state"))
	t.Cleanup(r.stop)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.folder, name) }

func (r *rig) start(stateDir string) {
	r.t.Helper()
	var err error
	r.env.Dir, err = state.Open(stateDir)
	r.must(err)
	known, _, err := r.env.Dir.Lookup(state.NameKey("d"))
	r.must(err)
	r.disk, err = disk.New(&r.env, r.entry, state.NameKey("d"), known)
	r.must(err)
	r.must(r.disk.Reconcile())
	r.host = r.Host(hex.EncodeToString([]byte{byte(rand.Uint32()), byte(rand.Uint32())}), r.disk.Unit())
	r.conn = r.host.Connect(0, 1)
}

func (r *rig) stop() {
	_ = r.disk.Retire() // Some tests leave it broken.
	r.must(r.env.Dir.Close())
}

func (r *rig) wrapStore(entry config.Disk, store backing.Store) backing.Store {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wrap == nil {
		return store
	}
	return r.wrap(filepath.Base(entry.Path), store)
}

// setWrap has the next store of that name wrapped.
func (r *rig) setWrap(name string, wrap func(backing.Store) backing.Store) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wrap = func(opened string, store backing.Store) backing.Store {
		if opened != name {
			return store
		}
		r.wrap = nil
		return wrap(store)
	}
}

// faulty gives the next store of that name to prepare, and then sends it.
func (r *rig) faulty(name string, prepare func(*faultstore.Store)) <-chan *faultstore.Store {
	opened := make(chan *faultstore.Store, 1)
	r.setWrap(name, func(inner backing.Store) backing.Store {
		store := faultstore.New(inner, 1)
		prepare(store)
		opened <- store
		return store
	})
	return opened
}

func (r *rig) write(c *scsitest.Conn, lba, blocks int, seed uint64) {
	data := storeio.Pattern(seed, blocks*512)
	c.Must(sector.Write(uint64(lba), data))
	copy(r.model[lba*512:], data)
}

// check compares the disk with the model. A unit attention fails it.
func (r *rig) check() {
	r.t.Helper()
	const blocks = 2048
	for lba := 0; lba < diskBlocks; lba += blocks {
		if !bytes.Equal(r.conn.Must(sector.Read(uint64(lba), blocks)), r.model[lba*512:][:blocks*512]) {
			r.t.Fatalf("the MiB from block %d is not what was written", lba)
		}
	}
}

func (r *rig) startMove(request disk.MoveRequest) *disk.Move {
	r.t.Helper()
	m, err := r.disk.StartMove(request)
	r.must(err)
	return m
}

// move returns the outcome, once the other store is closed.
func (r *rig) move(request disk.MoveRequest) error {
	m, err := r.disk.StartMove(request)
	if err != nil {
		return err
	}
	r.Await(m.Closed(), "the move")
	return m.Err()
}

func (r *rig) failsWith(err error, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			r.t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func (r *rig) wantPath(name string) {
	r.t.Helper()
	if got := r.disk.Status().Path; got != r.path(name) {
		r.t.Fatalf("the disk is served from %s, want %s", got, name)
	}
}

// header returns the start of the disk's record.
func (r *rig) header() string {
	data, err := os.ReadFile(r.path("state/disks/name-d.disk"))
	r.must(err)
	return string(data[:len("srptd disk 1")])
}

// slowStore performs requests late, and so in any order.
type slowStore struct {
	backing.Wrapper
	delay func() time.Duration
	lacks backing.Features
}

func (s *slowStore) Info() backing.Info {
	info := s.Store.Info()
	info.Features &^= s.lacks
	return info
}

func (s *slowStore) Submit(q *backing.Queue, r *backing.Request) bool {
	r.Err = backing.Check(s, r)
	if r.Err != nil {
		return true
	}
	time.AfterFunc(s.delay(), func() {
		driver := storeio.NewDriver(1, true)
		defer driver.Close()
		inner := &backing.Request{Op: r.Op, Offset: r.Offset, Length: r.Length, Data: r.Data}
		if r.Op == backing.OpDiscard && s.lacks.Has(backing.DiscardZeroes) {
			inner.Op, inner.Data = backing.OpWrite, sector.Fill(0xdd, int(r.Length/512))
		}
		if r.Op != backing.OpFlush {
			r.Err = driver.Do(s.Store, inner)
		}
		r.Length, r.Mapped = inner.Length, inner.Mapped
		q.Complete(r)
	})
	return false
}

func slow(most time.Duration, lacks backing.Features) func(backing.Store) backing.Store {
	return func(inner backing.Store) backing.Store {
		return &slowStore{backing.Wrapper{Store: inner, Verbatim: true}, func() time.Duration { return rand.N(most) }, lacks | backing.CanCopy}
	}
}

// image stands for a Ceph image: a file, with an identity and reservations of its own.
type image struct {
	backing.Wrapper
	identity scsi.DiskConfig
	keeper   scsi.ReservationStore
	company  func() error
	// elsewhere is the path in its mark, or empty.
	elsewhere atomic.Value
}

func (i *image) MarkElsewhere(path string) error {
	i.elsewhere.Store(path)
	return nil
}

func (i *image) Unmark(path string) error {
	i.elsewhere.CompareAndSwap(path, "")
	return nil
}

func (i *image) Reservations() (scsi.ReservationStore, time.Duration) { return i.keeper, time.Minute }
func (i *image) CheckIdentity(scsi.DiskConfig) error                  { return nil }
func (i *image) CheckAlone() error                                    { return i.company() }

func (i *image) Identity() (state.Identity, error) {
	return state.Identity{Serial: i.identity.Identity.Serial, NAA: i.identity.Identity.NAA, BlockSize: i.identity.BlockSize}, nil
}

type imageProvider struct {
	*local.Path
	rig *rig
}

func (r *rig) newProvider(entry config.Disk) disk.Provider {
	switch entry.Kind {
	case config.StoreRBD:
		return imageProvider{&local.Path{}, r}
	case config.StoreRAM:
		return &local.Memory{}
	default:
		return &local.Path{}
	}
}

func (imageProvider) Traits() disk.Traits { return disk.Traits{Shared: true} }

func (p imageProvider) asFile(r disk.Request) disk.Request {
	r.Entry.Path = p.rig.path(r.Entry.RBD.Image)
	return r
}

func (p imageProvider) Examine(r disk.Request) (state.Store, error) {
	return p.Path.Examine(p.asFile(r))
}

func (p imageProvider) Open(r disk.Request) (backing.Store, state.Store, error) {
	store, origin, err := p.Path.Open(p.asFile(r))
	if err != nil {
		return nil, origin, err
	}
	i := p.rig.image(r.Entry.RBD.Image)
	i.Wrapper, i.identity = backing.Wrapper{Store: store, Verbatim: true}, r.Unit
	return i, origin, i.MarkElsewhere(r.MovingFrom)
}

func (r *rig) image(name string) *image {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.images[name] == nil {
		keeper, _ := scsi.NewLocalReservations(func() ([]byte, error) { return nil, nil }, func([]byte) error { return nil })
		r.images[name] = &image{keeper: keeper, company: func() error { return nil }}
	}
	return r.images[name]
}
