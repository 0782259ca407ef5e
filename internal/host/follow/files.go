package follow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A lockName is a file under runDir. Locks are taken in this order: a login's own, then
// removalLock, then one of the other two, which are never held while a target is asked.
type lockName string

const (
	removalLock lockName = "removal.lock"
	recordsLock lockName = "logins.lock"
	namesLock   lockName = "names.lock"
)

var errLocked = errors.New("locked")

func (m *Machine) tryLock(name lockName) (unlock func(), err error) {
	if err := os.MkdirAll(m.runDir, 0o755); err != nil {
		return nil, needsRoot(err)
	}
	f, err := os.OpenFile(filepath.Join(m.runDir, string(name)), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, needsRoot(err)
	}
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		return func() { f.Close() }, nil
	}
	f.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errLocked
	}
	return nil, err
}

func (m *Machine) lock(ctx context.Context, name lockName) (unlock func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute,
		fmt.Errorf("another srptd has held %s for two minutes; it may be waiting for a target", filepath.Join(m.runDir, string(name))))
	defer cancel()
	for {
		unlock, err := m.tryLock(name)
		if !errors.Is(err, errLocked) {
			return unlock, err
		}
		if err := pause(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// formatVersion is that of every file that this package stores.
const formatVersion = 1

type stored[T any] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

// load returns the zero value if there is no file.
func load[T any](path string) (content T, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return content, nil
	}
	if err != nil {
		return content, err
	}
	var file stored[T]
	if err := json.Unmarshal(data, &file); err != nil || file.Version != formatVersion {
		return content, fmt.Errorf("%s is damaged or comes from a newer srptd", path)
	}
	return file.Content, nil
}

// save replaces a file atomically. The caller holds the file's lock.
func save[T any](path string, content T) error {
	data, err := json.Marshal(stored[T]{formatVersion, content})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
