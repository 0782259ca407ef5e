package manage

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

func TestStopWaitsForWorkThatGoesOnInAPool(t *testing.T) {
	growing, goOn := make(chan struct{}), make(chan struct{})
	b := newBareTarget(t, func(_ *bareTarget, step string) {
		if strings.HasPrefix(step, "grow /") {
			close(growing)
			<-goOn
		}
	})
	b.m.term.ctx, b.m.term.end = context.WithCancelCause(t.Context())
	var resize sync.WaitGroup
	resize.Go(func() { _, _ = b.m.ResizeDisk(t.Context(), api.Caller{}, "d", 2*minSize) })
	<-growing
	ended := b.m.Stop()
	resize.Wait()
	select {
	case <-ended:
		t.Error("it has stopped while the pool is being changed")
	case <-time.After(100 * time.Millisecond):
	}
	close(goOn)
	<-ended
}

// memoryBoard serves one goroutine.
type memoryBoard struct {
	pool.Board
	values  map[string][]byte
	swapped func(value []byte)
}

func (b memoryBoard) Get(_ context.Context, key string) ([]byte, error) { return b.values[key], nil }

func (b memoryBoard) Swap(_ context.Context, key string, old, value []byte) (bool, error) {
	same := bytes.Equal(b.values[key], old)
	if same {
		b.values[key] = value
		b.swapped(value)
	}
	return same, nil
}

// failingTarget fails one change.
type failingTarget struct {
	*bareTarget
	fail atomic.Bool
}

var errNoRecord = errors.New("the record cannot be saved")

func (f *failingTarget) BeginChange(ctx context.Context) error {
	if f.fail.Swap(false) {
		return errNoRecord
	}
	return f.bareTarget.BeginChange(ctx)
}

func TestCreateWhoseRecordFailsLeavesNoEntryInASharedPool(t *testing.T) {
	const place = "rbd:disks"
	b := newBareTarget(t, noStep)
	local := b.catalog.Files().Pools[0]
	directory, err := b.m.poolAt(local.Path)
	b.must(err)
	b.catalog, err = b.catalog.Under(&config.Config{Pools: []config.Pool{local, {Name: "ceph", Path: place}}})
	b.must(err)
	target, failed := &failingTarget{bareTarget: b}, false
	board := memoryBoard{values: map[string][]byte{}, swapped: func(value []byte) {
		if e, _ := decodeEntry("e", value); e != nil && e.Disk.Intent.Kind == catalog.Idle && !failed {
			failed = true
			target.fail.Store(true)
		}
	}}
	s := &share{
		place: place, pool: directory, board: board,
		turns: map[string]chan struct{}{}, held: map[string]bool{}, agreed: map[string]*entry{}, troubles: map[string]error{},
	}
	s.view.Store(&boardView{})
	b.m.target, b.m.pools[place], b.m.shares[place] = target, directory, s
	_, err = b.m.CreateDisk(t.Context(), api.Caller{}, api.CreateDisk{Name: "e", Pool: "ceph", Size: minSize})
	if !errors.Is(err, errNoRecord) || board.values["e"] != nil {
		t.Errorf("after %v the entry is %s", err, board.values["e"])
	}
}
