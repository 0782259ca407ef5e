package state

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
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
	// Fingerprint is opaque, and empty where the system offers nothing lasting.
	Fingerprint string
	// Volume tells apart stores of one fingerprint, such as a file and its twin in a ZFS clone.
	Volume string
	// Path is all that a store without a fingerprint is known by: its backing.Identity.Key.
	Path string
	Size int64
	// LogicalBlock is the store's own block size. A disk whose block size is not
	// pinned takes it from its first store.
	LogicalBlock int
	Standing     Standing
	// ShowsCache is set if hosts are shown a write cache, and none is known to have been shown otherwise.
	ShowsCache bool
}

// Standing says how a store relates to the path that it was opened by.
type Standing uint8

const (
	// Found is a store that the path has just led to.
	Found Standing = iota
	// InPlace is one that has been open since it was last recorded, and that the path still leads to.
	InPlace
	// Displaced is such a store that has been moved, deleted or replaced.
	Displaced
)

// DiskID stands for a disk's data as hosts know it. It outlasts a change of name or of pinned
// designators, but not a new identity or another block size.
type DiskID string

// Disk is what is known of a disk.
type Disk struct {
	Identity
	// saved is the record's own identity, without the pins.
	saved Identity
	// HasStore is set once SetStore or Adopt has recorded a store. From then on a
	// missing file must not be created: its volume may just be unmounted.
	HasStore bool
	// Store is the one last served. Its LogicalBlock and ShowsCache are not kept, and it is Found unless Displaced.
	Store Store
	// CapPhysicalBlock is set for a disk whose hosts have never been told of a physical block above 4096.
	CapPhysicalBlock bool
	// AlwaysWriteback is set for a disk whose hosts have never been shown it without a write cache. One
	// whose identity was pinned or taken from elsewhere may have been, by another target.
	AlwaysWriteback bool
	// FlushFailed is set from a failed flush until the operator reopens the disk.
	FlushFailed bool
	// Offline is set while the operator keeps the disk offline.
	Offline bool
	// Moved is set from a move of the disk until its configuration has followed.
	Moved Moved
}

// Shared reports whether the disk was last served from a store that other targets serve too.
func (d Disk) Shared() bool { return strings.HasPrefix(d.Store.Fingerprint, "rbd:") }

// Has reports whether SetIdentity(id) would change nothing.
func (d Disk) Has(id Identity) bool {
	return d.HasStore && d.saved.Serial == id.Serial && d.BlockSize == id.BlockSize && (len(id.NAA) == 0 || bytes.Equal(d.saved.NAA, id.NAA))
}

// ID returns "" for a disk that has no record yet. It is saved, so its spelling must not change.
func (d Disk) ID() DiskID {
	if d.saved.Serial == "" {
		return ""
	}
	return DiskID(fmt.Sprintf("%s/%x/%d", d.saved.Serial, d.saved.NAA, d.BlockSize))
}

// CheckStore returns ErrDifferentStore or ErrShrunk if s must not be served as
// this disk until an operator adopts it.
func (d Disk) CheckStore(s Store) error {
	was, now := d.Store, s.saved()
	var smaller string
	if now.Size < was.Size {
		smaller = fmt.Sprintf(", with only %d of %d bytes", now.Size, was.Size)
	}
	differs := func(was, now string) error {
		return fmt.Errorf("%w (it was %s and is now %s%s)", ErrDifferentStore, described(was), described(now), smaller)
	}
	// The first release recorded neither a volume nor a path, so an empty one matches any.
	switch {
	case !d.HasStore:
	case was.Fingerprint != now.Fingerprint:
		return differs(was.Fingerprint, now.Fingerprint)
	case was.Volume != "" && was.Volume != now.Volume:
		return differs("on "+was.Volume, "on "+now.Volume)
	case was.Path != "" && was.Path != now.Path:
		return differs(was.Path, now.Path)
	case was.Fingerprint == "" && was.Standing == Displaced && s.Standing == Found:
		return fmt.Errorf("%w (that one was moved or deleted while it was served, and has no fingerprint by which `reopen` could know it again)", ErrDifferentStore)
	case now.Size < was.Size:
		return fmt.Errorf("%w from %d to %d bytes", ErrShrunk, was.Size, now.Size)
	}
	return nil
}

func described(mark string) string {
	if mark == "" {
		return "one without a fingerprint"
	}
	return strconv.Quote(mark)
}

// saved returns what a record keeps of s.
func (s Store) saved() Store {
	if s.Fingerprint != "" {
		s.Path = ""
	}
	return Store{Fingerprint: asText(s.Fingerprint), Volume: asText(s.Volume), Path: asText(s.Path), Size: s.Size, Standing: s.Standing}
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
	// The first release ignores these, and a record of its own lacks them.
	Volume           string `json:"volume,omitempty"`
	Path             string `json:"path,omitempty"`
	Displaced        bool   `json:"displaced,omitempty"`
	CapPhysicalBlock bool   `json:"cap_physical_block,omitempty"`
	AlwaysWriteback  bool   `json:"always_writeback,omitempty"`
	// A record that has this is of movedVersion.
	Moved Moved `json:"moved,omitzero"`
}

func (r *diskRecord) validate() error {
	switch {
	case r.Serial == "" || len(r.NAA) != 8 && len(r.NAA) != 16:
		return errors.New("no valid identity")
	case r.BlockSize != 512 && r.BlockSize != 4096:
		return fmt.Errorf("a block size of %d is not 512 or 4096", r.BlockSize)
	case r.Size < 0:
		return errors.New("a negative size")
	case (r.Moved.From == "") != (r.Moved.To == ""):
		return errors.New("half of a move")
	}
	return nil
}

// exists is false for the zero record.
func (r *diskRecord) exists() bool { return r.Serial != "" }

func (r *diskRecord) disk(pins Pins) Disk {
	store := Store{Fingerprint: r.Fingerprint, Volume: r.Volume, Path: r.Path, Size: r.Size}
	if r.Displaced {
		store.Standing = Displaced
	}
	return Disk{
		Identity: pins.apply(Identity{Serial: r.Serial, NAA: r.NAA, BlockSize: r.BlockSize}),
		saved:    Identity{Serial: r.Serial, NAA: r.NAA},
		HasStore: r.HasStore, Store: store, CapPhysicalBlock: r.CapPhysicalBlock || !r.HasStore,
		AlwaysWriteback: r.AlwaysWriteback && !pins.FixIdentity(), FlushFailed: r.FlushFailed, Offline: r.Offline,
		Moved: r.Moved,
	}
}

func (r *diskRecord) setStore(s Store, pins Pins) {
	if pins.BlockSize != 0 {
		r.BlockSize = pins.BlockSize
	} else if !r.HasStore {
		r.BlockSize = max(r.BlockSize, s.LogicalBlock)
	}
	r.CapPhysicalBlock = r.CapPhysicalBlock || !r.HasStore
	r.AlwaysWriteback = (r.AlwaysWriteback || !r.HasStore) && s.ShowsCache && !pins.FixIdentity()
	s = s.saved()
	r.HasStore, r.Fingerprint, r.Volume, r.Path, r.Size, r.Displaced = true, s.Fingerprint, s.Volume, s.Path, s.Size, s.Standing == Displaced
	r.PinnedSerial, r.PinnedNAA, r.PinnedEUI64, r.PinnedT10 = pins.Serial, pins.NAA, pins.EUI64, pins.T10
}

// Lookup returns a disk's record, with the pins of its claim if it has one. It
// writes nothing.
func (d *Dir) Lookup(key Key) (disk Disk, found bool, err error) {
	err = d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		var r diskRecord
		found, err = f.load(&r)
		if found {
			c, _ := d.claimOf(key)
			disk = r.disk(c.pins)
		}
		return err
	})
	return disk, found, err
}

// change edits the record of a disk in use. One that was removed meanwhile is written again.
func (d *Dir) change(key Key, edit func(*diskRecord, Pins) error) (disk Disk, err error) {
	err = d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		c, _ := d.claimOf(key)
		if !c.record.exists() {
			return fmt.Errorf("%s: %w", key, ErrUnclaimed)
		}
		var r diskRecord
		err := f.update(&r, func(found bool) error {
			if !found {
				r = c.record
			}
			return edit(&r, c.pins)
		})
		if err != nil {
			return err
		}
		disk = r.disk(c.pins)
		return d.updateClaim(key, r)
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
		r.Serial, r.BlockSize, r.AlwaysWriteback = id.Serial, id.BlockSize, false
		if len(id.NAA) != 0 {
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
			r.FlushFailed, r.CapPhysicalBlock = false, true
			r.BlockSize = max(r.BlockSize, s.LogicalBlock)
		}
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
		c, _ := d.claimOf(key)
		var r diskRecord
		err := f.update(&r, func(found bool) error {
			if !found {
				r = c.record
			}
			if !r.exists() {
				return fmt.Errorf("%s: %w", key, ErrUnclaimed)
			}
			r.FlushFailed = failed
			return nil
		})
		if err != nil {
			return err
		}
		return d.updateClaim(key, r)
	})
}

// EndAlwaysWriteback records that a host has been shown the disk without a write cache.
func (d *Dir) EndAlwaysWriteback(key Key) error {
	_, err := d.change(key, func(r *diskRecord, _ Pins) error {
		r.AlwaysWriteback = false
		return nil
	})
	return err
}

// SetOffline records that the operator has taken the disk offline, or put it back.
func (d *Dir) SetOffline(key Key, offline bool) error {
	_, err := d.change(key, func(r *diskRecord, _ Pins) error {
		r.Offline = offline
		return nil
	})
	return err
}
