// Package scsitest is a transport for tests of the scsi package. It uses only
// that package's exported API, and panics where the server breaks its contract.
//
// Lanes are stepped by hand unless Options.Threads is set. By hand, one goroutine
// makes every call, Start runs a command as far as it goes at once, and lanes
// move only in Step, Settle and the calls that wait. With threads, any goroutine
// may call anything but Step and Settle.
package scsitest

import (
	"cmp"
	"crypto/sha256"
	"sync"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi"
)

// patience is how long a wait lasts before it is taken for a deadlock.
const patience = time.Minute

// TB is the part of testing.TB that a Target uses.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Options configures a Target.
type Options struct {
	// Lanes is 1 by default.
	Lanes int
	// Threads runs each lane on a goroutine of its own.
	Threads bool
	// Pool is each lane's buffer memory, 64 MiB by default. Commands wait when it is used up.
	Pool   int
	NoRing bool
}

// Target is a server and its lanes. At the end of the test it closes every
// connection, awaits its commands, and then closes the stores given to RAM and Own.
type Target struct {
	Server *scsi.Server
	Lanes  []*Lane

	tb      TB
	threads bool

	mu     sync.Mutex
	stores []backing.Store
}

// New returns a target with no disks.
func New(tb TB, opts Options) *Target {
	tb.Helper()
	t := &Target{Server: scsi.NewServer(), tb: tb, threads: opts.Threads}
	opts.Pool = cmp.Or(opts.Pool, 64<<20)
	for range cmp.Or(opts.Lanes, 1) {
		t.Lanes = append(t.Lanes, newLane(t, opts))
	}
	tb.Cleanup(t.close)
	return t
}

func (t *Target) close() {
	for _, l := range t.Lanes {
		t.Await(l.hangUp(), "the commands of closed connections to end")
	}
	for _, l := range t.Lanes {
		l.close()
	}
	for _, store := range t.stores {
		_ = store.Close() // a test may have broken it on purpose
	}
}

// Own has the target close store once no command can use it.
func (t *Target) Own(store backing.Store) backing.Store {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stores = append(t.stores, store)
	return store
}

// RAM returns a new store that the target owns.
func (t *Target) RAM(size int64) backing.Store {
	t.tb.Helper()
	store, err := backing.NewRAM(size)
	if err != nil {
		t.tb.Fatalf("make a RAM store: %v", err)
	}
	return t.Own(store)
}

// Config returns the configuration of a disk with 512-byte blocks and an identity made from name.
func Config(name string, store backing.Store) scsi.DiskConfig {
	return scsi.DiskConfig{
		Identity:  scsi.Identity{Vendor: "SRPTD", Model: "TEST", Serial: name, NAA: NAA(name)},
		Store:     store,
		BlockSize: 512,
	}
}

// NAA returns the designator that Config gives the disk called name.
func NAA(name string) []byte {
	sum := sha256.Sum256([]byte(name))
	sum[0] = 0x60
	return sum[:16]
}

// Disk adds a disk.
func (t *Target) Disk(name string, cfg scsi.DiskConfig) *scsi.Disk {
	t.tb.Helper()
	disk, err := t.Server.NewDisk(name, cfg)
	if err != nil {
		t.tb.Fatalf("make disk %s: %v", name, err)
	}
	return disk
}

// Settle steps every lane until none has work. Stores that work in the background may still be busy.
func (t *Target) Settle() {
	for worked := true; worked; {
		worked = false
		for _, l := range t.Lanes {
			worked = l.Step() || worked
		}
	}
}

// Await keeps the lanes going until done is closed, and fails the test if it never is.
func (t *Target) Await(done <-chan struct{}, what string) {
	t.tb.Helper()
	if t.threads {
		select {
		case <-done:
		case <-time.After(patience):
			t.tb.Fatalf("gave up waiting for %s", what)
		}
		return
	}
	deadline := time.Now().Add(patience)
	for t.Settle(); !Closed(done); t.Settle() {
		if time.Now().After(deadline) {
			t.tb.Fatalf("gave up waiting for %s", what)
		}
		sleep(100*time.Millisecond, t.Lanes...)
	}
}

// Closed reports whether done has been closed.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
