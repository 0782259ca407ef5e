package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	catalogDir       = "catalog"
	kindCatalog kind = "catalog"
)

// EntryName is the name of a file of the catalog, which holds what commands have made.
// Package catalog knows what is in them.
type EntryName string

// Entry is a pointer to what such a file holds.
type Entry interface{ Validate() error }

// entryRecord makes an Entry a record.
type entryRecord struct{ Entry }

func (r entryRecord) validate() error                 { return r.Validate() }
func (r entryRecord) UnmarshalJSON(body []byte) error { return json.Unmarshal(body, r.Entry) }

func (n EntryName) fileName() string { return filepath.Join(catalogDir, string(n)+".entry") }

// Entries lists the catalog's files.
func (d *Dir) Entries() (names []EntryName, err error) {
	dir := filepath.Join(d.path, catalogDir)
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil && !d.inspecting {
		err = syncDir(dir) // as takeLock does for the others
	}
	if err != nil {
		return nil, fmt.Errorf("reading state: %w", err)
	}
	for _, f := range files {
		if name, ok := strings.CutSuffix(f.Name(), ".entry"); ok {
			names = append(names, EntryName(name))
		}
	}
	return names, nil
}

// ReadEntry fills entry from a file of the catalog.
func (d *Dir) ReadEntry(name EntryName, entry Entry) (found bool, err error) {
	err = d.with(name.fileName(), kindCatalog, func(f file) error {
		found, err = f.load(&entryRecord{entry})
		return err
	})
	return found, err
}

// WriteEntry makes or replaces a file of the catalog.
func (d *Dir) WriteEntry(name EntryName, entry Entry) error {
	body, err := json.MarshalIndent(entry, "", "  ")
	if err = errors.Join(err, entry.Validate()); err != nil {
		return fmt.Errorf("saving %s: %w", name.fileName(), err)
	}
	return d.with(name.fileName(), kindCatalog, func(f file) error {
		if _, err := f.read(); err != nil {
			return err
		}
		if err := d.makeCatalogDir(); err != nil {
			return err
		}
		return f.write(append(body, '\n'))
	})
}

// makeCatalogDir does not make the state directory again, whose volume may have been unmounted.
func (d *Dir) makeCatalogDir() error {
	if d.lockLost() {
		return fmt.Errorf("the state directory %s has been removed or replaced; make sure that its volume is mounted, and run `srptd reload`", d.path)
	}
	if err := makeDirs(filepath.Join(d.path, catalogDir)); err != nil {
		return fmt.Errorf("saving state: %w", err)
	}
	return nil
}

// RemoveEntry removes a file of the catalog.
func (d *Dir) RemoveEntry(name EntryName) error {
	return d.with(name.fileName(), kindCatalog, file.remove)
}

// Erase removes the identity and the reservations of a disk that is not in use, and whose data is gone.
func (d *Dir) Erase(key Key) error {
	for _, k := range []kind{kindDisk, kindReservations} {
		if err := d.with(key.fileName(k), k, file.remove); err != nil {
			return err
		}
	}
	return nil
}

// SetAside renames the files of a disk that is not in use, so that its key can be a new disk's. They
// get the ending, which must be unique. It reports whether there were any.
func (d *Dir) SetAside(key Key, ending string) (found bool, err error) {
	// Reservations go last: a crash in between must not leave the old disk unfenced.
	for _, k := range []kind{kindDisk, kindReservations} {
		err = d.with(key.fileName(k), k, func(f file) error {
			if absent(f.path) {
				return nil
			}
			if err := os.Rename(f.path, f.path+ending); err != nil {
				return fmt.Errorf("saving state: %w", err)
			}
			found = true
			f.known.holds(nil)
			return f.syncEntry()
		})
		if err != nil {
			return found, err
		}
	}
	return found, nil
}
