package state

import (
	"errors"
	"os"
)

// ErrInspecting is the outcome of any write to a directory from Inspect.
var ErrInspecting = errors.New("the state directory belongs to another process")

// Inspect opens a directory that another process has locked, only to read it. It needs no Close.
func Inspect(path string) *Dir {
	d := dirOn(path, nil)
	d.inspecting = true
	return d
}

// Inherit is Open for a process that has been given the Lock of the last one, which writes no more.
func Inherit(path string, lock *os.File) *Dir {
	signLock(lock)
	return dirOn(path, lock)
}

// Lock returns the file by which the directory is locked. It stays the Dir's.
func (d *Dir) Lock() *os.File {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lock
}

// Disown makes Close leave the lock to the process that has been given it.
func (d *Dir) Disown() { d.disowned.Store(true) }

// CheckWritable finds a directory that is full or read-only, before a process needs to write there.
func (d *Dir) CheckWritable() error {
	return d.with("trial", kindTarget, func(f file) error {
		f.known = nil // It is not missed afterwards.
		return errors.Join(f.write([]byte("{}")), f.remove())
	})
}
