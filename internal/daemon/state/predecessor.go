package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// PredecessorError says that a disk pins the identity under which hosts last saw another.
// They would take it for that disk, although it has neither its reservations nor the
// record of its store.
type PredecessorError struct {
	Field, Value string
	// Old and New are the paths of the two disks' files, without their endings.
	Old, New string
}

func (e *PredecessorError) Error() string {
	return fmt.Sprintf("hosts know the %s %q as another disk, whose state and reservations are in %s.*; "+
		"if this is that disk, stop srptd and rename those files to %s.*, and otherwise pin another, or move them away once no host has that disk", e.Field, e.Value, e.Old, e.New)
}

// served returns the designators that hosts were last shown.
func (r *diskRecord) served() []designator {
	if !r.HasStore {
		return nil
	}
	id := r.disk(Pins{Serial: r.PinnedSerial, NAA: r.PinnedNAA})
	return Pins{Serial: id.Serial, NAA: id.NAA, EUI64: r.PinnedEUI64, T10: r.PinnedT10}.designators()
}

// stem returns the path of a disk's files, without their endings.
func (d *Dir) stem(name string) string {
	return strings.TrimSuffix(filepath.Join(d.path, name), "."+string(kindDisk))
}

// checkPredecessors returns a *PredecessorError if a disk was last served with a designator
// that fresh gives to another. It reads the records that inUse lacks, unless fresh is empty.
func (d *Dir) checkPredecessors(fresh map[designator]Key, inUse map[Key]claim) error {
	if len(fresh) == 0 {
		return nil
	}
	entries, err := os.ReadDir(filepath.Join(d.path, disksDir))
	if err != nil {
		return fmt.Errorf("reading state: %w", err)
	}
	claims := make(map[string]claim, len(inUse))
	for key, c := range inUse {
		claims[key.fileName(kindDisk)] = c
	}
	for _, entry := range entries {
		name := filepath.Join(disksDir, entry.Name())
		if !strings.HasSuffix(name, "."+string(kindDisk)) {
			continue
		}
		other, claimed := claims[name]
		if !claimed {
			other.record, err = d.peek(name)
			if err != nil {
				return err
			}
		}
		for _, des := range other.record.served() {
			key, wanted := fresh[des]
			duplicate := wanted && claimed && slices.Contains(other.designators(), des) // That has an error of its own.
			if wanted && !duplicate && key.fileName(kindDisk) != name {
				return &PredecessorError{Field: des.field, Value: des.value, Old: d.stem(name), New: d.stem(key.fileName(kindDisk))}
			}
		}
	}
	return nil
}

// peek needs no lock, since files are replaced whole. A damaged record stops only its own disk.
func (d *Dir) peek(name string) (diskRecord, error) {
	var r diskRecord
	_, err := file{path: filepath.Join(d.path, name), kind: kindDisk}.load(&r)
	if _, damaged := errors.AsType[*FileError](err); damaged {
		return diskRecord{}, nil
	}
	return r, err
}
