package state

import (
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
		"if this is that disk, stop srptd and rename those files to %s.*, and otherwise remove them", e.Field, e.Value, e.Old, e.New)
}

// served returns the designators that hosts were last shown.
func (r *diskRecord) served() []designator {
	if !r.HasStore {
		return nil
	}
	id := r.disk(Pins{Serial: r.PinnedSerial, NAA: r.PinnedNAA})
	return Pins{Serial: id.Serial, NAA: id.NAA, EUI64: r.PinnedEUI64, T10: r.PinnedT10}.designators()
}

// checkPredecessors returns a *PredecessorError if another disk was last served with
// one of the pins. It reads the directory only for a pin that is new to r.
func (d *Dir) checkPredecessors(key Key, r *diskRecord, pins Pins) error {
	earlier, _ := d.claimOf(key)
	known := slices.Concat(earlier.pins.designators(), r.served())
	fresh := slices.DeleteFunc(pins.designators(), func(des designator) bool { return slices.Contains(known, des) })
	if len(fresh) == 0 {
		return nil
	}
	entries, err := os.ReadDir(filepath.Join(d.path, disksDir))
	if err != nil {
		return fmt.Errorf("reading state: %w", err)
	}
	const ending = "." + string(kindDisk)
	stem := func(name string) string { return strings.TrimSuffix(filepath.Join(d.path, name), ending) }
	own, claims := key.fileName(kindDisk), d.claimsByFile()
	for _, entry := range entries {
		name := filepath.Join(disksDir, entry.Name())
		if !strings.HasSuffix(name, ending) || name == own {
			continue
		}
		other, inUse := claims[name]
		if !inUse {
			other.served = d.readServed(name)
		}
		for _, des := range other.served {
			// One that the other disk still has is a duplicate.
			if slices.Contains(fresh, des) && !slices.Contains(other.designators, des) {
				return &PredecessorError{Field: des.field, Value: des.value, Old: stem(name), New: stem(own)}
			}
		}
	}
	return nil
}

// readServed needs no lock, since files are replaced whole. A damaged one stops only its own disk.
func (d *Dir) readServed(name string) []designator {
	var r diskRecord
	if found, _ := (file{path: filepath.Join(d.path, name), kind: kindDisk}).load(&r); !found {
		return nil
	}
	return r.served()
}

func (d *Dir) claimsByFile() map[string]claim {
	d.mu.Lock()
	defer d.mu.Unlock()
	claims := make(map[string]claim, len(d.claims))
	for key, c := range d.claims {
		claims[key.fileName(kindDisk)] = c
	}
	return claims
}
