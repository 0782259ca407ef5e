package scsi_test

import (
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// volumeStore says which file system it is on, and lets copies pass by it.
type volumeStore struct {
	backing.Wrapper
	id backing.VolumeID
}

func (v volumeStore) Info() backing.Info {
	info := v.Wrapper.Info()
	info.Volume = v.id
	return info
}

func onVolume(id backing.VolumeID) func(*scsi.DiskConfig) {
	return func(c *scsi.DiskConfig) { c.Store = volumeStore{backing.Wrapper{Store: c.Store, Verbatim: true}, id} }
}

// volumeRig has disk "d" on volume 1, and a source "e" that host "c" sees beside it and host "o" alone.
func volumeRig(t *testing.T, id backing.VolumeID) (r *rig, source *faultstore.Store, both, owner *scsitest.Conn) {
	r = newRig(t, onVolume(1))
	source = faultstore.New(r.RAM(rigBlocks*512), 2)
	t.Cleanup(source.Heal)
	config := scsitest.Config("e", source)
	onVolume(id)(&config)
	e := r.Disk("e", config)
	nexus := scsi.NexusID{Initiator: string(scsitest.TransportID("c")), Port: 1}
	both, owner = r.HostWithID(nexus, "c", scsi.LUNMap{0: {Disk: r.disk}, 1: {Disk: e}}).Connect(0, 2), r.Host("o", e).Connect(1, 1)
	owner.Must(sector.Write(0, counted(8)))
	return r, source, both, owner
}

func TestCopyIsOffloadedOnlyWithinAVolume(t *testing.T) {
	for id, want := range map[backing.VolumeID]bool{0: false, 1: true, 2: false} {
		r, _, c, _ := volumeRig(t, id)
		offloaded := false
		r.store.Observe(func(request *backing.Request) { offloaded = request.Op == backing.OpCopy })
		c.Must(copyBetween("e", "d", 8))
		r.wantBlocks(r.a, 0, counted(8))
		if offloaded != want {
			t.Errorf("from volume %d to 1: offloaded is %v", id, offloaded)
		}
	}
}

func TestReservationOfItsSourceWaitsForAnOffloadedCopy(t *testing.T) {
	r, _, c, owner := volumeRig(t, 1)
	owner.Must(register(1))
	hold := r.store.Hold(faultstore.Changes)
	copying := c.Start(copyBetween("e", "d", 30000))
	r.wantPending(copying)
	reserving := owner.Start(reserveAs(scsitest.ExclusiveAccess, 1))
	r.wantPending(reserving)
	hold.Remove()
	r.store.ReleaseAll()
	r.wantEnd(reserving, statusGood)
	r.wantEnd(copying, statusConflict)
	if r.changes != 1 {
		t.Errorf("%d pieces landed, want 1", r.changes)
	}
}

func TestOffloadedCopyWaitsAtItsSourcesBarrier(t *testing.T) {
	r, source, c, owner := volumeRig(t, 1)
	hold := source.Hold(faultstore.Changes)
	merging := owner.Start(sector.ORWrite(0, sector.Fill(0xff, 8)))
	r.wantPending(merging)
	copying := c.Start(copyBetween("e", "d", 8))
	r.wantPending(copying)
	hold.Remove()
	source.ReleaseAll()
	r.wantEnd(merging, statusGood)
	r.wantEnd(copying, statusGood)
	r.wantBlocks(r.a, 0, sector.Fill(0xff, 8))
}
