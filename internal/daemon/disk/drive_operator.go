package disk

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// eject takes the medium out, so that no host can load it.
func (d *Disk) eject(force bool) error {
	if err := d.readyDrive(); err != nil {
		return err
	}
	return d.changeMedium(state.Medium{Empty: true}, force)
}

// insert puts an image into a CD-ROM drive in place of any other, or a removable disk's medium back.
// Without a path a drive gets the image that it has, or else that of its entry.
func (d *Disk) insert(path string, force bool) error {
	if err := d.readyDrive(); err != nil {
		return err
	}
	entry := *d.entry.Load()
	if !d.optical() {
		if own := d.wanted().Path; path != "" && filepath.Clean(path) != filepath.Clean(own) {
			return admin.Reject("a removable disk has one medium, %q, since hosts know its data by the disk's identity; leave the path out", own)
		}
		if err := d.checkOwnMedium(); err != nil {
			return err
		}
		return d.changeMedium(state.Medium{}, force)
	}
	path = cmp.Or(path, d.mediumUnder(entry).ISO, entry.Path)
	if err := d.tryImage(path); err != nil {
		return &admin.RejectedError{Err: err}
	}
	return d.changeMedium(state.Medium{ISO: path}, force)
}

// checkOwnMedium says why a removable disk would not serve what is at its path.
func (d *Disk) checkOwnMedium() error {
	if d.state != admin.DiskOnline {
		if err := d.reconcile(operatorWait); err != nil {
			return admin.Reject("nothing was inserted: %w", err)
		}
	}
	d.watchAndSave()
	if where := d.findings.Load().where; where.Displaced {
		return admin.Reject("nothing was inserted: %s; or, to give up that data for a new file at the path, run `srptd disk adopt %s --new-identity --force`; then insert again",
			where.Problem, d.name)
	}
	return nil
}

func (d *Disk) readyDrive() error {
	if d.passesThrough() {
		return admin.Reject("it is a real device, whose medium its host changes; there, run `mt offline` for a tape, `mtx` for a changer or `eject` for a disc")
	}
	if DriveOf(*d.entry.Load()) == scsi.Fixed {
		return admin.Reject(`it has no medium to change; that needs type = "cdrom" or removable = true`)
	}
	if err := d.loadMedium(); err != nil {
		return &admin.RejectedError{Err: err}
	}
	return nil
}

// tryImage finds what is wrong with an image while hosts still have the old one.
func (d *Disk) tryImage(path string) error {
	if path == "" {
		return errors.New("the drive is empty and its [[disk]] table has no path, so name an ISO file")
	}
	if parsed, err := config.NewDisk(d.name, path); err != nil || parsed.Kind != config.StorePath || parsed.Path != path {
		return fmt.Errorf("%q is not the absolute path of a file", path)
	}
	request := Request{Entry: d.wanted(), Log: d.log}
	request.Entry.Path = path
	provider := d.env.NewProvider(request.Entry)
	defer provider.Close()
	found, err := provider.Examine(request)
	if err != nil {
		return err
	}
	if key, used := d.env.Dir.UserOf(found); used {
		return fmt.Errorf("%q is the store of disk %s", path, key)
	}
	if d.store != nil && path == d.openedAs.Path {
		return nil // A device cannot be opened twice.
	}
	store, _, err := provider.Open(request)
	if err != nil {
		return err
	}
	return store.Close()
}

// changeMedium leaves the drive as it was if it fails before the record is saved.
func (d *Disk) changeMedium(next state.Medium, force bool) error {
	defer d.trayMoved()
	if d.optical() || next.Empty {
		if err := d.takeMediumOut(force); err != nil {
			return err
		}
	}
	var err error
	if !d.optical() && next.Empty {
		err = d.flushUnit()
	}
	if err == nil {
		err = d.recordMedium(next)
	}
	if err != nil || !d.optical() {
		d.showTray()
		return err
	}
	return d.settle(d.withdraw(admin.DiskOpening, nil))
}

func (d *Disk) recordMedium(next state.Medium) error {
	d.drive.mu.Lock()
	defer d.drive.mu.Unlock()
	next.Configured, next.CDROM = d.mediumUnder(*d.entry.Load()).Configured, d.optical()
	if err := d.saveMediumLocked(next); err != nil {
		return err
	}
	if !next.Empty {
		d.log.WithField("path", d.wanted().Path).Info("medium inserted")
	}
	return nil
}

func (d *Disk) takeMediumOut(force bool) error {
	if force {
		d.unit.SetTray(scsi.Tray{Empty: true})
	} else if hosts := d.unit.EmptyTray(); len(hosts) != 0 {
		return admin.Reject("its medium is locked in by host %s; unmount it and run `eject` there, or add --force to take it from under that host",
			strings.Join(hosts, ", "))
	}
	return nil
}
