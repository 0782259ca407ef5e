package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/mmc"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// Drive says whether a disk's medium can be taken out, and what kind it is.
type Drive string

// The kinds of drive.
const (
	// Fixed is an ordinary disk.
	Fixed Drive = ""
	// Removable is a disk whose medium can be ejected.
	Removable Drive = "removable"
	// Optical is a CD-ROM drive. Its store is the disc, which has 2048-byte blocks and is never written.
	Optical Drive = "cdrom"
)

// Tray is where the medium of a drive is. Hosts can reach it only while neither field is set.
type Tray struct {
	// Open is what a host's eject sets and its load clears.
	Open bool `json:"open,omitempty"`
	// Empty says that the operator has taken the medium out, so that a load finds none.
	Empty bool `json:"empty,omitempty"`
}

// Tray returns the disk's tray, and the hosts that prevent the removal of its medium.
func (d *Disk) Tray() (tray Tray, lockedBy []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.state.Load().tray, d.lockersLocked()
}

// SetTray moves the tray whatever hosts have locked, and tells them. Commands that are in the
// store go on; Flush waits for them. A Fixed disk has no tray, and is left as it is.
func (d *Disk) SetTray(tray Tray) {
	d.update(func(s *diskState) { s.setTray(tray) })
}

// EmptyTray takes the medium out as SetTray would, unless it is loaded and locked. Then it returns the hosts that have locked it.
func (d *Disk) EmptyTray() (lockedBy []string) {
	d.update(func(s *diskState) {
		if s.loaded() {
			lockedBy = d.lockersLocked()
		}
		if len(lockedBy) == 0 {
			s.setTray(Tray{Empty: true})
		}
	})
	return lockedBy
}

func (d *Disk) lockersLocked() (hosts []string) {
	for _, at := range d.attached {
		if at.prevents.Load() {
			hosts = append(hosts, at.nexus.host.Load().name)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// setTray follows any change of the configuration too.
func (s *diskState) setTray(tray Tray) {
	if s.Drive == Fixed {
		tray = Tray{}
	}
	s.tray, s.unloaded = tray, 0
	// A CD-ROM drive whose image cannot be opened is empty. Hosts would wait for one that is becoming ready.
	if tray != (Tray{}) || s.Drive == Optical && !s.described() {
		s.unloaded = needMedium | tellsCapacity
	}
}

// loaded reports whether hosts can read the medium.
func (s *diskState) loaded() bool { return s.unloaded == 0 && s.Store != nil }

func (s *diskState) noMedium() sense.Code {
	switch {
	case s.Drive != Optical:
		return sense.NoMedium
	case s.tray.Open:
		return sense.NoMediumTrayOpen
	}
	return sense.NoMediumTrayClosed
}

// announceMediumLocked comes before next is published, so that no command reaches a new medium while its host is untold.
func (d *Disk) announceMediumLocked(old, next *diskState) {
	arrives := next.loaded() && old.unloaded != 0
	optical := next.Drive == Optical
	replaced := optical && (next.firstStore() != old.firstStore() || next.blocks != old.blocks)
	if optical {
		arrives = next.loaded() && (!old.loaded() || replaced)
	}
	for _, at := range d.attached {
		switch {
		case arrives:
			at.mediaEvent, at.otherDisc = mmc.NewMedia, false
			at.pending.raise(attentionBecameReady)
		case old.loaded() && next.unloaded != 0:
			untold := at.pending.take(1<<attentionBecameReady) != sense.None
			at.mediaEvent, at.otherDisc = mmc.MediaRemoval, replaced || optical && untold
		case replaced:
			at.otherDisc = true
		}
	}
}

// commands returns the disk's command table.
func (s *diskState) commands() *specIndex {
	switch s.Drive {
	case Fixed:
		return specs
	case Optical:
		return opticalSpecs
	default:
		return removableSpecs
	}
}
