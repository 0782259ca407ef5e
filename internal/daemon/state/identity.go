package state

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
)

// Identity is how hosts tell a disk from all others.
type Identity struct {
	Serial string
	// NAA has 8 or 16 bytes, or none if Pins.NoNAA says so.
	NAA       []byte
	BlockSize int
}

// Pins holds what the configuration fixes; an empty field fixes nothing. The pins
// of a disk's first use become its saved identity. Later ones override it for as
// long as they are given, except that the block size last served is always kept,
// since the data is laid out for it.
type Pins struct {
	Serial    string
	NAA       []byte
	NoNAA     bool
	BlockSize int
	// EUI64 and T10 are shown to hosts too, but are no part of an Identity.
	EUI64 []byte
	T10   string
}

// FixIdentity reports whether the pins decide by what hosts know the disk.
func (p Pins) FixIdentity() bool { return p.NoNAA || len(p.designators()) != 0 }

// Equal reports whether both fix the same.
func (p Pins) Equal(other Pins) bool {
	return p.NoNAA == other.NoNAA && p.BlockSize == other.BlockSize && slices.Equal(p.designators(), other.designators())
}

func (p Pins) designators() []designator {
	return slices.DeleteFunc([]designator{
		{"serial", p.Serial}, {"NAA", hex.EncodeToString(p.NAA)}, {"EUI-64", hex.EncodeToString(p.EUI64)}, {"T10 designator", p.T10},
	}, func(des designator) bool { return des.value == "" })
}

// DuplicateError says that two disks would show hosts one identity.
type DuplicateError struct {
	Key, Other Key
	// Field is "serial" or "NAA".
	Field, Value string
}

func (e *DuplicateError) Error() string {
	return fmt.Sprintf("disks %s and %s have the same %s %q, so hosts would take them for one; pin another in the config for the disk that hosts do not know yet",
		e.Other, e.Key, e.Field, e.Value)
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}

// newIdentity uses NAA 6 (SPC-4 7.8.6.6.5), since Linux ranks the locally assigned
// NAA 3 below a T10 designator. The company ID is a locally administered one.
func newIdentity() (serial string, naa []byte) {
	naa = random(16)
	naa[0], naa[1] = naa[0]&0x0f|0x60, naa[1]&0xcf|0x20
	return hex.EncodeToString(random(10)), naa
}

// Fresh returns a new identity, but for what is pinned.
func (p Pins) Fresh() Identity {
	serial, naa := newIdentity()
	return p.apply(Identity{Serial: serial, NAA: naa})
}

func (p Pins) apply(id Identity) Identity {
	if p.Serial != "" {
		id.Serial = p.Serial
	}
	if len(p.NAA) != 0 {
		id.NAA = slices.Clone(p.NAA)
	}
	if p.NoNAA {
		id.NAA = nil
	}
	if p.BlockSize != 0 {
		id.BlockSize = p.BlockSize
	}
	return id
}

// designator is a part of an identity that only one disk may have.
type designator struct{ field, value string }
