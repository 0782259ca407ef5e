package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"path/filepath"
)

const kindMedium kind = "medium"

// Medium is what is in a CD-ROM drive or a removable disk, once a host or the operator has changed that.
type Medium struct {
	// CDROM tells a drive's record from a removable disk's. A drive has one from its first start.
	CDROM bool `json:"cdrom,omitempty"`
	// Configured is the path that a CD-ROM drive's table had then. Under any other, the record is out of date.
	Configured string `json:"configured,omitempty"`
	// ISO is the image in a CD-ROM drive, if it has one.
	ISO string `json:"iso,omitempty"`
	// Open is set from a host's eject until a load. Empty is set from the operator's eject until an insert.
	Open  bool `json:"open"`
	Empty bool `json:"empty"`
}

func (m *Medium) validate() error {
	if m.ISO != "" && (m.Empty || !filepath.IsAbs(m.ISO)) {
		return errors.New("no valid image")
	}
	return nil
}

// Medium returns a disk's record of its medium, if it has one.
func (d *Dir) Medium(key Key) (m Medium, found bool, err error) {
	err = d.with(key.fileName(kindMedium), kindMedium, func(f file) error {
		found, err = f.load(&m)
		return err
	})
	return m, found, err
}

// SetMedium replaces that record.
func (d *Dir) SetMedium(key Key, m Medium) error {
	return d.with(key.fileName(kindMedium), kindMedium, func(f file) error {
		if _, err := f.read(); err != nil {
			return err
		}
		body, err := json.MarshalIndent(m, "", "  ")
		if err := cmp.Or(err, m.validate()); err != nil {
			return err
		}
		return f.write(append(body, '\n'))
	})
}
