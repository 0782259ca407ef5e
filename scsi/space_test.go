package scsi_test

import (
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const toldOfSpace = 0x063807

func withThresholds(c *scsi.DiskConfig) { c.Thresholds = true }

var (
	ample  = &scsi.Space{Used: 16 << 20, Available: 240 << 20, Threshold: 32 << 20}
	scarce = &scsi.Space{Used: 240 << 20, Available: 16<<20 + 1000, Threshold: 32 << 20, Low: true}

	senseSpace      = ask("4d 00 4c00 00 0000 00ff 00")
	senseThresholds = ask("1a 08 1c02 ff 00")
	thresholdsPage  = "5c02 0014" + zeroBytes(12) + "80 01 0000 00000020"
)

func TestEachNexusHearsOnceOfEachCrossing(t *testing.T) {
	r := newRig(t, withThresholds)
	for range 2 {
		r.disk.SetSpace(ample)
		r.wantAttentions(r.a)
		r.disk.SetSpace(scarce)
		r.want(r.a, sector.Write(0, sector.Fill(1, 1)), "063807 at 16")
		for _, space := range []*scsi.Space{scarce, nil, scarce} {
			r.disk.SetSpace(space)
			r.wantAttentions(r.a)
		}
		r.b.Must(scsitest.ReserveIn(0)) // A fence agent is not troubled.
		r.wantAttentions(r.b, toldOfSpace)
	}
	r.wantAttentions(r.Host("late", r.disk).Open(0), 0x062900, toldOfSpace)

	for _, space := range []*scsi.Space{ample, scarce, ample} {
		r.disk.SetSpace(space)
	}
	r.wantAttentions(r.a)
}

func TestAnUpgradeNeitherRepeatsNorLosesAWarningOfSpace(t *testing.T) {
	for _, measuredFirst := range []bool{false, true} {
		old, r := newRig(t, withThresholds), newRig(t, withThresholds)
		old.disk.SetSpace(scarce)
		old.wantAttentions(old.a, toldOfSpace)
		if measuredFirst {
			r.disk.SetSpace(scarce)
		}
		for from, to := range map[*scsitest.Conn]*scsitest.Conn{old.a: r.a, old.b: r.b} {
			if err := to.Host.Nexus.Restore(from.Host.Nexus.Snapshot()); err != nil {
				t.Fatal(err)
			}
		}
		r.disk.SetSpace(scarce)
		r.wantAttentions(r.a)
		r.wantAttentions(r.b, toldOfSpace)
	}
}

func TestPagesShowTheSpace(t *testing.T) {
	r := newRig(t, withThresholds)
	r.wantData(r.a, scsitest.Inquiry(0xb2), "00b2 0004 0b e4 02 00")
	r.wantData(r.a, ask("4d 00 4000 00 0000 00ff 00"), "0000 0007 00 02 03 0c 10 15 2f")
	r.wantData(r.a, ask("4d 00 40ff 00 0000 00ff 00"), "40ff 0010 0000 00ff 0200 0300 0c00 1000 1500 2f00")
	r.wantData(r.a, senseSpace, "8c00 0000")
	r.wantData(r.a, senseThresholds, "1b001000 5c02 0014"+zeroBytes(12)+"00 01 0000 00000000")

	r.disk.SetSpace(scarce)
	r.wantAttentions(r.a, toldOfSpace)
	const used = "0002 23 08 000000f0 02 000000"
	r.wantData(r.a, senseSpace, "8c00 0018 0001 23 08 00000010 02 000000"+used)
	r.wantData(r.a, ask("4d 00 4c00 00 0002 00ff 00"), "8c00 000c"+used)
	r.want(r.a, ask("4d 00 4c00 00 0003 00ff 00"), "052400 cdb 5")
	r.wantData(r.a, ask("1a 08 0100 ff 00"), "0f001000 010a 0000000000 80 00000000")
	r.wantData(r.a, senseThresholds, "1b001000"+thresholdsPage)
	r.wantData(r.a, ask("1a 08 5c02 ff 00"), "1b001000 5c02 0014"+zeroBytes(20))

	r.disk.SetSpace(&scsi.Space{Used: 1 << 60, Available: -1})
	r.wantData(r.a, senseSpace, "8c00 0018 0001 23 08 00000000 02 000000 0002 23 08 ffffffff 02 000000")
}

func TestHostsCannotChangeTheThreshold(t *testing.T) {
	r := newRig(t, withThresholds)
	r.disk.SetSpace(ample)
	all := r.a.Must(ask("1a 08 3fff ff 00"))
	if plain := r.a.Must(ask("1a 08 3f00 ff 00")); len(all) != len(plain)+24 {
		t.Errorf("got %x with subpages, and %x without", all, plain)
	}
	r.want(r.a, scsitest.Request{CDB: []byte{0x15, 0x10, 0, 0, byte(len(all)), 0}, Out: append(make([]byte, 4), all[4:]...)}, statusGood)
	r.want(r.a, patched(selecting(thresholdsPage), 27, "21"), "052600 list 27.0")
	r.want(r.a, selecting("5c02 0014 00"), "051a00 cdb 4")
	r.want(r.a, selecting("010a"+zeroBytes(10)), "052600 list 11.7")
}

func TestThresholdSetsFitTheDisk(t *testing.T) {
	for _, c := range []struct {
		size            int64
		block, exponent int
	}{{1 << 20, 512, 11}, {1 << 20, 4096, 8}, {1<<52 - 512, 512, 11}, {1 << 52, 512, 12}, {1 << 62, 4096, 19}} {
		r := newRig(t, withThresholds, withInfo(func(i *backing.Info) { i.Size = c.size }), func(d *scsi.DiskConfig) { d.BlockSize = c.block })
		if got := r.a.Must(scsitest.Inquiry(0xb2))[4]; int(got) != c.exponent {
			t.Errorf("%+v: the exponent is %d", c, got)
		}
	}
}

func TestOnlyAThinDiskThatIsWatchedHasThresholds(t *testing.T) {
	for _, r := range []*rig{newRig(t), newRig(t, withThresholds, func(c *scsi.DiskConfig) { c.Thick = true })} {
		r.disk.SetSpace(scarce)
		r.wantAttentions(r.a)
		r.want(r.a, senseSpace, "052400 cdb 2.5")
		r.want(r.a, senseThresholds, "052400 cdb 3")
		r.want(r.a, selecting(thresholdsPage), "052600 list 4.6")
	}
}
