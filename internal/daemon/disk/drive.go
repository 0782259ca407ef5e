package disk

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// A CD-ROM drive or a removable disk is online with its medium in or out. A removable disk
// has one store, which stays open. A CD-ROM drive's is whichever image is in it, and is not
// on the disk's record: hosts know the drive, and are told when its disc changes.

// DiscBlock is the block size of a CD-ROM.
const DiscBlock = 2048

// drive keeps the record of a disk's medium. Hosts change it too, so it has a lock of its own,
// which is never held while a store is waited for.
type drive struct {
	dir *state.Dir
	// read says that the record has been read for good. It is under the disk's lock.
	read bool

	mu     sync.Mutex // keeps the unit's tray in step with medium
	medium atomic.Pointer[state.Medium]
}

// DriveOf returns the kind of drive that an entry asks for.
func DriveOf(entry config.Disk) scsi.Drive {
	switch {
	case entry.Type == config.TypeCDROM:
		return scsi.Optical
	case entry.Removable:
		return scsi.Removable
	}
	return scsi.Fixed
}

func (d *Disk) optical() bool { return d.entry.Load().Type == config.TypeCDROM }

// blockSizeOf returns the block size that hosts are shown.
func blockSizeOf(entry config.Disk, record state.Disk) int {
	if entry.Type == config.TypeCDROM {
		return DiscBlock
	}
	return cmp.Or(record.BlockSize, 512)
}

// mediumUnder returns the medium that the disk has under an entry as the files have it.
func (d *Disk) mediumUnder(entry config.Disk) state.Medium {
	var fresh state.Medium
	if entry.Type == config.TypeCDROM {
		fresh = state.Medium{CDROM: true, Configured: entry.Path, ISO: entry.Path, Empty: entry.Path == ""}
	}
	if m := d.drive.medium.Load(); m != nil && m.Configured == fresh.Configured {
		return *m
	}
	return fresh
}

// placed returns an entry as the files have it, with the path of the store that it stands for.
func (d *Disk) placed(moved state.Moved, entry config.Disk) config.Disk {
	if entry.Type != config.TypeCDROM {
		return placedBy(moved, entry)
	}
	entry.Path = d.mediumUnder(entry).ISO
	return entry
}

// readMedium takes the record, if the entry has a use for it and there is one.
func (d *Disk) readMedium(entry config.Disk) error {
	if DriveOf(entry) == scsi.Fixed {
		return nil
	}
	m, found, err := d.env.Dir.Medium(d.key)
	if found {
		d.drive.medium.Store(&m)
	}
	return err
}

// loadMedium reads the record once. It replaces one that the entry has outdated, which
// would otherwise count again if the old path came back. A CD-ROM drive always gets one, for checkType.
func (d *Disk) loadMedium() error {
	d.drive.mu.Lock()
	defer d.drive.mu.Unlock()
	entry := *d.entry.Load()
	if err := d.checkType(entry); err != nil {
		return err
	}
	if !d.drive.read {
		if err := d.readMedium(entry); err != nil {
			return err
		}
		d.drive.read, d.drive.dir = true, d.env.Dir
	}
	if saved, now := d.drive.medium.Load(), d.mediumUnder(entry); saved != nil && *saved != now || saved == nil && now.CDROM {
		return d.saveMediumLocked(now)
	}
	return nil
}

var (
	errWasDrive = errors.New(`hosts know it as a CD-ROM drive, and would be able to write to its image; put type = "cdrom" back and restart, or give it another name`)
	errWasDisk  = errors.New(`it has been served from a real store, so it cannot have type = "cdrom"; take that out, or give it another name, and restart`)
)

// checkType keeps a drive from becoming a disk under the same identity, and the reverse.
func (d *Disk) checkType(entry config.Disk) error {
	optical := entry.Type == config.TypeCDROM
	if optical && d.record.HasStore {
		return errWasDisk
	}
	if optical || d.record.HasStore || d.drive.read {
		return nil
	}
	m, _, err := d.env.Dir.Medium(d.key)
	if _, damaged := errors.AsType[*state.FileError](err); damaged {
		return err
	}
	if m.CDROM {
		return errWasDrive
	}
	return nil
}

func (d *Disk) saveMediumLocked(m state.Medium) error {
	if err := d.drive.dir.SetMedium(d.key, m); err != nil {
		return err
	}
	d.drive.medium.Store(&m)
	return nil
}

// showTray comes before the store that goes with the medium is shown.
func (d *Disk) showTray() {
	if entry := *d.entry.Load(); DriveOf(entry) != scsi.Fixed {
		d.drive.mu.Lock()
		defer d.drive.mu.Unlock()
		m := d.mediumUnder(entry)
		d.unit.SetTray(scsi.Tray{Open: m.Open, Empty: m.Empty})
	}
}

// saveTray is the unit's SaveTray. It does not wait for the disk's operations, which wait for the command.
func (d *Disk) saveTray(open bool, done func(error)) {
	go func() {
		d.drive.mu.Lock()
		defer d.drive.mu.Unlock()
		m, err := d.mediumUnder(*d.entry.Load()), state.ErrUnclaimed
		m.Open = open
		if d.drive.dir != nil {
			err = d.saveMediumLocked(m)
		}
		if err != nil {
			d.log.WithFields(logrus.Fields{"reason": err.Error()}).Error("a host's eject or load failed, since it could not be saved")
		}
		done(err)
		d.trayMoved()
	}()
}

func (d *Disk) trayMoved() {
	if d.env.Pair != nil {
		d.env.Pair.Changed()
	}
}

// LockedAgainst returns the hosts that have locked in a disc which an entry would replace.
func (d *Disk) LockedAgainst(entry config.Disk) []string {
	tray, lockedBy := d.unit.Tray()
	if !d.optical() || tray != (scsi.Tray{}) || !d.Reopens(entry) {
		return nil
	}
	return lockedBy
}

// DescribeDrive adds a unit's medium to its status.
func DescribeDrive(unit *scsi.Disk, kind scsi.Drive, status *admin.Disk) {
	if kind == scsi.Fixed {
		return
	}
	tray, lockedBy := unit.Tray()
	status.Drive = &admin.Drive{Type: string(kind), Medium: admin.MediumLoaded, LockedBy: append([]string{}, lockedBy...)}
	unreadable := status.State.Retried() && status.State != admin.DiskOpening
	switch {
	case (tray.Empty || unreadable) && kind == scsi.Optical:
		status.Drive.Medium, status.Size = admin.MediumNone, 0
	case tray.Empty:
		status.Drive.Medium = admin.MediumNone
	case tray.Open:
		status.Drive.Medium = admin.MediumEjected
	}
}
