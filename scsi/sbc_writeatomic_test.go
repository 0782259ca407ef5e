package scsi_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func atomicWrite(lba, blocks int) scsitest.Request {
	return carrying(fmt.Sprintf("9c 00 %016x 0000 %04x 0000", lba, blocks), counted(blocks))
}

func (r *rig) wantAtomicLimits(want string) {
	r.t.Helper()
	if got := r.a.Must(scsitest.Inquiry(0xb0))[44:]; !bytes.Equal(got, unhex(want+"0000000000000000")) {
		r.t.Errorf("page B0 ends with %x, want %s", got, want)
	}
}

func TestAtomicWriteIsOneRequestOrNone(t *testing.T) {
	var store opLog
	r := newRig(t, withWriteback, store.around)
	r.wantAtomicLimits("00000020 00000002 00000002")
	forced := atomicWrite(2, 2)
	forced.CDB[1] = 0x08
	r.a.Must(atomicWrite(64, 32))
	r.a.Must(forced)
	r.a.Must(atomicWrite(3, 0))
	store.want(t, "atomic 32768 16384 false", "atomic 1024 1024 true")

	bounded := atomicWrite(0, 4)
	bounded.CDB[11] = 2
	r.want(r.a, bounded, "052400 cdb 11.7")
	r.want(r.a, atomicWrite(0, 1), "052400 cdb 12")
	r.want(r.a, atomicWrite(0, 6), "052400 cdb 12")
	r.want(r.a, atomicWrite(0, 64), "052400 cdb 12")
	r.want(r.a, atomicWrite(2, 4), "052400 cdb 2")
	r.want(r.a, atomicWrite(rigBlocks, 2), "052100")
	r.b.Must(register(1))
	r.b.Must(reserveAs(scsitest.WriteExclusive, 1))
	r.want(r.a, atomicWrite(0, 2), statusConflict)
	store.want(t)
	r.wantBlocks(r.a, 64, counted(32))
}

func TestAtomicWritesAreOfferedOnlyAsTheStoreHasThem(t *testing.T) {
	const none = "00000000 00000000 00000000"
	var store opLog
	r := newRig(t, store.around)
	for _, c := range []struct {
		change func(*scsi.DiskConfig)
		want   string
	}{
		{func(c *scsi.DiskConfig) { c.AtomicSize = 32 << 10 }, none},
		{func(c *scsi.DiskConfig) { c.AtomicSize = 4096 }, "00000008 00000008 00000008"},
		{func(c *scsi.DiskConfig) { c.Store = backing.Wrapper{Store: &store} }, none},
		{func(c *scsi.DiskConfig) { c.Store = backing.Wrapper{Store: &store, Verbatim: true} }, "00000008 00000008 00000008"},
	} {
		r.reconfigure(c.change)
		r.wantAttentions(r.a, 0x063f03)
		r.wantAtomicLimits(c.want)
		offered := r.a.Must(ask("a3 0c 01 9c 0000 000000ff 0000"))[1] == 3
		if got := summary(r.a.Do(atomicWrite(0, 8))); offered != (c.want != none) || got != map[bool]string{true: statusGood, false: "052000 cdb 0"}[offered] {
			t.Errorf("with the limits %s it is offered: %t, and answers %s", c.want, offered, got)
		}
	}
}
