package scsi

import (
	"bytes"
	"slices"

	"github.com/srptd/srptd/scsi/internal/inquiry"
)

// Identity is how hosts recognize a disk. One with no Serial, NAA, EUI64 or T10 is
// not known yet: the pages that would carry it answer NOT READY.
type Identity struct {
	// Vendor and Model are ASCII, of at most 8 and 16 characters.
	Vendor, Model string
	// Serial is ASCII, of at most 240 characters.
	Serial string
	// NAA is a designator of 8 or 16 bytes, or empty.
	NAA []byte
	// EUI64 is a designator of 8, 12 or 16 bytes, or empty.
	EUI64 []byte
	// T10 is the whole T10 vendor ID designator, of at most 255 bytes. If it is
	// empty, Vendor and Serial make one.
	T10 string
}

func (id Identity) known() bool {
	return id.Serial != "" || len(id.NAA) != 0 || len(id.EUI64) != 0 || id.T10 != ""
}

func (id Identity) equal(other Identity) bool {
	return id.Vendor == other.Vendor && id.Model == other.Model && id.Serial == other.Serial &&
		id.T10 == other.T10 && bytes.Equal(id.NAA, other.NAA) && bytes.Equal(id.EUI64, other.EUI64)
}

// designators returns the names by which page 83 and EXTENDED COPY know the disk.
func (id Identity) designators() []inquiry.Designator {
	all := []inquiry.Designator{
		{Kind: inquiry.NAA, Name: string(id.NAA)}, {Kind: inquiry.EUI64, Name: string(id.EUI64)}, {Kind: inquiry.T10, Name: id.t10()},
	}
	return slices.DeleteFunc(all, func(d inquiry.Designator) bool { return d.Name == "" })
}

// t10 returns the T10 vendor ID designator, or nothing: the vendor alone would name all its disks.
func (id Identity) t10() string {
	if id.T10 != "" || id.Serial == "" {
		return id.T10
	}
	return inquiry.VendorID(id.Vendor, id.Serial)
}
