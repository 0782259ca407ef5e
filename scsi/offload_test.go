package scsi_test

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func TestComparisonsSpanTheScratchSpace(t *testing.T) {
	r := newRig(t, withWriteback)
	data := counted(4096)
	r.a.Must(carrying("2e 02 00000000 00 1000 00", data))
	if n := r.store.Unflushed(); n != 0 {
		t.Errorf("WRITE AND VERIFY left %d blocks in the cache", n)
	}
	r.a.Must(sector.Verify(0, data))
	r.want(r.a, patched(sector.Verify(0, data), len(data)-9, "aa"), fmt.Sprint("0e1d00 at ", len(data)-9))
	r.a.Must(sector.ORWrite(0, sector.Fill(0x80, 4096)))
	for i := range data {
		data[i] |= 0x80
	}
	r.wantBlocks(r.b, 0, data)

	r.a.Must(scsitest.WriteSame(0, 4095, counted(1), false))
	r.want(r.a, carrying("2f 06 00000000 00 0fff 00", counted(1)), statusGood)
	r.want(r.a, carrying("2f 06 00000000 00 1000 00", counted(1)), "0e1d00 at 0")
}

func TestWriteAndVerifyNoticesALostWrite(t *testing.T) {
	r := newRig(t, func(c *scsi.DiskConfig) { c.Store = backing.NewNull(1 << 20) })
	r.want(r.a, carrying("2e 02 00000000 00 0001 00", counted(1)), "0e1d00 at 7")
}

func TestWriteSameFallsBackToWriting(t *testing.T) {
	for _, declined := range [][]backing.Op{nil, {backing.OpDiscard}, {backing.OpDiscard, backing.OpZero}} {
		r := newRig(t)
		r.a.Must(scsitest.WriteSame(0, 5002, counted(1), true))
		r.wantBlocks(r.a, 0, slices.Repeat(counted(1), 5002))
		r.store.Fail(faultstore.Ops(declined...), errors.ErrUnsupported)
		r.a.Must(ask("93 09 0000000000000001 00001388 0000")) // NDOB
		r.wantBlocks(r.a, 0, slices.Concat(counted(1), sector.Fill(0, 5000), counted(1)))
	}
}

func TestLBAStatusFollowsWritesAndUnmaps(t *testing.T) {
	r := newRig(t)
	r.a.Must(scsitest.WriteSame(0, 0x3000, counted(1), false))
	r.a.Must(scsitest.Unmap(scsitest.Range{LBA: 0x1000, Blocks: 0x1000}))
	r.wantData(r.a, scsitest.GetLBAStatus(3, 9), "00000044 00000000"+
		"0000000000000003 00000ffd 00000000  0000000000001000 00001000 01000000"+
		"0000000000002000 00001000 00000000  0000000000003000 0001d000 01000000")
}

func TestCopyOverlapsInBothDirections(t *testing.T) {
	const blocks = 4096
	for _, to := range []uint64{97, 100, 103, 100 + blocks} {
		r := newRig(t)
		r.a.Must(sector.Write(100, counted(blocks)))
		r.a.Must(copyWithin(scsitest.Segment{From: 100, To: to, Blocks: blocks}))
		r.wantBlocks(r.a, to, counted(blocks))
	}
}

func TestCopyIsOffloadedUntilTheStoreDeclines(t *testing.T) {
	r := newRig(t, withFeatures(backing.CanCopy))
	declined := r.store.Fail(faultstore.Ops(backing.OpCopy), errors.ErrUnsupported)
	r.a.Must(sector.Write(0, counted(4096)))
	r.a.Must(copyWithin(scsitest.Segment{From: 0, To: 9000, Blocks: 4096}))
	r.wantBlocks(r.a, 9000, counted(4096))
	if declined.Hits() != 1 {
		t.Errorf("the store was asked to copy %d times, want once", declined.Hits())
	}
}

// secondDisk adds a disk "e", which host "c" sees at LUN 1 beside "d", and host "o" alone.
func (r *rig) secondDisk(blockSize int, readOnly bool) (both, owner *scsitest.Conn) {
	config := scsitest.Config("e", r.RAM(rigBlocks*512))
	config.BlockSize = blockSize
	e := r.Disk("e", config)
	id := scsi.NexusID{Initiator: string(scsitest.TransportID("c")), Port: 1}
	luns := scsi.LUNMap{0: {Disk: r.disk}, 1: {Disk: e, ReadOnly: readOnly}}
	return r.HostWithID(id, "c", luns).Connect(0, 2), r.Host("o", e).Connect(1, 1)
}

func copyBetween(from, to string, blocks uint16) scsitest.Request {
	return sector.ExtendedCopy(scsitest.NAA(from), scsitest.NAA(to), scsitest.Segment{Blocks: blocks})
}

func TestCopyObeysBothDisks(t *testing.T) {
	r := newRig(t)
	c, owner := r.secondDisk(512, true)
	owner.Must(sector.Write(0, counted(8)))
	r.want(r.a, copyBetween("e", "d", 8), "0a0d02 list 16") // not in its LUN map
	r.want(c, copyBetween("d", "e", 8), "072700")
	owner.Must(register(1))
	owner.Must(reserveAs(scsitest.ExclusiveAccess, 1))
	r.want(c, copyBetween("e", "d", 8), statusConflict)
	if r.changes != 0 {
		t.Error("a refused copy wrote")
	}
	owner.Must(register(0))
	r.want(c, copyBetween("e", "d", 8).On(1), statusGood)
	r.wantBlocks(r.a, 0, counted(8))
	r.wantBlocks(owner, 0, counted(8))
}

func TestCopyBetweenBlockSizes(t *testing.T) {
	r := newRig(t)
	c, owner := r.secondDisk(4096, false)
	r.a.Must(sector.Write(0, counted(16)))
	toLarge := func(blocks uint16) scsitest.Request { return patched(copyBetween("d", "e", blocks), 77, "001000") }
	r.want(c, toLarge(9), "0a260a list 90")
	r.want(c, patched(toLarge(8193), 81, "02"), "052600 list 90")
	r.want(c, patched(toLarge(2), 81, "02"), statusGood) // DC
	r.wantData(owner, scsitest.BlockSize(4096).Read(0, 2), fmt.Sprintf("%x", counted(16)))
}

func TestCopyStopsAtAReservationOfItsOtherDisk(t *testing.T) {
	r := newRig(t, withFeatures(0))
	c, owner := r.secondDisk(512, false)
	owner.Must(register(1))
	hold := r.store.Hold(faultstore.Changes)
	copying := c.Start(copyBetween("e", "d", 30000))
	r.wantPending(copying)
	reserving := owner.Start(reserveAs(scsitest.ExclusiveAccess, 1))
	r.wantEnd(reserving, statusGood) // The piece has been read.
	hold.Remove()
	r.store.ReleaseAll()
	r.wantEnd(copying, statusConflict)
	if r.changes != 1 {
		t.Errorf("%d pieces landed, want 1", r.changes)
	}
}

func TestResetOfItsOtherDiskEndsACopyBetweenPieces(t *testing.T) {
	r := newRig(t)
	c, _ := r.secondDisk(512, false)
	segments := slices.Repeat([]scsitest.Segment{{Blocks: 8}}, 32)
	copying := c.Start(sector.ExtendedCopy(scsitest.NAA("e"), scsitest.NAA("d"), segments...).On(1))
	for r.changes < 2 {
		r.Lanes[0].Step()
	}
	reset := r.a.Manage(scsi.LogicalUnitReset, 0, 0)
	for !reset.Answered() {
		r.Lanes[0].Step()
		r.Lanes[1].Step()
	}
	landed := r.changes
	r.wantEnd(copying, statusAborted)
	if r.changes != landed {
		t.Errorf("%d pieces landed after the reset", r.changes-landed)
	}
}

func TestCopyWhoseReadTookTooLongWritesNothing(t *testing.T) {
	const age = 200 * time.Millisecond
	r := newRig(t, withFeatures(0), func(c *scsi.DiskConfig) { c.MaxAge = age })
	hold := r.store.Hold(faultstore.Ops(backing.OpRead))
	copying := r.a.Start(copyWithin(scsitest.Segment{To: 100, Blocks: 8}))
	r.Settle()
	time.Sleep(2 * age)
	hold.Remove()
	r.store.ReleaseAll()
	r.wantEnd(copying, "BUSY")
	if r.changes != 0 {
		t.Error("the copy wrote")
	}
}

func TestCopyIsBusyOnlyIfNothingHasLanded(t *testing.T) {
	for piece, want := range map[int]string{1: "BUSY", 2: "0a0000"} {
		r := newRig(t, withFeatures(0))
		r.store.Fail(faultstore.Nth(piece, faultstore.Changes), syscall.EAGAIN)
		r.want(r.a, copyWithin(scsitest.Segment{From: 100, To: 97, Blocks: 4096}), want)
	}
}

func TestCopyStatus(t *testing.T) {
	r := newRig(t, withFeatures(0))
	status := ask("84 00 07 00000000000000 000000ff 0000")
	two := patched(copyWithin(scsitest.Segment{To: 50, Blocks: 3}, scsitest.Segment{To: 60, Blocks: 1}), 0, "07 00")
	hold := r.store.Hold(faultstore.Touching(60*512, 512, faultstore.Changes))
	copying := r.a.Start(two)
	r.wantPending(copying)
	r.wantData(r.a, status, "00000008 00 0001 00 00000600")
	r.want(r.a, two, "050016")
	r.want(r.b, status, "052400 cdb 2")
	r.store.Held()[0].Fail(syscall.EIO)
	if got := copying.Await(); summary(got) != "0a0c00" || got.Sense[11] != 1 {
		t.Errorf("got sense %x, want a write error in segment 1", got.Sense)
	}
	r.wantData(r.a, status, "00000008 02 0001 00 00000600")
	hold.Remove()
	r.a.Must(two)
	r.wantData(r.a, status, "00000008 01 0002 00 00000800")
	r.want(r.a, status, "052400 cdb 2")
}

func TestLongCommandsYieldAndAbort(t *testing.T) {
	for name, request := range map[string]scsitest.Request{
		"WRITE SAME":    scsitest.WriteSame(8, 32768, counted(1), false),
		"UNMAP":         scsitest.Unmap(scsitest.Range{LBA: 8, Blocks: rigBlocks - 8}),
		"EXTENDED COPY": copyWithin(scsitest.Segment{From: 65536, To: 8, Blocks: 65000}),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			long := r.a.Start(request)
			if read := r.a.Start(sector.Read(0, 1)); !read.Answered() || long.Answered() || r.changes != 1 {
				t.Fatalf("a read had to wait for %d pieces", r.changes)
			}
			r.a.Manage(scsi.AbortTask, 0, long.Tag).Await()
			if !long.Await().Silent || r.changes != 1 {
				t.Errorf("the command went on for %d pieces", r.changes)
			}
		})
	}
}
