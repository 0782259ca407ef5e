package scsi_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func TestLUNsAbove255AndNoLUN0(t *testing.T) {
	r := newRig(t)
	c := r.HostWithID(scsi.NexusID{Port: 1}, "c", scsi.LUNMap{3: {Disk: r.disk}, 300: {Disk: r.disk}}).Open(0)
	r.wantData(c, ask("a0 0000000000 000000ff 0000"), "00000010 00000000 0003000000000000 412c000000000000")
	r.wantData(c, scsitest.Inquiry(0), "7f00 0001 00")
	r.want(c, scsitest.Inquiry(0x83), "052500")
	r.want(c, scsitest.TestUnitReady().On(scsi.ParseLUN(0x412c<<48)), "062900")
	r.want(c, scsitest.TestUnitReady().On(scsi.ParseLUN(0x4003<<48)), statusGood)
	r.want(c, scsitest.TestUnitReady().On(scsi.ParseLUN(0x0003_0001<<32)), "052500")
}

func TestDiskAbove2TiB(t *testing.T) {
	r := newRig(t, func(c *scsi.DiskConfig) { c.Store = backing.NewNull(3 << 40) })
	r.wantData(r.a, ask("25 0000000000000000 00"), "ffffffff 00000200")
	r.wantData(r.a, ask("9e 10 0000000000000000 0000000c 0000"), "000000017fffffff 00000200")
	r.wantData(r.a, ask("5a 10 0100 000000 0018 00"), "0022 00 10 01 00 0010 0000000180000000 00000000 00000200")
	r.wantData(r.a, scsitest.GetLBAStatus(0, 4), "00000024 00000000"+
		"0000000000000000 ffffffff 00000000  00000000ffffffff 80000001 00000000")
	r.want(r.a, tell("55 10 0000000000 0018 00", "0000 0000 0100 0010 0000000180000000 00000000 00000200"), statusGood)
	r.want(r.a, sector.Read(0x17fffffff, 1), statusGood)
}

func TestSixByteLengthOfZeroIs256(t *testing.T) {
	r := newRig(t)
	r.a.Must(carrying("0a 000002 00 00", counted(256)))
	r.wantBlocks(r.a, 2, counted(256))
	if got := r.a.Do(ask("08 000002 00 00")); summary(got) != "050e03" || got.InOverflow != 256*512-1<<16 {
		t.Errorf("a read into too small a buffer got %s and overflow %d", summary(got), got.InOverflow)
	}
}

func TestConfigureTellsTheHosts(t *testing.T) {
	r := newRig(t)
	for _, step := range []struct {
		change func(*scsi.DiskConfig)
		want   []scsitest.Code
	}{
		{func(*scsi.DiskConfig) {}, nil},
		{func(c *scsi.DiskConfig) { c.Thick = true }, []scsitest.Code{0x063f03}},
		{func(c *scsi.DiskConfig) { c.ReadOnly = true }, []scsitest.Code{0x062a01}},
		{func(c *scsi.DiskConfig) { c.Store = backing.NewNull(1 << 20) }, []scsitest.Code{0x062a09}},
		{func(c *scsi.DiskConfig) { c.Store, c.Expected = nil, true }, nil},
	} {
		step.change(&r.config)
		if err := r.disk.Configure(r.config, func() {}); err != nil {
			t.Fatal(err)
		}
		r.wantAttentions(r.b, step.want...)
	}
	r.want(r.b, scsitest.TestUnitReady(), "020401")
}

func TestStoreErrorsBecomeSense(t *testing.T) {
	var reported error
	r := newRig(t, func(c *scsi.DiskConfig) { c.OnError = func(err error) { reported = err } })
	for err, want := range map[syscall.Errno]string{
		syscall.EIO: "044400 at 7", syscall.EDQUOT: "072707 at 7", syscall.EROFS: "072700 at 7",
		syscall.ENODEV: "020403 at 7", syscall.EAGAIN: "BUSY",
	} {
		rule := r.store.Fail(faultstore.Any, err)
		r.want(r.a, sector.Write(7, counted(1)), want)
		if !errors.Is(reported, err) {
			t.Errorf("OnError got %v, want %v", reported, err)
		}
		rule.Remove()
	}
}

func TestWhatIsDurableOnAWritebackDisk(t *testing.T) {
	block := counted(1)
	for name, request := range map[string]scsitest.Request{
		"flush":             scsitest.SynchronizeCache(),
		"stop":              ask("1b 000000 00 00"),
		"protect":           selecting(controlProtected),
		"write FUA":         carrying("2a 08 00000000 00 0001 00", block),
		"read FUA":          ask("28 08 00000000 00 0001 00"),
		"verify":            sector.Verify(0, block),
		"ORWRITE FUA":       carrying("8b 08 0000000000000000 00000001 0000", block),
		"compare and write": carrying("89 08 0000000000000000 00000001 0000", append(counted(1), sector.Fill(1, 1)...)),
	} {
		r := newRig(t, withWriteback)
		r.a.Must(sector.Write(0, block))
		before := r.store.Unflushed()
		r.a.Must(request)
		if before != 1 || r.store.Unflushed() != 0 {
			t.Errorf("%s: %d blocks were cached, and then %d", name, before, r.store.Unflushed())
		}
	}
}

func TestWritethroughLeavesNothingCached(t *testing.T) {
	r := newRig(t)
	r.a.Must(scsitest.WriteSame(0, 64, counted(1), false))
	r.a.Must(copyWithin(scsitest.Segment{From: 0, To: 64, Blocks: 64}, scsitest.Segment{From: 0, To: 8, Blocks: 64}))
	r.a.Must(scsitest.Unmap(scsitest.Range{Blocks: 16}))
	r.a.Must(scsitest.WriteSame(16, 16, sector.Fill(0, 1), false))
	if n := r.store.Unflushed(); n != 0 || r.changes != 5 {
		t.Errorf("%d blocks are cached after %d changes", n, r.changes)
	}
}

func TestPrefetchIsABoundedHint(t *testing.T) {
	r := newRig(t, withFeatures(backing.CanPrefetch))
	r.store.Hold(faultstore.Ops(backing.OpPrefetch))
	command := r.a.Start(ask("34 00 00000008 00 0000 00"))
	held := r.store.Held()[0]
	if held.Request.Offset != 8*512 || held.Request.Length != 16<<20 {
		t.Errorf("the store was asked for %d bytes at %d", held.Request.Length, held.Request.Offset)
	}
	held.Fail(errors.ErrUnsupported)
	r.wantEnd(command, statusGood)
}

// The TransportIDs of iSCSI carry their own length.
func TestLongerTransportIDs(t *testing.T) {
	r := newRig(t)
	name := func(host string) string { return "\x05\x00\x00\x1ciqn.2026-01.example.test:" + host + "\x00\x00" }
	c := r.HostWithID(scsi.NexusID{Initiator: name("c"), Port: 1}, "c", scsitest.LUNs(r.disk)).Connect(0, 1)
	c.Must(patched(extended(registerWith(1), []byte(name("x")+name("y"))), 24, "00000040"))
	if got := r.disk.Reservations().Registrations; len(got) != 3 || got[2].Nexus.Initiator != name("y") {
		t.Errorf("registered %+v", got)
	}
}

func TestConfiguringTheCacheOffFlushes(t *testing.T) {
	r := newRig(t, withWriteback)
	r.a.Must(sector.Write(0, counted(1)))
	r.reconfigure(func(c *scsi.DiskConfig) { c.Writeback = false })
	if n := r.store.Unflushed(); n != 0 {
		t.Errorf("%d blocks are still cached", n)
	}
}

func TestUnknownReservationsAreNeitherReportedNorChanged(t *testing.T) {
	r := newRig(t)
	r.reconfigure(func(c *scsi.DiskConfig) { c.Store, c.ReservationsUnknown = nil, true })
	requests := []scsitest.Request{
		ask("5e 01 0000000000 0040 00"), ask("16 00000000 00"), ask("17 00000000 00"), register(1), selecting(controlProtected),
	}
	for _, request := range requests {
		r.want(r.a, request, "020403")
	}
	r.reconfigure(func(c *scsi.DiskConfig) { c.ReservationsUnknown = false })
	for _, request := range requests {
		r.want(r.a, request, statusGood)
	}
}
