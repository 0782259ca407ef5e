package scsi_test

import (
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const (
	toldReady    scsitest.Code = 0x062800
	toldOfReset  scsitest.Code = 0x062903
	toldCapacity scsitest.Code = 0x062a09
	toldInquiry  scsitest.Code = 0x063f03
	toldLUNs     scsitest.Code = 0x063f0e
)

var readCapacity = ask("9e 10 0000000000000000 00000010 0000")

func (r *rig) resize(blocks int64) {
	r.reconfigure(withInfo(func(info *backing.Info) { info.Size = blocks * 512 }))
}

// addLUN shows host "a" the disk under a second number.
func (r *rig) addLUN() {
	r.a.Host.Nexus.SetLUNs(scsitest.LUNs(r.disk, r.disk), func() {})
}

func TestResetDropsTheAttentionsThatItSupersedes(t *testing.T) {
	r := newRig(t)
	r.resize(64)
	r.addLUN()
	r.reconfigure(func(c *scsi.DiskConfig) { c.ReadOnly = true })
	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	r.wantAttentions(r.a, toldOfReset, toldLUNs)
}

func TestResetKeepsTheAttentionsThatAHostNeeds(t *testing.T) {
	r := newRig(t)
	r.a.Must(register(1))
	r.b.Must(register(2))
	r.b.Must(scsitest.ReserveOut(scsitest.Clear, 0, 2, 0))
	r.reconfigure(func(c *scsi.DiskConfig) { c.Thick = true })
	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	r.resize(64)
	r.wantAttentions(r.a, toldOfReset, toldCleared, toldCapacity, toldInquiry)
}

// fence_scsi sends TEST UNIT READY twice, and gives up if its next command fails.
func TestNewsOfTheDiskDoesNotHoldUpFencing(t *testing.T) {
	r := newRig(t)
	r.a.Must(register(1))
	r.b.Must(register(2))
	r.b.Must(reserveAs(5, 2))
	r.b.Must(scsitest.ReserveOut(scsitest.Release, 5, 2, 0))
	r.a.Host.Nexus.Lost()
	r.resize(64)
	r.addLUN()
	r.reconfigure(func(c *scsi.DiskConfig) { c.Thick = true })
	r.want(r.a, scsitest.ReserveIn(0), "062907")
	r.want(r.a, scsitest.TestUnitReady(), "062a04")
	r.a.Must(scsitest.ReserveIn(0))
	r.a.Must(scsitest.ReserveOut(scsitest.PreemptAndAbort, 5, 1, 2))
	r.wantAttentions(r.a, toldCapacity, toldInquiry, toldLUNs)
}

func TestReopeningTellsOnlyOfRealChanges(t *testing.T) {
	for name, c := range map[string]struct {
		before, after func(*backing.Info)
		want          []scsitest.Code
	}{
		"the same":        {want: []scsitest.Code{toldReady}},
		"write-protected": {before: func(info *backing.Info) { info.ReadOnly = true }, want: []scsitest.Code{toldReady}},
		"grown":           {after: func(info *backing.Info) { info.Size *= 2 }, want: []scsitest.Code{toldReady, toldCapacity}},
		"no longer thin":  {after: func(info *backing.Info) { info.Features = 0 }, want: []scsitest.Code{toldReady, toldInquiry}},
		"other sectors": {
			after: func(info *backing.Info) { info.PhysicalBlock = 8192 }, want: []scsitest.Code{toldReady, toldCapacity, toldInquiry},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withInfo(c.before))
			store := r.config.Store
			r.reconfigure(func(c *scsi.DiskConfig) { c.Store = nil })
			r.reconfigure(func(c *scsi.DiskConfig) { c.Expected = true })
			r.want(r.a, scsitest.TestUnitReady(), "020401")
			r.config.Store = store
			r.reconfigure(withInfo(c.after))
			r.wantAttentions(r.a, c.want...)
		})
	}
}

// Linux takes a disk whose size it cannot read to be empty, and looks again only on INQUIRY DATA HAS CHANGED.
func TestAHostThatLookedWhileTheStoreWasAwayIsToldToLookAgain(t *testing.T) {
	r := newRig(t)
	c, store := r.Host("c", r.disk).Connect(0, 1), r.config.Store
	r.reconfigure(func(c *scsi.DiskConfig) { c.Store = nil })
	r.want(r.a, readCapacity, "020403")
	r.b.Must(scsitest.Inquiry(0xb0))
	r.want(r.a, scsitest.TestUnitReady(), "020403")
	r.reconfigure(func(c *scsi.DiskConfig) { c.Store = store })
	r.wantAttentions(r.a, toldReady, toldCapacity, toldInquiry)
	r.wantAttentions(r.b, toldReady, toldInquiry)
	r.wantAttentions(c, toldReady)
}
