package state

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// The errors of CheckStore and SetStore.
var (
	ErrDifferentStore = errors.New("it is not the store that this disk was last served from")
	ErrShrunk         = errors.New("the store has shrunk")
)

var (
	// ErrUnclaimed is returned for a change to a disk before Claim or after Release.
	ErrUnclaimed = errors.New("the disk is not in use")
	// ErrPinned is returned by Adopt when pins would hide the new identity.
	ErrPinned = errors.New("the config pins this disk's identity; change serial, naa, eui64 and t10 there instead")
)

// Store describes what holds a disk's data.
type Store struct {
	// Fingerprint is opaque. An empty one is unknown, and matches any.
	Fingerprint string
	Size        int64
	// LogicalBlock is the store's own block size. A disk whose block size is not
	// pinned takes it from its first store.
	LogicalBlock int
}

// Disk is what is known of a disk.
type Disk struct {
	Identity
	// HasStore is set once SetStore or Adopt has recorded a store. From then on a
	// missing file must not be created: its volume may just be unmounted.
	HasStore    bool
	Fingerprint string
	Size        int64
	// FlushFailed is set from a failed flush until the operator reopens the disk.
	FlushFailed bool
	// Offline is set while the operator keeps the disk offline.
	Offline bool
}

// CheckStore returns ErrDifferentStore or ErrShrunk if s must not be served as
// this disk until an operator adopts it.
func (d Disk) CheckStore(s Store) error {
	switch {
	case d.Fingerprint != "" && s.Fingerprint != "" && d.Fingerprint != asText(s.Fingerprint):
		return fmt.Errorf("%w (it was %q and is now %q)", ErrDifferentStore, d.Fingerprint, s.Fingerprint)
	case s.Size < d.Size:
		return fmt.Errorf("%w from %d to %d bytes", ErrShrunk, d.Size, s.Size)
	}
	return nil
}

// asText makes a fingerprint survive JSON, which holds only UTF-8.
func asText(s string) string {
	if strings.ToValidUTF8(s, "") != s {
		return "hex:" + hex.EncodeToString([]byte(s))
	}
	return s
}

type hexBytes []byte

func (b hexBytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

func (b *hexBytes) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode(nil, text)
	return err
}

type diskRecord struct {
	Serial      string   `json:"serial"`
	NAA         hexBytes `json:"naa"`
	BlockSize   int      `json:"block_size"`
	HasStore    bool     `json:"has_store"`
	Fingerprint string   `json:"fingerprint"`
	Size        int64    `json:"size"`
	FlushFailed bool     `json:"flush_failed"`
	Offline     bool     `json:"offline"`
	// These were pinned when the disk was last served.
	PinnedSerial string   `json:"pinned_serial,omitempty"`
	PinnedNAA    hexBytes `json:"pinned_naa,omitempty"`
	PinnedEUI64  hexBytes `json:"pinned_eui64,omitempty"`
	PinnedT10    string   `json:"pinned_t10,omitempty"`
}

func (r *diskRecord) validate() error {
	switch {
	case r.Serial == "" || len(r.NAA) != 8 && len(r.NAA) != 16:
		return errors.New("no valid identity")
	case r.BlockSize != 512 && r.BlockSize != 4096:
		return fmt.Errorf("a block size of %d is not 512 or 4096", r.BlockSize)
	case r.Size < 0:
		return errors.New("a negative size")
	}
	return nil
}

func (r *diskRecord) disk(pins Pins) Disk {
	return Disk{
		Identity: pins.apply(Identity{Serial: r.Serial, NAA: r.NAA, BlockSize: r.BlockSize}),
		HasStore: r.HasStore, Fingerprint: r.Fingerprint, Size: r.Size,
		FlushFailed: r.FlushFailed, Offline: r.Offline,
	}
}

func (r *diskRecord) claim(pins Pins) claim {
	return claim{pins: pins, designators: r.disk(pins).designators(), served: r.served()}
}

func (r *diskRecord) setStore(s Store, pins Pins) {
	if pins.BlockSize != 0 {
		r.BlockSize = pins.BlockSize
	} else if !r.HasStore {
		r.BlockSize = max(r.BlockSize, s.LogicalBlock)
	}
	r.HasStore, r.Size = true, s.Size
	r.PinnedSerial, r.PinnedNAA, r.PinnedEUI64, r.PinnedT10 = pins.Serial, pins.NAA, pins.EUI64, pins.T10
	if s.Fingerprint != "" {
		r.Fingerprint = asText(s.Fingerprint)
	}
}

// Lookup returns a disk's record, with the pins of its claim if it has one. It
// writes nothing.
func (d *Dir) Lookup(key Key) (disk Disk, found bool, err error) {
	err = d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		var r diskRecord
		if found, err = f.load(&r); found {
			c, _ := d.claimOf(key)
			disk = r.disk(c.pins)
		}
		return err
	})
	return disk, found, err
}

// Claim puts a disk in use and returns its record, made at random if it had none.
// It fails with a *DuplicateError if another disk in use has the same serial or
// NAA, and with a *PredecessorError if another was last served with a pin. Claiming again
// replaces the pins; a failed call leaves the earlier claim.
func (d *Dir) Claim(key Key, pins Pins) (Disk, error) {
	var r diskRecord
	err := d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		earlier, had := d.claimOf(key)
		err := f.update(&r, func(found bool) error {
			if !found {
				first := Pins{Serial: pins.Serial, NAA: pins.NAA}.Fresh()
				r = diskRecord{Serial: first.Serial, NAA: first.NAA, BlockSize: 512}
			}
			if err := d.checkPredecessors(key, &r, pins); err != nil {
				return err
			}
			return d.setClaim(key, r.claim(pins))
		})
		if err != nil && (!had || d.setClaim(key, earlier) != nil) {
			d.Release(key)
		}
		return err
	})
	if err != nil {
		return Disk{}, err
	}
	return r.disk(pins), nil
}

// change edits the record of a disk in use.
func (d *Dir) change(key Key, edit func(*diskRecord, Pins) error) (disk Disk, err error) {
	err = d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		c, claimed := d.claimOf(key)
		if !claimed {
			return fmt.Errorf("%s: %w", key, ErrUnclaimed)
		}
		var r diskRecord
		err := f.update(&r, func(found bool) error {
			if !found {
				return &FileError{Path: f.path, Err: fmt.Errorf("%w (it was removed while in use)", ErrDamaged)}
			}
			return edit(&r, c.pins)
		})
		if err != nil {
			return err
		}
		disk = r.disk(c.pins)
		return d.setClaim(key, r.claim(c.pins))
	})
	return disk, err
}

// SetStore records the store that a disk is about to be served from, or its
// growth. It refuses what CheckStore refuses. The result has the block size to serve.
func (d *Dir) SetStore(key Key, s Store) (Disk, error) {
	return d.change(key, func(r *diskRecord, pins Pins) error {
		if err := r.disk(pins).CheckStore(s); err != nil {
			return err
		}
		r.setStore(s, pins)
		return nil
	})
}

// SetIdentity replaces a disk's saved identity by that of a shared store. An empty NAA changes none.
func (d *Dir) SetIdentity(key Key, id Identity) (Disk, error) {
	return d.change(key, func(r *diskRecord, _ Pins) error {
		if r.Serial, r.BlockSize = id.Serial, id.BlockSize; len(id.NAA) != 0 {
			r.NAA = id.NAA
		}
		return r.validate()
	})
}

// Adoption says who a disk is once it has adopted a store.
type Adoption uint8

const (
	// KeepIdentity shows hosts the same disk, with its reservations.
	KeepIdentity Adoption = iota
	// NewIdentity shows them another disk, with no reservations and no failed flush.
	NewIdentity
)

// Adopt accepts s as the disk's store, whatever CheckStore says of it.
func (d *Dir) Adopt(key Key, s Store, how Adoption) (Disk, error) {
	if how == NewIdentity { // fail now if they could not be cleared below
		if _, err := d.Reservations(key).Load(); err != nil {
			return Disk{}, err
		}
	}
	disk, err := d.change(key, func(r *diskRecord, pins Pins) error {
		if how == NewIdentity {
			if pins.FixIdentity() {
				return ErrPinned
			}
			r.Serial, r.NAA = newIdentity()
			r.FlushFailed = false
			r.BlockSize = max(r.BlockSize, s.LogicalBlock)
		}
		r.Fingerprint = ""
		r.setStore(s, pins)
		return nil
	})
	// Reservations go last: a crash in between must not leave the old disk unfenced.
	if err == nil && how == NewIdentity {
		err = d.Reservations(key).Clear()
	}
	return disk, err
}

// SetFlushFailed records that a flush has failed, or that the operator has reopened
// the disk. It needs no claim, since a disk's last flush comes after its release.
func (d *Dir) SetFlushFailed(key Key, failed bool) error {
	return d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		var r diskRecord
		return f.update(&r, func(found bool) error {
			if !found {
				return fmt.Errorf("%s: %w", key, ErrUnclaimed)
			}
			r.FlushFailed = failed
			return nil
		})
	})
}

// SetOffline records that the operator has taken the disk offline, or put it back.
func (d *Dir) SetOffline(key Key, offline bool) error {
	_, err := d.change(key, func(r *diskRecord, _ Pins) error {
		r.Offline = offline
		return nil
	})
	return err
}
