package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// knownFile is what a Dir keeps of one of its files.
type knownFile struct {
	mu   sync.Mutex // held by the one call that uses the file
	kind kind
	// body is what the file last held, or nil if it was damaged or is not meant to exist.
	body atomic.Pointer[[]byte]
}

// holds does nothing for a nil file.
func (k *knownFile) holds(body []byte) {
	switch {
	case k == nil:
	case body == nil:
		k.body.Store(nil)
	default:
		k.body.Store(&body)
	}
}

// inUse returns the target's own files and those of the claimed disks, by name.
func (d *Dir) inUse() map[string]*knownFile {
	d.mu.Lock()
	defer d.mu.Unlock()
	files := map[string]*knownFile{}
	for name, known := range d.files {
		if !strings.HasPrefix(name, disksDir+"/") {
			files[name] = known
		}
	}
	for key := range d.claims {
		for _, name := range []string{key.fileName(kindDisk), key.fileName(kindReservations), key.fileName(kindMedium)} {
			if known := d.files[name]; known != nil {
				files[name] = known
			}
		}
	}
	return files
}

func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// lockLost reports whether the directory has been removed or replaced, so that another process could lock it.
func (d *Dir) lockLost() bool {
	d.mu.Lock()
	lock := d.lock
	d.mu.Unlock()
	held, heldErr := lock.Stat()
	found, err := os.Stat(filepath.Join(d.path, "lock"))
	return heldErr == nil && (errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(held, found))
}

// Missing returns the names of the files in use that something has removed.
func (d *Dir) Missing() (names []string) {
	if d.lockLost() {
		names = append(names, "lock")
	}
	for name, known := range d.inUse() {
		known.mu.Lock()
		if known.body.Load() != nil && absent(filepath.Join(d.path, name)) {
			names = append(names, name)
		}
		known.mu.Unlock()
	}
	slices.Sort(names)
	return names
}

// Restore writes the files of Missing again, as they last were, and if need be makes and locks
// the directory. Only one call may run at a time.
func (d *Dir) Restore() error {
	missing := d.Missing()
	if len(missing) == 0 {
		return nil
	}
	if err := d.relock(); err != nil {
		return err
	}
	files := d.inUse()
	for _, name := range missing {
		known := files[name]
		if known == nil {
			continue
		}
		err := d.with(name, known.kind, func(f file) error {
			body := known.body.Load()
			if body == nil || !absent(f.path) {
				return nil
			}
			if err := makeDirs(filepath.Dir(f.path)); err != nil {
				return err
			}
			return f.write(*body)
		})
		if err != nil {
			return fmt.Errorf("cannot restore the state directory: %w", err)
		}
	}
	return nil
}

func (d *Dir) relock() error {
	d.open.RLock()
	defer d.open.RUnlock()
	switch {
	case d.closed:
		return ErrClosed
	case !d.lockLost():
		return makeDirs(filepath.Join(d.path, disksDir))
	}
	lock, err := takeLock(d.path)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.lock
	d.lock = lock
	return old.Close()
}
