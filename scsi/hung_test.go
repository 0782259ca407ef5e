package scsi_test

import (
	"fmt"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// hungCopy is a copy between the rig's disk "d", which hangs, and a healthy disk "e".
type hungCopy struct {
	*rig
	healthy       *faultstore.Store
	copier, owner *scsitest.Conn // the owner sees only the healthy disk
	copying       *scsitest.Command
	landed        int // changes of the healthy disk
}

// eachHungCopy runs a test for each direction, each disk that the command can be sent to,
// and stores that can and cannot copy by themselves.
func eachHungCopy(t *testing.T, test func(h *hungCopy, toHealthy bool)) {
	for i := range 8 {
		toHealthy, lun, features := i&1 != 0, scsi.LUN(i>>1&1), backing.Features(i>>2)*backing.CanCopy
		t.Run(fmt.Sprintf("to healthy %t, LUN %d, features %#x", toHealthy, lun, features), func(t *testing.T) {
			h := &hungCopy{rig: newRig(t, withFeatures(features))}
			h.healthy = faultstore.New(h.RAM(rigBlocks*512), 1)
			t.Cleanup(h.healthy.Heal)
			config := scsitest.Config("e", h.healthy)
			withFeatures(features)(&config)
			e := h.Disk("e", config)
			h.copier, h.owner = h.Host("c", h.disk, e).Connect(0, 2), h.Host("o", e).Connect(1, 1)
			h.a.Must(sector.Write(0, counted(8)))
			h.healthy.Observe(func(*backing.Request) { h.landed++ })
			h.store.Hold(faultstore.Any)
			h.healthy.Hold(faultstore.Ops(backing.OpCopy)) // A kernel's copy waits for its source.
			request := copyBetween("e", "d", 8)
			if toHealthy {
				request = copyBetween("d", "e", 8)
			}
			h.copying = h.copier.Start(request.On(lun))
			h.wantPending(h.copying)
			test(h, toHealthy)
		})
	}
}

// end lets the hung disk go, and requires that the copy leaves the healthy one alone.
func (h *hungCopy) end(want string) {
	h.t.Helper()
	h.store.Heal()
	h.wantEnd(h.copying, want)
	if h.landed != 0 {
		h.t.Errorf("the copy changed the healthy disk %d times", h.landed)
	}
}

func TestHungCopyHoldsUpNoReset(t *testing.T) {
	eachHungCopy(t, func(h *hungCopy, _ bool) {
		h.owner.Manage(scsi.LogicalUnitReset, 0, 0).Await()
		h.owner.Attentions(0)
		h.owner.Must(sector.Read(0, 8))
		h.wantPending(h.copying)
		h.end(statusAborted)
	})
}

func TestResetByTheHungCopysHostHoldsUpNoOther(t *testing.T) {
	eachHungCopy(t, func(h *hungCopy, _ bool) {
		reset := h.copier.Manage(scsi.LogicalUnitReset, 1, 0)
		h.wantPending(reset)
		h.wantAttentions(h.owner, 0x062903)
		h.owner.Must(sector.Read(0, 8))
		h.end(statusAborted)
		reset.Await()
	})
}

func TestHungCopyHoldsUpNoFence(t *testing.T) {
	eachHungCopy(t, func(h *hungCopy, toHealthy bool) {
		h.owner.Must(register(1))
		h.owner.Must(reserveAs(scsitest.ExclusiveAccess, 1))
		h.want(h.owner, sector.CompareAndWrite(0, counted(1), counted(1)), "0e1d00 at 7")
		h.end(map[bool]string{true: statusConflict, false: statusGood}[toHealthy])
	})
}

func TestHungCopyHoldsUpNoPreemption(t *testing.T) {
	for _, own := range []bool{false, true} {
		eachHungCopy(t, func(h *hungCopy, _ bool) {
			h.copier.Must(register(2).On(1))
			h.owner.Must(register(1))
			if own {
				h.copier.Must(scsitest.ReserveOut(scsitest.PreemptAndAbort, scsitest.ExclusiveAccess, 2, 2).On(1))
			} else {
				h.owner.Must(scsitest.ReserveOut(scsitest.PreemptAndAbort, scsitest.ExclusiveAccess, 1, 2))
			}
			h.owner.Must(sector.Read(0, 8))
			h.end(statusAborted)
		})
	}
}

func TestHungCopyOfADeadChannelHoldsNoHealthyBlock(t *testing.T) {
	eachHungCopy(t, func(h *hungCopy, _ bool) {
		h.copier.Close()
		h.owner.Must(sector.Write(0, counted(8)))
	})
}

func TestHungCopyIsBlamedOnItsHungDisk(t *testing.T) {
	eachHungCopy(t, func(h *hungCopy, _ bool) {
		overdue, all := map[string]bool{}, map[scsi.StatsKey]*scsi.Stats{}
		h.Lanes[0].Call(func() { h.Lanes[0].Inner.AddStats(all) })
		for key, stats := range all {
			overdue[key.Disk] = overdue[key.Disk] || stats.Overdue > 0
		}
		if !overdue["d"] || overdue["e"] {
			h.t.Errorf("overdue disks: %v", overdue)
		}
	})
}
