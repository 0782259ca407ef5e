package daemon_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
)

// hangingStore hangs in its writes, or else in Refresh, from when it is armed until healed is closed.
type hangingStore struct {
	backing.Wrapper
	inWrites bool
	armed    *atomic.Bool
	healed   <-chan struct{}
}

func (s *hangingStore) Submit(q *backing.Queue, r *backing.Request) bool {
	if !s.inWrites || r.Op != backing.OpWrite || !s.armed.Load() {
		return s.Store.Submit(q, r)
	}
	go func() {
		<-s.healed
		q.Complete(r)
	}()
	return false
}

func (s *hangingStore) Refresh() (backing.Info, error) {
	if s.armed.Load() && !s.inWrites {
		<-s.healed
	}
	return s.Store.Refresh()
}

func TestTwoHundredHungStoresHoldUpNothingElse(t *testing.T) {
	// storeWait is the daemon's. An operation that waits for a hung store takes at least that.
	const hung, written, reloads, storeWait = 200, 40, 4, 10 * time.Second
	var disks, luns strings.Builder
	for i := range hung {
		disks.WriteString(diskTable(fmt.Sprint("hung", i), small))
		if i < written {
			fmt.Fprintf(&luns, "%d = 'hung%[1]d',", i)
		}
	}
	healthy := diskTable("a", small) + diskTable("b", small)
	user := hostTable("user", "192.0.2.12", strings.TrimSuffix(luns.String(), ","))
	r := newRig(t, disks.String()+healthy+user+hostTable("h1", "192.0.2.11", "0 = 'a'"))
	var armed atomic.Bool
	healed := make(chan struct{})
	heal := sync.OnceFunc(func() { close(healed) })
	defer heal()
	r.options = func(opts *daemon.Options) {
		opts.Wrap = func(entry config.Disk, store backing.Store) backing.Store {
			var number int
			if _, err := fmt.Sscanf(entry.Name, "hung%d", &number); err != nil {
				return store
			}
			return &hangingStore{Wrapper: backing.Wrapper{Store: store}, inWrites: number < written, armed: &armed, healed: healed}
		}
	}
	r.start().await("the disks to open", func() bool { return r.problems() == "" })
	writer := r.login(12)
	for lun := range written {
		writer.attentions(lun)
	}
	armed.Store(true)
	for lun := range written {
		_, err := writer.Start(r.ctx, initiator.Write16(initiator.LUN(lun), 0, 1, 512), make([]byte, 512))
		r.must(err)
	}
	r.await("status to name the hung disks", func() bool {
		time.Sleep(time.Second)
		return strings.Count(r.problems(), "its store has not answered") == hung
	})
	r.equal("the healthy disks' problems", r.disk("a").Problem+r.disk("b").Problem, "")

	// Taking the hung disks from their host cannot be finished, and is waited for once.
	after := strings.ReplaceAll(disks.String(), small, "size = '2MiB'") + healthy + hostTable("h1", "192.0.2.11", "0 = 'a', 1 = 'b'")
	report, err := r.reload(after)
	r.must(err)
	r.mentions(strings.Join(report.Warnings, "\n"), "may yet take effect", "disk hung0: its store is not answering", "disk hung199: its store is not answering")
	for i := range reloads {
		began := time.Now()
		report, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: i%2 == 1})
		r.must(err)
		r.mentions(strings.Join(report.Warnings, "\n"), "hung199")
		if time.Since(began) >= storeWait {
			t.Fatalf("reload %d waited for stores that were known to hang", i)
		}
	}
	h := r.login(11)
	h.attentions(1)
	r.equal("a write", h.write(1, 7), "good")
	h.expectData(1, 7)

	heal()
	r.await("the reloads to reach the disks", func() bool { return r.disk("hung0").Size == 2<<20 && r.disk("hung199").Size == 2<<20 })
	r.await("the problems to clear", func() bool { return r.problems() == "" })
}

func TestRemovedDiskThatStillHangsIsAProblem(t *testing.T) {
	healthy := diskTable("a", small)
	r := newRig(t, healthy+diskTable("hung", small)+hostTable("h1", "192.0.2.11", "0 = 'a', 1 = 'hung'"))
	var armed atomic.Bool
	healed := make(chan struct{})
	heal := sync.OnceFunc(func() { close(healed) })
	defer heal()
	r.options = func(opts *daemon.Options) {
		opts.Wrap = func(_ config.Disk, store backing.Store) backing.Store {
			return &hangingStore{Wrapper: backing.Wrapper{Store: store}, inWrites: true, armed: &armed, healed: healed}
		}
	}
	h := r.start().login(11)
	h.attentions(1)
	armed.Store(true)
	_, err := h.Start(r.ctx, initiator.Write16(initiator.LUN(1), 0, 1, 512), make([]byte, 512))
	r.must(err)
	r.await("status to name the hung disk", func() bool { return strings.Contains(r.problems(), "has not answered") })
	_, err = r.reload(healthy + hostTable("h1", "192.0.2.11", "0 = 'a'"))
	r.must(err)
	r.mentions(r.problems(), "disk hung was removed, but its store has not closed")
	heal()
	r.await("the problem to clear", func() bool { return r.problems() == "" })
}
