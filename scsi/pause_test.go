package scsi_test

import (
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func TestPauseAwaitsTheStoreAndHoldsEverythingElse(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	inStore, held := r.stuck(r.a[0], writeOf(0, 1))
	slow := writeOf(1, 2)
	slow.HoldData = true
	fetching := r.b[1].Start(slow.On(1))
	r.Settle()

	drained := make(signal)
	resume := r.Server.Pause(func() { close(drained) })
	later := []*scsitest.Command{
		r.a[1].Start(writeOf(2, 3)), r.b[0].Start(ask("00 00000000 00")), r.a[0].Start(writeOf(3, 4).As(scsi.HeadOfQueue).On(1)),
	}
	r.wantWaiting("a write is in the store", drained)
	held.Release()
	r.Await(drained, "the pause, which must not wait for a host's data")
	r.wantStatus(scsi.StatusGood, inStore)

	fetching.Deliver()
	r.wantWaiting("the server is paused", fetching, later[0], later[1], later[2])
	resume()
	r.wantStatus(scsi.StatusGood, append(later, fetching)...)
}

func TestAResetWaitsForAPause(t *testing.T) {
	r := newRig(t)
	r.a.Must(ask("16 00000000 00"))
	drained := make(signal)
	resume := r.Server.Pause(func() { close(drained) })
	r.Await(drained, "the pause")
	reset := r.b.Manage(scsi.LogicalUnitReset, 0, 0)
	r.wantPending(reset)
	if r.disk.Reservations().ReservedBy == nil {
		t.Error("the reset took effect in the pause")
	}
	resume()
	if reset.Await() != scsi.FunctionComplete || r.disk.Reservations().ReservedBy != nil {
		t.Error("the reset did not take effect after the pause")
	}
}

// A command that a pause has held must still meet the barriers of its own disk.
func TestAPauseLetsNothingOvertake(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	first, held := r.stuck(r.a[0], writeOf(0, 1).As(scsi.Ordered))
	resume := r.Server.Pause(func() {})
	second := r.a[1].Start(writeOf(1, 2))
	r.Settle()
	resume()
	r.wantWaiting("an ORDERED command has not ended", second)
	held.Release()
	r.wantStatus(scsi.StatusGood, first, second)
}

func TestANexusGoesOnFromItsSnapshot(t *testing.T) {
	old := newRig(t)
	old.a.Must(selecting(controlDescriptor))
	old.resize(rigBlocks / 2)
	snapshot := old.a.Host.Nexus.Snapshot()

	r := newRig(t)
	r.resize(rigBlocks / 2)
	host := r.Host("c", r.disk)
	for _, bad := range []string{"", "{", `{"format":2}`} {
		if host.Nexus.Restore([]byte(bad)) == nil {
			t.Errorf("%q was taken for a snapshot", bad)
		}
	}
	if err := host.Nexus.Restore(snapshot); err != nil {
		t.Fatal(err)
	}
	c := host.Open(0)
	r.wantAttentions(c, toldCapacity)
	const descriptorFormat = 0x72
	if got := c.Do(sector.Read(rigBlocks, 1)).Sense; got[0] != descriptorFormat {
		t.Errorf("the sense is %x, in the fixed format", got)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add([]byte(`{"format":1,"attentions":[409358,7],"luns":{"0":{"disk":"d"}},"disks":{"d":{"owed":[1],"cache":9,"ready":true,"blocks":1}}}`))
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		r := newRig(t)
		_ = r.a.Host.Nexus.Restore(snapshot) // Whether it is refused or not, the disk must still be usable.
		r.a.Attentions(0)
		r.a.Must(sector.Read(0, 1))
	})
}
