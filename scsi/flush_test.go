package scsi_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// A lane ends with its last host, which may be before the flush or during it.
func TestCacheOffFlushNeedsNoLane(t *testing.T) {
	for _, lanes := range []int{0, 1} {
		ram, err := backing.NewRAM(1 << 20)
		if err != nil {
			t.Fatal(err)
		}
		server, store := scsi.NewServer(), faultstore.New(ram, 1)
		flushes := store.Hold(faultstore.Ops(backing.OpFlush))
		var lane *scsi.Lane
		if lanes > 0 {
			lane = server.NewLane(scsi.LaneOptions{Wake: func() {}, Clock: func() time.Duration { return 0 }})
		}
		done := turnCacheOff(t, server, store)
		if lane != nil {
			lane.Step()
			lane.Close()
		}
		if flushes.Hits() != 1 || len(done) != 0 {
			t.Errorf("%d lanes: %d flushes started, and %d reloads ended before them", lanes, flushes.Hits(), len(done))
		}
		store.ReleaseAll()
		if len(done) != 1 {
			t.Errorf("%d lanes: the reload never ends", lanes)
		}
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestCacheOffFlushOfAFile(t *testing.T) {
	store, err := backing.Open(filepath.Join(t.TempDir(), "disk"), backing.Options{CreateSize: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	<-turnCacheOff(t, scsi.NewServer(), store)
	if err := store.Close(); err != nil {
		t.Error(err)
	}
}

func turnCacheOff(t *testing.T, server *scsi.Server, store backing.Store) <-chan struct{} {
	t.Helper()
	config, done := scsitest.Config("d", store), make(chan struct{}, 1)
	config.Writeback = true
	disk, err := server.NewDisk("d", config)
	config.Writeback = false
	if err == nil {
		err = disk.Configure(config, func() { done <- struct{}{} })
	}
	if err != nil {
		t.Fatal(err)
	}
	return done
}
