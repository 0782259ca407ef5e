package local

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/disk/format"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Path provides the file or block device at a path.
type Path struct {
	unshared
	// StateDir is for messages.
	StateDir string

	// These describe the last store that was opened.
	entry config.Disk
	place place
	// fd is the descriptor under which findOpen last found it.
	fd int
	reservation
}

var directModes = map[config.Switch]backing.DirectMode{
	config.Auto: backing.DirectAuto, config.On: backing.DirectOn, config.Off: backing.DirectOff,
}

func optionsOf(r disk.Request) backing.Options {
	opts := backing.Options{
		ReadOnly: r.Entry.ReadOnly, Direct: directModes[r.Entry.Direct], GrowTo: r.GrowTo,
		FlushFailed: r.FlushFailed, OnFlushFailure: r.OnFlushFailure,
	}
	if !r.Entry.Bare {
		opts.LockWait = -1 // A configured disk is retried instead, and holds up nothing.
	}
	// A disk that has had a store must not come back blank because its volume is not mounted.
	if !r.Record.HasStore {
		opts.CreateSize = int64(r.Entry.Size)
	}
	return opts
}

func (p *Path) Open(r disk.Request) (backing.Store, state.Store, error) {
	defer takeTurn()()
	if p.descriptors > 0 {
		return p.open(r)
	}
	need := int64(2)
	if at, err := placeOf(r.Entry.Path); err == nil && !at.file {
		need = 1
	}
	if err := p.reserve(need); err != nil {
		return nil, state.Store{}, err
	}
	store, origin, err := p.open(r)
	if err != nil {
		p.Close()
	}
	return store, origin, err
}

func (p *Path) Close() { p.release() }

// inherit does not look at the path, which may lead elsewhere by now.
func (p *Path) inherit(r disk.Request) (backing.Store, state.Store, error) {
	var st unix.Stat_t
	if err := unix.Fstat(r.Legacy.Descriptor, &st); err != nil {
		return nil, state.Store{}, fmt.Errorf("%q: %w", r.Entry.Path, err)
	}
	p.entry, p.place = r.Entry, placeIn(&st)
	store, err := backing.Inherit(r.Legacy.Descriptor, r.Entry.Path, optionsOf(r))
	return store, r.Legacy.Origin, err
}

func (p *Path) open(r disk.Request) (backing.Store, state.Store, error) {
	if r.Legacy != nil {
		return p.inherit(r)
	}
	path := r.Entry.Path
	if err := checkFormat(r); err != nil {
		return nil, state.Store{}, err
	}
	before, errBefore := placeOf(path)
	store, err := backing.Open(path, optionsOf(r))
	if err != nil {
		return nil, state.Store{}, p.explain(r, err)
	}
	origin, err := identify(path)
	after, errAfter := placeOf(path)
	if errBefore == nil && errAfter == nil && before != after {
		errAfter = fmt.Errorf("%q was replaced while it was being opened", path)
	}
	if err := cmp.Or(err, errAfter); err != nil {
		return nil, state.Store{}, errors.Join(err, store.Close())
	}
	p.entry, p.place = r.Entry, after
	return store, origin, nil
}

func (p *Path) Examine(r disk.Request) (state.Store, error) {
	defer takeTurn()()
	if err := checkFormat(r); err != nil {
		return state.Store{}, err
	}
	info, err := backing.Examine(r.Entry.Path, optionsOf(r))
	if err != nil {
		return state.Store{}, p.explain(r, err)
	}
	store, err := identify(r.Entry.Path)
	if errors.Is(err, backing.ErrMissing) && !r.Record.HasStore {
		err = nil // Open would make it.
	}
	store.Size, store.LogicalBlock = info.Size, info.LogicalBlock
	return store, err
}

// identify returns what the store at a path is known by.
func identify(path string) (state.Store, error) {
	identity, err := backing.Identify(path)
	if err != nil {
		return state.Store{}, err
	}
	var volume unix.Statfs_t
	if err := unix.Statfs(path, &volume); err != nil {
		return state.Store{}, fmt.Errorf("%q: %w", path, err)
	}
	return state.Store{Fingerprint: identity.Fingerprint, Volume: datasetOf(&volume), Path: identity.Key}, nil
}

// datasetOf names a ZFS dataset, and nothing else. A file's twin in a clone or replica has
// the same inode and time of birth, but each dataset has a file system ID of its own, which
// it keeps on disk through renames, exports and rollbacks.
func datasetOf(volume *unix.Statfs_t) string {
	const zfsMagic = 0x2fc12fc1
	if uint32(volume.Type) != zfsMagic {
		return ""
	}
	return fmt.Sprintf("zfs:%08x%08x", uint32(volume.Fsid.Val[1]), uint32(volume.Fsid.Val[0]))
}

// checkFormat refuses a container. It comes before the store is opened, which may grow it.
// Whatever is wrong with the path itself is left for that to explain.
func checkFormat(r disk.Request) error {
	if !r.FirstUse(-1) {
		return nil
	}
	path := r.Entry.Path
	if st, err := os.Stat(path); err != nil || !st.Mode().IsRegular() && st.Mode().Type() != os.ModeDevice {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		_, examineErr := backing.Examine(path, optionsOf(r))
		return cmp.Or(examineErr, err)
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || !r.FirstUse(size) {
		return err
	}
	container, err := format.Detect(file, size)
	if err != nil {
		return fmt.Errorf(`%q: %w; mend it, or skip the check with format = "raw" (--format raw)`, path, err)
	}
	if container != nil {
		return container.Refusal(path, freeName(path))
	}
	return nil
}

// freeName returns a name for a converted image that nothing has, since qemu-img overwrites.
func freeName(path string) string {
	stem := path
	if st, err := os.Stat(path); err != nil || !st.Mode().IsRegular() {
		stem = "converted" // not under /dev
	}
	name := stem + ".raw"
	for n := 2; n < 100; n++ {
		if _, err := os.Lstat(name); err != nil {
			break
		}
		name = fmt.Sprintf("%s.%d.raw", stem, n)
	}
	return name
}

// explain words the absence of a store that has held a disk's data.
func (p *Path) explain(r disk.Request, err error) error {
	if !errors.Is(err, backing.ErrMissing) || !r.Record.HasStore {
		return err
	}
	fix := fmt.Sprintf("check the path and mount its volume; only if its data is gone for good, make a new file and run `srptd disk adopt %s --new-identity`", r.Entry.Name)
	switch {
	case strings.HasPrefix(r.Entry.Path, "/dev/") && !strings.HasPrefix(r.Entry.Path, "/dev/shm/"):
		fix = "check the path, and that the device is attached and active (lsblk)"
	case r.Entry.Bare:
		fix = "check the path and mount its volume; to start blank use another path, or a --state-dir other than " + p.StateDir
	}
	return lostError(fmt.Sprintf("%q is missing, and the disk has been served before, so it is not made anew; %s", r.Entry.Path, fix))
}

// lostError is backing.ErrMissing in other words.
type lostError string

func (e lostError) Error() string { return string(e) }
func (lostError) Unwrap() error   { return backing.ErrMissing }
