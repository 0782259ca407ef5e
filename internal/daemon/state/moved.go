package state

import (
	"encoding/json"
)

// Moved says that a disk whose configuration has the path From is served from To.
type Moved struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// movedVersion is the format of the record of a disk that has moved. The first release
// refuses it, where it would overlook the move. All other files have formatVersion.
const movedVersion = 2

func newestVersion(k kind) int {
	if k == kindDisk {
		return movedVersion
	}
	return formatVersion
}

func versionOf(k kind, body []byte) int {
	var r struct {
		Moved Moved `json:"moved"`
	}
	if k == kindDisk && json.Unmarshal(body, &r) == nil && r.Moved != (Moved{}) {
		return movedVersion
	}
	return formatVersion
}

// Move makes s the disk's store, whatever CheckStore says of it, and notes how it is found. This
// one write decides which of a move's two copies is the disk. After an error it may be either.
func (d *Dir) Move(key Key, s Store, moved Moved) (Disk, error) {
	if moved.From == moved.To {
		moved = Moved{}
	}
	return d.change(key, func(r *diskRecord, pins Pins) error {
		r.setStore(s, pins)
		r.Moved = moved
		return nil
	})
}

// SettleMove records that the disk's configuration leads to its store again.
func (d *Dir) SettleMove(key Key) (Disk, error) {
	return d.change(key, func(r *diskRecord, _ Pins) error {
		r.Moved = Moved{}
		return nil
	})
}

// Confirm returns a disk's record once that is sure to outlast a crash, also if its last write has failed halfway.
// It is zero if there is none.
func (d *Dir) Confirm(key Key) (disk Disk, err error) {
	err = d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		var r diskRecord
		if _, err := f.load(&r); err != nil {
			return err
		}
		c, _ := d.claimOf(key)
		disk = r.disk(c.pins)
		return f.syncEntry()
	})
	return disk, err
}

// Same reports whether two descriptions are of one store.
func (s Store) Same(other Store) bool {
	a, b := s.saved(), other.saved()
	if a.Fingerprint == "" && a.Path == "" {
		return false
	}
	return a.Fingerprint == b.Fingerprint && a.Path == b.Path && (a.Volume == b.Volume || a.Volume == "" || b.Volume == "")
}

// UserOf returns the disk in use that was last served from s, even if it is not open now.
func (d *Dir) UserOf(s Store) (key Key, found bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, c := range d.claims {
		if r := &c.record; s.Same(Store{Fingerprint: r.Fingerprint, Volume: r.Volume, Path: r.Path}) {
			return key, true
		}
	}
	return Key{}, false
}
