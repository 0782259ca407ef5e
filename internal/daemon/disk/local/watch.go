package local

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/text"
)

// place tells an open store from all others: by its device number, or by that of its file system and its inode.
type place struct {
	device, inode uint64
	file          bool
}

func placeIn(st *unix.Stat_t) place {
	if st.Mode&unix.S_IFMT == unix.S_IFBLK {
		return place{device: st.Rdev}
	}
	return place{device: st.Dev, inode: st.Ino, file: true}
}

func placeOf(path string) (place, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return place{}, fmt.Errorf("%q: %w", path, err)
	}
	return placeIn(&st), nil
}

// File implements disk.Filer.
func (p *Path) File() (disk.FileID, bool) {
	return disk.FileID{Device: p.place.device, Inode: p.place.inode}, p.place.file
}

// Watch implements disk.Watcher.
func (p *Path) Watch(wanted config.Disk) disk.Whereabouts {
	path := p.entry.Path
	now, err := placeOf(path)
	fate := "leads to another store"
	switch {
	case err == nil && now == p.place:
		return disk.Whereabouts{}
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		fate = "is gone"
	case err != nil:
		return disk.Whereabouts{Problem: fmt.Sprintf("its path cannot be looked up, so a restart would not find it: %v", err)}
	}
	fd, name, deleted := p.findOpen()
	if !deleted {
		return disk.Whereabouts{Displaced: true, Problem: fmt.Sprintf(
			"%q %s; hosts still use the old store, %q, which a restart would not find; put that back, or change the disk's path to it and reload", path, fate, name)}
	}
	return disk.Whereabouts{Displaced: true, Deleted: true, Problem: fmt.Sprintf(
		"%q %s, and the file that hosts use is deleted: its data lasts only while srptd runs, so do not stop it; to rescue the data, run `srptd disk offline %[3]s`, "+
			"`cp --sparse=always --backup=numbered %[4]s %[5]s`, `srptd disk adopt %[3]s` and `srptd disk online %[3]s`",
		path, fate, p.entry.Name, descriptorPath(fd), rescuePath(wanted.Path))}
}

// rescuePath returns where a path leads, also if nothing is there, as a word of a command.
// With --backup, cp would replace a link and not its target.
func rescuePath(path string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Dir(path) + "/" + target
		}
		path = target
	}
	return text.ShellWord(path)
}

func descriptorPath(fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd) }

// findOpen returns a descriptor of the open store, its present name, and whether it has lost
// its last. It opens nothing, so it works when no descriptor is left.
func (p *Path) findOpen() (fd int, name string, deleted bool) {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It cannot fail with these arguments.
	count := int(min(limit.Cur, 1<<20))
	for i := range count {
		fd := (p.fd + i) % count
		var st unix.Stat_t
		if statCached(fd, &st) != nil || placeIn(&st) != p.place {
			continue
		}
		p.fd = fd
		name, _ = os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd)) // It is only shown to people.
		// NFS and FUSE hide an open file that is deleted, and remove it when it is closed.
		base := filepath.Base(name)
		return fd, name, p.place.file && (st.Nlink == 0 || strings.HasPrefix(base, ".nfs") || strings.HasPrefix(base, ".fuse_hidden"))
	}
	return -1, "", false
}

// statCached fills what placeIn needs, and Nlink. It asks no server, for the descriptor may be another disk's that hangs.
func statCached(fd int, st *unix.Stat_t) error {
	var x unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_NLINK, &x)
	*st = unix.Stat_t{Mode: uint32(x.Mode), Dev: unix.Mkdev(x.Dev_major, x.Dev_minor), Rdev: unix.Mkdev(x.Rdev_major, x.Rdev_minor), Ino: x.Ino}
	if x.Nlink > 0 {
		st.Nlink = 1
	}
	return err
}

// CheckCopy implements disk.Watcher.
func (p *Path) CheckCopy(entry config.Disk) error {
	fd, _, _ := p.findOpen()
	err := compare(fmt.Sprintf("/proc/self/fd/%d", fd), entry.Path)
	if err != nil {
		return fmt.Errorf("the disk's file is deleted, and %q is not a copy of it: %w; make one with `cp --sparse=always --backup=numbered %s %s`",
			entry.Path, err, descriptorPath(fd), rescuePath(entry.Path))
	}
	return nil
}

// compare fails unless the store at copyPath starts with all the bytes of the original, and has them on stable media.
func compare(originalPath, copyPath string) error {
	original, err := os.Open(originalPath)
	if err != nil {
		return err
	}
	defer original.Close()
	duplicate, err := os.OpenFile(copyPath, os.O_RDONLY|unix.O_NONBLOCK, 0) // A FIFO would hang.
	if err != nil {
		return err
	}
	defer duplicate.Close()
	size, err := original.Seek(0, io.SeekEnd)
	copySize, copyErr := duplicate.Seek(0, io.SeekEnd)
	if err := cmp.Or(err, copyErr); err != nil {
		return err
	}
	if copySize < size {
		return fmt.Errorf("it has %d of %d bytes", copySize, size)
	}
	const piece = 1 << 20
	want, got := make([]byte, piece), make([]byte, piece)
	for offset := int64(0); ; offset += piece {
		offset = min(nextData(original, offset, size), nextData(duplicate, offset, size))
		if offset >= size {
			return cmp.Or(duplicate.Sync(), syncFolder(copyPath))
		}
		n := min(piece, size-offset)
		_, err := original.ReadAt(want[:n], offset)
		_, copyErr := duplicate.ReadAt(got[:n], offset)
		if err := cmp.Or(err, copyErr); err != nil {
			return err
		}
		if !bytes.Equal(want[:n], got[:n]) {
			return fmt.Errorf("they differ in the MiB from byte %d", offset)
		}
	}
}

// nextData skips the hole at offset, if there is one.
func nextData(file *os.File, offset, size int64) int64 {
	next, err := file.Seek(offset, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		return size
	case err != nil: // Devices know nothing of holes.
		return offset
	}
	return next
}

func syncFolder(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
