package backing

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/regular"
	"github.com/srptd/srptd/backing/internal/sys"
)

// Examine returns what Open would find at path, or the error that it would give.
// It takes no lock and creates, grows, flushes and writes nothing, so it is safe
// on a store that is being served, even by this process.
//
// It leaves out what only trying can show: ErrBusy and ErrLocked, a size beyond
// the file system's limit, and whether a regular file can discard and copy. For a
// file that Open would create it checks the folder, and its block sizes are the likely ones.
func Examine(path string, opts Options) (Info, error) {
	st, err := os.Stat(path)
	var info Info
	switch {
	case errors.Is(err, fs.ErrNotExist) && opts.CreateSize != 0:
		info, err = examineNew(path, opts)
	case err == nil:
		info, err = examineExisting(path, st, opts)
	}
	if err != nil {
		return Info{}, openError(path, err)
	}
	return info, nil
}

func examineExisting(path string, st fs.FileInfo, opts Options) (Info, error) {
	opts, err := opts.fit(st)
	if err != nil {
		return Info{}, err
	}
	if !opts.ReadOnly {
		if err := mayWrite(path, unix.W_OK); err != nil {
			return Info{}, err
		}
	}
	// Closing a descriptor that could write would flush a file on NFS, and make udev
	// probe a device. Our locks belong to their open files, so this one does not end them.
	fd, err := sys.Open(path, unix.O_RDONLY)
	if err != nil {
		return Info{}, err
	}
	defer func() { _ = unix.Close(fd) }()
	f := &file{path: path, fd: fd}
	info, err := f.describe(isBlockDevice(st), opts)
	if err != nil {
		return Info{}, err
	}
	size, err := f.engine.Size()
	if err == nil && f.device != nil {
		err = f.devicePresent(size)
	}
	if err != nil {
		return Info{}, err
	}
	return withSize(info, size, opts.GrowTo, f.device == nil)
}

func examineNew(path string, opts Options) (Info, error) {
	dir, err := folderFor(path, opts.CreateSize)
	if err != nil {
		return Info{}, err
	}
	if _, err := os.Lstat(path); err == nil {
		return Info{}, ErrMissing // a link that leads nowhere
	}
	var (
		st unix.Stat_t
		fs unix.Statfs_t
	)
	if err := cmp.Or(mayWrite(dir, unix.W_OK|unix.X_OK), unix.Stat(dir, &st), unix.Statfs(dir, &fs)); err != nil {
		return Info{}, err
	}
	volume := regular.VolumeOf(&st, &fs)
	info := describeVolume(volume)
	info.ReadOnly = opts.ReadOnly
	if opts.directOn(volume) {
		info.LogicalBlock = volume.LikelyDirectBlock()
	}
	if err := info.limitBlock(opts.directOn(volume)); err != nil {
		return Info{}, err
	}
	info.normalize()
	return withSize(info, opts.CreateSize, opts.GrowTo, true)
}

// withSize gives info the size that Open would leave a store of size bytes with.
func withSize(info Info, size, growTo int64, isFile bool) (Info, error) {
	have, want := sys.RoundDown(size, info.LogicalBlock), sys.RoundDown(growTo, info.LogicalBlock)
	if have < want && (!isFile || info.ReadOnly) {
		return Info{}, errCannotGrow(have, growTo, onlyFilesGrow)
	}
	info.Size = max(have, want)
	if info.Size == 0 {
		return Info{}, ErrEmpty
	}
	return info, nil
}

// mayWrite returns the error that opening path to write would give.
func mayWrite(path string, access uint32) error {
	// Faccessat lets root through to a file that chattr protects.
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_TYPE, &st) == nil {
		appendOnly := st.Attributes&unix.STATX_ATTR_APPEND != 0 && st.Mode&unix.S_IFMT == unix.S_IFREG
		if appendOnly || st.Attributes&unix.STATX_ATTR_IMMUTABLE != 0 {
			return ErrPermission
		}
	}
	return unix.Faccessat(unix.AT_FDCWD, path, access, unix.AT_EACCESS)
}
