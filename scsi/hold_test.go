package scsi_test

import (
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func TestAHoldStopsOneDisksChangesAndNothingElse(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	inStore, held := r.stuck(r.a[0], writeOf(0, 1))
	slow := writeOf(1, 2)
	slow.HoldData = true
	fetching := r.b[1].Start(slow)
	r.Settle()

	drained := make(signal)
	release := r.disks[0].HoldWrites(func() { close(drained) })
	r.wantWaiting("a write is in the store", drained)
	held.Release()
	r.Await(drained, "the hold, which must not wait for a host's data")
	r.wantStatus(scsi.StatusGood, inStore)

	fetching.Deliver()
	changes := []*scsitest.Command{
		fetching, r.a[1].Start(writeOf(2, 3)), r.b[0].Start(scsitest.Unmap(scsitest.Range{LBA: 0, Blocks: 8})),
		r.a[0].Start(scsitest.WriteSame(16, 8, sector.Fill(4, 1), false)),
		r.b[0].Start(sector.CompareAndWrite(32, sector.Fill(0, 1), sector.Fill(5, 1))),
	}
	r.wantStatus(scsi.StatusGood, r.a[0].Start(sector.Read(0, 64)), r.b[1].Start(scsitest.SynchronizeCache()), r.a[1].Start(writeOf(0, 6).On(1)))
	for _, change := range changes {
		r.wantWaiting("the disk is held", change)
	}
	release()
	r.wantStatus(scsi.StatusGood, changes...)
}

func TestAHoldStopsCopiesIntoItsDiskButNotOutOfIt(t *testing.T) {
	for _, volume := range []backing.VolumeID{1, 2} { // offloaded, and through a buffer
		r, _, c, _ := volumeRig(t, volume)
		drained := make(signal)
		release := r.disk.HoldWrites(func() { close(drained) })
		r.Await(drained, "the hold")
		into := c.Start(copyBetween("e", "d", 8).On(1))
		r.wantPending(into)
		r.wantBlocks(r.a, 0, sector.Fill(0, 8))
		release()
		r.wantEnd(into, statusGood)
		r.wantBlocks(r.a, 0, counted(8))

		release = r.disk.HoldWrites(func() {})
		c.Must(copyBetween("d", "e", 8))
		release()
	}
}
