package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
)

// fillState makes every save of these state files fail, as in a full directory, until free is called.
func (r *rig) fillState(files ...string) (free func()) {
	for _, file := range files {
		r.must(os.MkdirAll(r.path("state/"+file+".tmp/full"), 0o700))
	}
	return func() {
		for _, file := range files {
			r.must(os.RemoveAll(r.path("state/" + file + ".tmp")))
		}
	}
}

const recordA = "disks/name-a.disk"

func TestServedDiskOutlastsASickStateDirectory(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	free := r.fillState(recordA, "disks/name-b.disk")
	r.must(os.Truncate(r.path("a.img"), 2<<20))
	report, err := r.reload(strings.Replace(oneDisk, small, small+"\n"+writeback, 1) + diskTable("b", small))
	r.must(err)
	r.mentions(strings.Join(report.Warnings, "\n"), "disk a: its record is not up to date", "disk b: saving state")
	h.attentions(0)
	r.equal("a write", h.write(0, 1), "good")
	free()
	r.await("the problems to clear", func() bool { return r.problems() == "" })
	r.stop()
	r.must(os.Truncate(r.path("a.img"), 1<<20))
	r.equal("the state", string(r.start().disk("a").State), "shrunk")
}

func TestServedDiskKeepsItsIdentityWhenItsRecordIsLost(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h, serial := r.login(11), r.disk("a").Serial
	r.must(os.WriteFile(r.path("state/"+recordA), []byte("torn"), 0o600))
	report, err := r.reload(oneDisk)
	r.must(err)
	r.mentions(strings.Join(report.Warnings, "\n"), "damaged")
	h.expect(0, "good")
	r.must(os.Remove(r.path("state/" + recordA)))
	r.mustReload(oneDisk)
	r.restart()
	r.equal("the serial", r.disk("a").Serial, serial)
}

func TestUnsavedLUNsAreReportedAndSavedLater(t *testing.T) {
	r := newRig(t, mapped("0 = 'a'")).start()
	free := r.fillState("luns")
	r.login(11)
	r.await("a problem", func() bool { return strings.Contains(r.problems(), "which disks the hosts have seen") })
	free()
	r.await("the problem to clear", func() bool { return r.problems() == "" })
	r.restart()
	r.refuses(mapped("0 = 'b'"), "LUN 0")
}

func TestFailedFlushIsSavedAsSoonAsItCanBe(t *testing.T) {
	r, h := cachedWrite(t)
	free := r.fillState(recordA)
	r.equal("a flush", h.flush(), writeError)
	r.mentions(r.disk("a").Problem, "not on record")
	free()
	r.await("the record", func() bool {
		record, err := os.ReadFile(r.path("state/" + recordA))
		return err == nil && strings.Contains(string(record), `"flush_failed": true`)
	})
	r.failsWith(r.daemon.Stop(time.Minute), "flush failed")
	r.restart()
	r.login(11).expectFlushesToFailUntilReopen()
}

func TestEveryLastFlushThatFailsIsReported(t *testing.T) {
	t.Run("offline", func(t *testing.T) {
		r, _ := cachedWrite(t)
		r.failsWith(r.act(admin.TakeOffline, "a"), "was lost")
		r.equal("the state", string(r.disk("a").State), "offline")
	})
	t.Run("removed", func(t *testing.T) {
		r, _ := cachedWrite(t)
		report, err := r.reload("")
		r.must(err)
		r.mentions(strings.Join(report.Warnings, "\n"), "disk a", "flush failed")
	})
}

// sickStore is a store that fails or hangs when it is told to.
type sickStore struct {
	backing.Wrapper
	failure atomic.Pointer[error] // of writes
	gone    atomic.Bool
	hung    chan func() // if set, takes what would resume each write
	closed  atomic.Bool
}

func (s *sickStore) Submit(q *backing.Queue, r *backing.Request) bool {
	if err := s.failure.Load(); err != nil && r.Op == backing.OpWrite {
		r.Err = *err
		return true
	}
	if s.hung != nil && r.Op == backing.OpWrite {
		s.hung <- func() { q.Complete(r) }
		return false
	}
	return s.Store.Submit(q, r)
}

func (s *sickStore) Refresh() (backing.Info, error) {
	if s.gone.Load() {
		return s.Info(), backing.ErrMissing
	}
	return s.Store.Refresh()
}

func (s *sickStore) Close() error {
	defer s.closed.Store(true)
	return s.Store.Close()
}

// sicken starts the rig with these as the first stores of their disks.
func (r *rig) sicken(stores map[string]*sickStore) *rig {
	r.options = func(opts *daemon.Options) {
		opts.Wrap = func(entry config.Disk, store backing.Store) backing.Store {
			sick := stores[entry.Name]
			if sick == nil || sick.Store != nil {
				return store
			}
			sick.Wrapper = backing.Wrapper{Store: store, Verbatim: true}
			return sick
		}
	}
	return r.start()
}

func TestProblemClearsWhenItsCauseDoes(t *testing.T) {
	store := &sickStore{}
	r := newRig(t, oneDisk).sicken(map[string]*sickStore{"a": store})
	h := r.login(11)
	store.failure.Store(new(error(syscall.ENOSPC)))
	r.equal("a write", h.write(0, 1), "7/2707")
	r.mentions(r.problems(), "free some space")
	store.failure.Store(nil)
	r.equal("a write", h.write(0, 1), "good")
	r.equal("the problems", r.problems(), "")
	r.mentions(r.disk("a").LastError.Error, "no space")
}

func TestVanishedStoreIsClosedAndOpenedAgain(t *testing.T) {
	store := &sickStore{}
	r := newRig(t, oneDisk)
	r.shell("M=" + r.inMemory() + "; truncate -s 1M $M/x; ln -s $M/x a.img") // Like a zvol, it has no fingerprint.
	h := r.sicken(map[string]*sickStore{"a": store}).login(11)
	r.shell("mv a.img away")
	store.gone.Store(true)
	r.awaitState("a", admin.DiskMissing)
	h.expect(0, "2/0401")
	r.shell("mv away a.img")
	r.awaitState("a", admin.DiskOnline)
	h.expect(0, "6/2800 good")
	r.equal("the problems", r.problems(), "")
}

func TestStopClosesEveryDiskButTheHungOne(t *testing.T) {
	hung, healthy := &sickStore{hung: make(chan func(), 1)}, &sickStore{}
	r := newRig(t, twoDisks).sicken(map[string]*sickStore{"a": hung, "b": healthy})
	h := r.login(11)
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = h.Do(r.ctx, initiator.Write16(0, 0, 1, 512), make([]byte, 512)) // It ends with the channel.
	}()
	resume := <-hung.hung
	r.failsWith(r.daemon.Stop(8*time.Second), "does not answer: disk a;")
	r.equal("what is closed", fmt.Sprint(hung.closed.Load(), healthy.closed.Load()), "false true")
	<-written
	resume()
	r.await("the hung store to close", hung.closed.Load)
	r.daemon = nil
}

func TestStopDoesNotWaitForAReloadThatHangs(t *testing.T) {
	store, loading, resume := &sickStore{}, make(chan struct{}), make(chan struct{})
	r := newRig(t, oneDisk)
	r.options = func(opts *daemon.Options) {
		opts.Wrap = func(_ config.Disk, inner backing.Store) backing.Store { store.Store = inner; return store }
		opts.Load = func() (*config.Config, error) { close(loading); <-resume; return opts.Config, nil }
	}
	reloaded := make(chan error)
	d := r.start().daemon
	go func() {
		_, err := d.Reload(r.ctx, admin.ReloadRequest{})
		reloaded <- err
	}()
	<-loading
	r.stop()
	r.equal("the store is closed", fmt.Sprint(store.closed.Load()), "true")
	close(resume)
	r.failsWith(<-reloaded, "stopping")
}

func TestDiskWithoutItsRecordShowsItsWholeIdentityOrNone(t *testing.T) {
	const naa = "6001405aaaaaaaaaaaaaaaaaaaaaaaaa"
	r := newRig(t, diskTable("a", small+"\nserial = 'pinned'\nnaa = '"+naa+"'")+diskTable("b", small+"\nserial = 'half'")+diskTable("c", small)+
		hostTable("h1", "192.0.2.11", "0 = 'a', 1 = 'b', 2 = 'c'")).start()
	page := func(h host, lun int) string {
		request, data := initiator.Read16(initiator.LUN(lun), 0, 1, 255), make([]byte, 255)
		request.CDB = [16]byte{0x12, 1, 0x83, 0, 255}
		return fmt.Sprintf("%s %x", h.do(request, data), data)
	}
	before := page(r.login(11), 0)
	r.mentions(before, "good", naa)
	r.stop()
	r.shell("for f in state/disks/*.disk; do echo torn >$f; done")
	h := r.start().login(11)
	r.equal("the pinned disk's page", page(h, 0), before)
	r.mentions(page(h, 1), "2/04")
	r.mentions(page(h, 2), "2/04")

	dry, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: true})
	r.must(err)
	report, err := r.client.Reload(r.ctx, admin.ReloadRequest{})
	r.must(err)
	r.equal("the dry run's report", fmt.Sprint(dry), fmt.Sprint(report))
}
