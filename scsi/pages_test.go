package scsi_test

import (
	"bytes"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func zeroBytes(n int) string { return strings.Repeat("00", n) }

func TestPagesShowTheLimits(t *testing.T) {
	r := newRig(t)
	r.wantData(r.a, ask("12 00 00 0008 00"), "00 00 06 12 5b 18 10 02")
	r.wantData(r.a, scsitest.Inquiry(0x00), "0000 0009 00 80 83 86 8f b0 b1 b2 d5")
	r.wantData(r.a, scsitest.Inquiry(0xb0), fmt.Sprintf(
		"00b0 003c 01 ff 0001 00001000 00000000 00000000 00100000 00000100 %08x 80000000 0000000000008000 %s",
		r.store.Info().DiscardUnit/512, zeroBytes(20)))
	r.wantData(r.a, ask("84 03 00 00000000000000 000000ff 0000"),
		"0000002a 01000000 0010 0040 00000900 02000000"+zeroBytes(14)+"00ff ff 09 0000 000000 02 02e4")
	r.wantData(r.a, scsitest.Inquiry(0x8f), "008f 0058 0001 0008 07 830100 84020003"+
		"0004 001c 00000000 0010 0040 00000900"+zeroBytes(16)+"0008 0004 02 02e4 00"+
		"8001 0020 000000ff 000000ff 02000000 09"+zeroBytes(19))
	r.wantData(r.a, ask("a3 0d 00 000000 000000ff 0000"), "d8000000")
	r.wantData(r.a, ask("b7 1d 00000000 000000ff 0000"), "001d 0000 00000000")

	// The limits themselves are allowed.
	r.a.Must(sector.Read(0, 4096))
	r.a.Must(sector.CompareAndWrite(0, sector.Fill(0, 255), sector.Fill(1, 255)))
	r.a.Must(scsitest.WriteSame(0, 32768, sector.Fill(0, 1), true))
	ranges := make([]scsitest.Range, 256)
	for i := range ranges {
		ranges[i] = scsitest.Range{LBA: 8192, Blocks: 4096}
	}
	r.a.Must(scsitest.Unmap(ranges...))
	r.a.Must(copyWithin(make([]scsitest.Segment, 64)...))
}

func TestProvisioningIsWhatTheStoreDoes(t *testing.T) {
	for _, c := range []struct {
		name               string
		option             func(*scsi.DiskConfig)
		page, capacity     string
		unmap, unmapBySame string
	}{
		{"zeroing", withFeatures(backing.CanDiscard | backing.DiscardZeroes), "e402", "c0", statusGood, statusGood},
		{"not zeroing", withFeatures(backing.CanDiscard), "8002", "80", statusGood, "052400 cdb 1.3"},
		{"plain", withFeatures(backing.CanZero), "0000", "00", "052000 cdb 0", "052400 cdb 1.3"},
		{"thick", func(c *scsi.DiskConfig) { c.Thick = true }, "0000", "00", "052000 cdb 0", "052400 cdb 1.3"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.option)
			r.wantData(r.a, scsitest.Inquiry(0xb2), "00b2 0004 00"+c.page+"00")
			r.wantData(r.a, ask("9e 10 0000000000000000 00000010 0000"), "000000000001ffff 00000200 0000"+c.capacity+"00")
			r.want(r.a, scsitest.Unmap(scsitest.Range{Blocks: 8}), c.unmap)
			r.want(r.a, scsitest.WriteSame(0, 8, sector.Fill(0, 1), true), c.unmapBySame)
			r.wantData(r.a, scsitest.GetLBAStatus(5, 4), "00000014 00000000 0000000000000005 0001fffb 00000000")
			if support := r.a.Must(ask("a3 0c 01 42 0000 000000ff 0000"))[1]; (support == 3) != (c.unmap == statusGood) {
				t.Errorf("UNMAP is reported with support %d", support)
			}
		})
	}
}

func TestEachPortIsAnActiveGroup(t *testing.T) {
	r := newRig(t)
	second := r.onPort("a", 0x0203)
	const groups = "00 01 0001 000000 01 00000001  00 01 0203 000000 01 00000203"
	r.wantData(r.a, ask("a3 0a 00000000 000000ff 0000"), "00000018"+groups)
	r.wantData(second, ask("a3 2a 00000000 000000ff 0000"), "0000001c 10000000"+groups)
	one, found := bytes.CutSuffix(r.a.Must(scsitest.Inquiry(0x83)), unhex("4194 0004 00000001 4195 0004 00000001"))
	other, foundOther := bytes.CutSuffix(second.Must(scsitest.Inquiry(0x83)), unhex("4194 0004 00000203 4195 0004 00000203"))
	if !found || !foundOther || !bytes.Equal(one, other) || !bytes.Contains(one, scsitest.NAA("d")) {
		t.Errorf("the two paths show %x and %x", one, other)
	}
}

func TestStoreErrorsAreReportedAndLogged(t *testing.T) {
	r := newRig(t)
	r.store.Fail(faultstore.Ops(backing.OpRead, backing.OpDiscard), syscall.EIO)
	r.store.Fail(faultstore.Ops(backing.OpWrite), syscall.ENOSPC)
	r.want(r.a, ask("2f 00 00000009 00 0001 00"), "031100 at 9")
	r.want(r.a, ask("1d 04 000000 00"), "043e03")
	r.want(r.a, sector.ORWrite(3, sector.Fill(1, 1)), "031100 at 3")
	r.want(r.a, scsitest.Unmap(scsitest.Range{LBA: 4, Blocks: 1}), "044400 at 4")
	r.want(r.a, scsitest.WriteSame(5, 9, sector.Fill(1, 1), false), "072707 at 5")
	r.wantData(r.b, ask("4d 00 4000 00 0000 00ff 00"), "0000 0006 00 02 03 10 15 2f")
	r.wantData(r.b, ask("4d 00 4200 00 0000 00ff 00"), "0200 0018 0005 20 08 0000000000000000 0006 20 08 0000000000000002")
	r.wantData(r.b, ask("4d 00 4300 00 0000 00ff 00"), "0300 0018 0005 20 08 0000000000000000 0006 20 08 0000000000000003")
}

func TestModeChangeThatIsUndoneIsNoNews(t *testing.T) {
	r := newRig(t, withWriteback)
	for _, pages := range [][]string{{cachingOff, cachingOn}, {cachingOff, cachingOn, cachingOff}} {
		for _, page := range pages {
			r.a.Must(selecting(page))
		}
		if len(pages) == 2 {
			r.wantAttentions(r.b)
		} else {
			r.wantAttentions(r.b, 0x062a01)
		}
	}
	r.a.Must(selecting(cachingOn))
	r.wantAttentions(r.b, 0x062a01)
}

func TestTurningTheCacheOffFlushes(t *testing.T) {
	r := newRig(t, withWriteback)
	r.a.Must(sector.Write(0, sector.Fill(1, 2)))
	broken := r.store.Fail(faultstore.Ops(backing.OpFlush), syscall.EIO)
	r.want(r.a, selecting(cachingOff), "044400")
	r.wantData(r.b, senseCaching, "17001000"+cachingOn)
	broken.Remove()

	r.a.Must(selecting(cachingOff))
	r.wantAttentions(r.a)
	r.wantAttentions(r.b, 0x062a01)
	r.b.Must(sector.Write(4, sector.Fill(1, 2)))
	if n := r.store.Unflushed(); n != 0 {
		t.Errorf("%d blocks are not durable with the cache off", n)
	}
	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	r.wantAttentions(r.b, 0x062903)
	r.wantData(r.b, senseCaching, "17001000"+cachingOff)
	r.wantData(r.b, ask("1a 08 8800 ff 00"), "17001000"+cachingOn)

	r.b.Must(selecting(cachingOn))
	r.b.Must(scsitest.SynchronizeCache())
	r.b.Must(sector.Write(4, sector.Fill(2, 2)))
	if n := r.store.Unflushed(); n != 2 {
		t.Errorf("%d blocks are cached, want 2", n)
	}
}

func TestDescriptorSenseBelongsToOneNexus(t *testing.T) {
	r := newRig(t)
	miscompare := sector.Verify(0, sector.Fill(1, 1))
	wantFormat := func(c *scsitest.Conn, request scsitest.Request, want byte) {
		t.Helper()
		if got := c.Do(request).Sense; len(got) == 0 || got[0]&0x7f != want {
			t.Errorf("got sense %x, want response code %x", got, want)
		}
	}
	r.a.Must(selecting(controlDescriptor))
	r.wantAttentions(r.b)
	r.wantData(r.a, ask("1a 08 0a00 ff 00"), "0f001000"+controlDescriptor)
	wantFormat(r.a, miscompare, 0x72)
	wantFormat(r.b, miscompare, 0x70)

	r.b.Must(selecting(controlProtected))
	wantFormat(r.a, scsitest.TestUnitReady(), 0x70) // MODE PARAMETERS CHANGED
	wantFormat(r.a, miscompare, 0x72)
	r.wantData(r.b, ask("1a 08 0a00 ff 00"), "0f009000"+controlProtected)

	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	r.wantAttentions(r.a, 0x062903)
	r.wantData(r.a, ask("1a 08 0a00 ff 00"), "0f001000"+controlDefault)
}

func TestReadOnlyHostSetsNoModeOfOthers(t *testing.T) {
	r := newRig(t, withWriteback)
	id := scsi.NexusID{Initiator: string(scsitest.TransportID("c")), Port: 1}
	c := r.HostWithID(id, "c", scsi.LUNMap{0: {Disk: r.disk, ReadOnly: true}}).Connect(0, 1)
	r.wantData(r.a, ask("1a 08 4a00 ff 00"), "0f001000 0a0a 04 00 08"+zeroBytes(7))
	r.wantData(c, ask("1a 08 4a00 ff 00"), "0f009000 0a0a 04 00 00"+zeroBytes(7))
	r.want(c, selecting(controlProtected), "052600 list 8.3")
	r.want(c, selecting(cachingOff), "052600 list 6.2")
	r.want(c, selecting(controlDescriptor+cachingOn), statusGood)
}
