package manage

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// bareTarget has a real catalog and a directory pool, with the disk d in it, and serves nothing.
type bareTarget struct {
	Target
	*testing.T
	m       *Manager
	catalog *catalog.Catalog
	state   string
	// demoted takes the catalog away. With demoteAtChange, that happens to a change that waits.
	demoted, demoteAtChange atomic.Bool
	drained                 chan struct{}
	changing                sync.Mutex
}

func (b *bareTarget) Catalog() (*catalog.Catalog, error) {
	if b.demoted.Load() {
		return nil, errStopped
	}
	return b.catalog, nil
}

func (b *bareTarget) BeginChange(context.Context) error {
	if b.demoteAtChange.Load() {
		b.demoted.Store(true)
	}
	b.changing.Lock()
	return nil
}

func (b *bareTarget) EndChange()                                   { b.changing.Unlock() }
func (b *bareTarget) Disk(string) *disk.Disk                       { return nil }
func (b *bareTarget) SyncDisk(string) (gone *disk.Disk, err error) { return gone, nil }
func (b *bareTarget) SyncHost(string) <-chan struct{}              { return b.drained }

func (b *bareTarget) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// newBareTarget starts no tending, so only the test's commands take the disk.
func newBareTarget(t *testing.T, step func(b *bareTarget, description string)) *bareTarget {
	t.Helper()
	b, place := &bareTarget{T: t, state: t.TempDir(), drained: make(chan struct{})}, t.TempDir()
	dir, err := state.Open(b.state)
	b.must(err)
	t.Cleanup(func() { _ = dir.Close() })
	b.catalog, err = catalog.Load(dir, &config.Config{Pools: []config.Pool{{Name: "p", Path: place}}})
	b.must(err)
	log, _ := test.NewNullLogger()
	atStep := func(description string) { step(b, description) }
	b.m = New(Options{Target: b, Log: log, Step: atStep, OpenPool: func(spec pool.Spec) (pool.Pool, error) {
		return pool.New(spec, pool.Options{Step: atStep})
	}})
	b.m.term = &term{ctx: t.Context()}
	p, err := b.m.poolAt(place)
	b.must(err)
	d := catalog.Disk{Name: "d", Volume: catalog.Volume{Pool: "p", Place: place, ID: "dx1"}, Size: minSize, Cache: config.WriteThrough}
	b.must(p.Create(t.Context(), d.Volume.ID, d.Size))
	d.Path, err = p.Path(t.Context(), d.Volume.ID)
	b.must(err)
	b.must(b.catalog.PutDisk(d))
	return b
}

func noStep(*bareTarget, string) {}

func TestDeleteCutShortByADemotionFails(t *testing.T) {
	b := newBareTarget(t, func(b *bareTarget, step string) { b.demoted.Store(step == "record disk d deleting") })
	if outcome, err := b.m.DeleteDisk(t.Context(), api.Caller{}, "d", false); !hasCode(err, api.Unavailable) {
		t.Errorf("got %+v, %v", outcome, err)
	}
}

func TestForgetCutShortByADemotionFails(t *testing.T) {
	b := newBareTarget(t, noStep)
	b.demoteAtChange.Store(true)
	if outcome, err := b.m.ForgetDisk(t.Context(), api.Caller{}, "d"); !hasCode(err, api.Unavailable) {
		t.Errorf("got %+v, %v", outcome, err)
	}
}

func TestRepeatedUnmapWarnsWhileCommandsAreInTheStore(t *testing.T) {
	b := newBareTarget(t, noStep)
	b.must(b.catalog.PutSlot(catalog.Slot{Host: "h", Disk: "d"}))
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	warns := func(ctx context.Context) bool {
		outcome, err := b.m.Unmap(ctx, api.Caller{}, "d", "h")
		b.must(err)
		return strings.Contains(strings.Join(outcome.Warnings, ""), "may yet take effect")
	}
	if first, second := warns(impatient), warns(impatient); !first || !second {
		t.Errorf("the unmap warns: %t, and its repeat: %t", first, second)
	}
	close(b.drained)
	if warns(t.Context()) {
		t.Error("it warns although the commands have ended")
	}
}

func TestResizeIsNotSettledWhileThePoolStillGrowsTheVolume(t *testing.T) {
	growing, goOn := make(chan struct{}), make(chan struct{})
	b := newBareTarget(t, func(_ *bareTarget, step string) {
		if strings.HasPrefix(step, "grow /") {
			close(growing)
			<-goOn
		}
	})
	d, _ := b.catalog.Disk("d")
	d.Intent = catalog.Intent{Kind: catalog.Resizing, Size: 2 * minSize}
	b.must(b.catalog.PutDisk(d))
	p, err := b.m.poolAt(d.Volume.Place)
	b.must(err)
	var grow sync.WaitGroup
	grow.Go(func() { _ = p.Grow(t.Context(), d.Volume.ID, d.Intent.Size) })
	<-growing
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_ = b.m.settle(brief, "d")
	close(goOn)
	grow.Wait()
	b.must(b.m.settle(t.Context(), "d"))
	if d, _ := b.catalog.Disk("d"); d.Size != 2*minSize {
		t.Errorf("the record has %d bytes", d.Size)
	}
}

// A directory that cannot be read takes a rename, and then cannot be synced.
func TestChangeThatFailsAfterItsRenameIsNotFoundAtTheNextStart(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can read any directory")
	}
	b := newBareTarget(t, noStep)
	folder := filepath.Join(b.state, "catalog")
	b.must(os.Chmod(folder, 0o300))
	_, deleteErr := b.m.DeleteDisk(t.Context(), api.Caller{}, "d", false)
	mapErr := b.catalog.PutSlot(catalog.Slot{Host: "h", Disk: "d"})
	b.must(os.Chmod(folder, 0o700))
	next, err := catalog.Load(b.catalog.Dir(), b.catalog.Files())
	b.must(err)
	if d, found := next.Disk("d"); deleteErr == nil || mapErr == nil || !found || d.Intent.Kind != catalog.Idle || len(next.LinksOfDisk("d")) > 0 {
		t.Errorf("after %v and %v, it finds %+v and %v", deleteErr, mapErr, d, next.LinksOfDisk("d"))
	}
}
