// Package state keeps what srptd must remember across restarts: the identities
// of the target, its ports and its disks, reservations, the disk that each host last
// saw at each LUN, and what an operator or a failure has switched off.
//
// Every change is on stable media when its call returns, and a crash leaves each
// file old or new. A file that cannot be understood yields a *FileError from every
// call that needs it, and is never replaced. Calls do I/O and may block; all are
// safe for concurrent use, and a few run at a time.
package state

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
)

const disksDir = "disks"

// maxCalls is how many calls do I/O at once, so that thousands of disks need few descriptors.
const maxCalls = 8

// ErrClosed is returned by calls made after Close.
var ErrClosed = errors.New("the state directory is closed")

// LockedError says that another process has the directory open.
type LockedError struct {
	Dir string
	// Holder is like "process 812 on storage1".
	Holder string
}

func (e *LockedError) Error() string {
	return fmt.Sprintf("the state directory %s is in use by %s; stop that srptd, or give this one another state directory", e.Dir, e.Holder)
}

// Dir is an open, locked state directory.
type Dir struct {
	path    string
	machine string
	// inspecting refuses all writes.
	inspecting bool
	disowned   atomic.Bool
	// portsInUse has the IDs given out since Open, under the lock of their file.
	portsInUse map[uint16]port

	// open is held for reading by each call, so that nothing is written once
	// Close has given up the lock.
	open   sync.RWMutex
	lock   *os.File // Restore may replace it, under mu
	closed bool
	// calls holds a token for each call that is doing I/O.
	calls chan struct{}

	mu      sync.Mutex
	files   map[string]*knownFile
	claims  map[Key]claim
	holders map[designator]Key
}

// Open creates the directory if need be, and locks it until Close or the end of
// the process.
func Open(path string) (*Dir, error) {
	lock, err := takeLock(path)
	if err != nil {
		return nil, err
	}
	return dirOn(path, lock), nil
}

func dirOn(path string, lock *os.File) *Dir {
	host, _ := os.Hostname() // Ports are then numbered for every machine.
	return &Dir{
		path: path, lock: lock, machine: host, portsInUse: map[uint16]port{}, calls: make(chan struct{}, maxCalls),
		files: map[string]*knownFile{}, claims: map[Key]claim{}, holders: map[designator]Key{},
	}
}

// takeLock makes the directory if need be, and returns its lock file, locked.
func takeLock(path string) (*os.File, error) {
	if err := makeDirs(filepath.Join(path, disksDir)); err != nil {
		return nil, openError(path, err)
	}
	lock, err := os.OpenFile(filepath.Join(path, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, openError(path, err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		defer lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, &LockedError{Dir: path, Holder: readHolder(lock)}
		}
		return nil, openError(path, err)
	}
	// A process that was killed may have renamed a file without syncing its
	// directory. Nothing may be served from a file that could still vanish.
	if err := errors.Join(syncDir(filepath.Join(path, disksDir)), syncDir(path)); err != nil {
		return nil, errors.Join(openError(path, err), lock.Close())
	}
	signLock(lock)
	return lock, nil
}

// signLock writes this process's name. That only improves a message, so a full file system does not stop a start.
func signLock(lock *os.File) {
	host, _ := os.Hostname()
	if lock.Truncate(0) == nil {
		_, _ = lock.WriteAt(fmt.Appendf(nil, "process %d on %s\n", os.Getpid(), host), 0)
	}
}

func openError(path string, err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("cannot use the state directory %s: %w; run as root or as its owner, or name another with --state-dir or state_dir", path, err)
	}
	return fmt.Errorf("cannot use the state directory %s: %w", path, err)
}

var holderForm = regexp.MustCompile(`^process \d+ on [\w.-]+`)

func readHolder(lock *os.File) string {
	text, _ := io.ReadAll(io.LimitReader(lock, 256))
	if holder := holderForm.Find(text); holder != nil {
		return string(holder)
	}
	return "another process"
}

// makeDirs is os.MkdirAll with each new entry made durable.
func makeDirs(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := makeDirs(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

// Path returns the directory's path.
func (d *Dir) Path() string { return d.path }

// Close waits for calls in progress and releases the lock.
func (d *Dir) Close() error {
	d.open.Lock()
	defer d.open.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	if !d.disowned.Load() {
		// A child that is being started has a copy of the descriptor for a moment, which would keep the lock.
		_ = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_UN)
	}
	return d.lock.Close()
}

// with calls fn with sole use of one file.
func (d *Dir) with(name string, k kind, fn func(file) error) error {
	d.open.RLock()
	defer d.open.RUnlock()
	if d.closed {
		return ErrClosed
	}
	d.mu.Lock()
	known := d.files[name]
	if known == nil {
		known = &knownFile{kind: k}
		d.files[name] = known
	}
	d.mu.Unlock()
	f := file{path: filepath.Join(d.path, name), kind: k, known: known, inspecting: d.inspecting}

	known.mu.Lock()
	defer known.mu.Unlock()
	d.calls <- struct{}{}
	defer func() { <-d.calls }()
	return fn(f)
}
