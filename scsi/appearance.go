package scsi

import (
	"fmt"
	"time"

	"github.com/srptd/srptd/backing"
)

const appearanceVersion = 1

// Appearance is how a disk looks to hosts. With it, a disk that has no store shows
// itself as another machine's does. It may be stored and sent as JSON.
type Appearance struct {
	// Version is that of the format.
	Version int `json:"version"`

	// These are as in DiskConfig.
	Identity         Identity      `json:"identity"`
	BlockSize        int           `json:"block_size"`
	PhysicalBlock    int           `json:"physical_block"`
	ReadOnly         bool          `json:"read_only"`
	Writeback        bool          `json:"writeback"`
	Thick            bool          `json:"thick"`
	Thresholds       bool          `json:"thresholds,omitempty"`
	KeepReservations bool          `json:"keep_reservations"`
	MaxAge           time.Duration `json:"max_age"`
	AtomicSize       int           `json:"atomic_size,omitempty"`
	Drive            Drive         `json:"drive,omitempty"`

	Tray Tray `json:"tray,omitzero"`

	// Store has no Volume, which means nothing on another machine.
	Store backing.Info `json:"store"`
}

// Appearance returns how the disk looks, or false if it has neither a store nor an appearance.
func (d *Disk) Appearance() (Appearance, bool) {
	s := d.state.Load()
	if !s.described() {
		return Appearance{}, false
	}
	a := Appearance{
		Version: appearanceVersion, Identity: s.Identity, BlockSize: s.BlockSize, PhysicalBlock: s.PhysicalBlock,
		ReadOnly: s.ReadOnly, Writeback: s.Writeback, Thick: s.Thick, KeepReservations: s.KeepReservations, MaxAge: s.MaxAge,
		Thresholds: s.Thresholds, AtomicSize: s.AtomicSize, Drive: s.Drive, Tray: s.tray, Store: s.info,
	}
	a.Store.Volume = 0
	return a, true
}

func (a *Appearance) checkVersion() error {
	if a != nil && a.Version != appearanceVersion {
		return fmt.Errorf("the disk's description has version %d, and this program reads version %d", a.Version, appearanceVersion)
	}
	return nil
}

// shown returns c as hosts are to see it, and what is known of its store. The result has an Appearance only if that applies.
func (c DiskConfig) shown() (DiskConfig, backing.Info) {
	a := c.Appearance
	switch {
	case c.Store != nil:
		c.Appearance = nil
		return c, c.Store.Info()
	case a == nil:
		return c, backing.Info{}
	}
	c.Identity, c.BlockSize, c.PhysicalBlock, c.MaxAge = a.Identity, a.BlockSize, a.PhysicalBlock, a.MaxAge
	c.ReadOnly, c.Writeback, c.Thick, c.KeepReservations = a.ReadOnly, a.Writeback, a.Thick, a.KeepReservations
	c.Thresholds, c.AtomicSize, c.Drive = a.Thresholds, a.AtomicSize, a.Drive
	return c, a.Store
}

// described reports whether the disk's size and traits are known.
func (c DiskConfig) described() bool { return c.Store != nil || c.Appearance != nil }
