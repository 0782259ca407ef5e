package scsi_test

import (
	"testing"
	"time"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func TestUnknownIdentityIsNotReady(t *testing.T) {
	var known scsi.Identity
	r := newRig(t, func(c *scsi.DiskConfig) {
		known, c.Identity = c.Identity, scsi.Identity{Vendor: c.Identity.Vendor, Model: c.Identity.Model}
	})
	for expected, want := range map[bool]string{false: "020403", true: "020401"} {
		r.reconfigure(func(c *scsi.DiskConfig) { c.Expected = expected })
		r.want(r.a, scsitest.Inquiry(0x80), want)
		r.want(r.a, scsitest.Inquiry(0x83), want)
	}
	r.wantData(r.a, scsitest.Inquiry(0), "0000 0009 00 80 83 86 8f b0 b1 b2 d5")
	r.a.Must(ask("12 00 00 0060 00"))

	r.reconfigure(func(c *scsi.DiskConfig) { c.Identity = known })
	r.wantAttentions(r.a, toldInquiry)
	r.a.Must(scsitest.Inquiry(0x83))

	// Told of this, a host would look and find nothing.
	r.reconfigure(func(c *scsi.DiskConfig) { c.Identity = scsi.Identity{} })
	r.wantAttentions(r.a)
}

func TestNoSerialMakesNoDesignator(t *testing.T) {
	r := newRig(t, func(c *scsi.DiskConfig) { c.Identity = scsi.Identity{Vendor: "V", NAA: unhex("5000000000000001")} })
	r.wantData(r.a, scsitest.Inquiry(0x83), "0083 001c 01030008 5000000000000001 41940004 00000001 41950004 00000001")
	r.wantData(r.a, scsitest.Inquiry(0), "0000 0008 00 83 86 8f b0 b1 b2 d5")
	r.want(r.a, scsitest.Inquiry(0x80), "052400 cdb 2")
}

func TestHostsAreToldTheNameAndHowLongToWait(t *testing.T) {
	r := newRig(t)
	if standard := r.a.Must(ask("12 00 00 0060 00")); string(standard[36:44]) != "srptd\x00\x00\x00" {
		t.Errorf("the vendor's bytes are %q", standard[36:56])
	}
	r.wantData(r.a, scsitest.Inquiry(0xd5), "00d5 000d 7372707464 01 00000000 0001 64")
	r.reconfigure(func(c *scsi.DiskConfig) { c.MaxAge = 2500 * time.Millisecond })
	r.wantData(r.a, scsitest.Inquiry(0xd5), "00d5 000d 7372707464 01 00000008 0001 64")
}
