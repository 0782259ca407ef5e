package state

import (
	"encoding/json"
	"errors"
	"path/filepath"
)

// Reservations is the file that holds one disk's persistent reservations, as a
// JSON document that this package does not look into.
type Reservations struct {
	dir *Dir
	key Key
}

// Reservations returns a disk's reservation file. The disk need not be claimed.
func (d *Dir) Reservations(key Key) *Reservations { return &Reservations{d, key} }

// use calls fn with the saved document, unless the file cannot be understood.
func (r *Reservations) use(fn func(f file, saved []byte) error) error {
	return r.dir.with(r.key.fileName(kindReservations), kindReservations, func(f file) error {
		saved, err := f.read()
		if err != nil {
			return err
		}
		return fn(f, saved)
	})
}

// Load returns the document byte for byte as it was saved, or nil if there is none.
func (r *Reservations) Load() (document []byte, err error) {
	err = r.use(func(f file, saved []byte) error {
		document = saved
		f.known.holds(saved) // A disk that starts without the file does not miss it.
		return nil
	})
	return document, err
}

// Save replaces the document.
func (r *Reservations) Save(document []byte) error {
	if !json.Valid(document) {
		return errors.New("saving reservations: the document is not JSON")
	}
	return r.use(func(f file, _ []byte) error { return f.write(document) })
}

// Clear removes the document, if there is one.
func (r *Reservations) Clear() error {
	return r.use(func(f file, _ []byte) error { return f.remove() })
}

// Path returns the file's path, for messages.
func (r *Reservations) Path() string {
	return filepath.Join(r.dir.Path(), r.key.fileName(kindReservations))
}
