package space

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
)

// File is a disk that is a plain file.
type File struct {
	Disk string
	Unit *scsi.Disk
	Path string
	// Device and Inode are those of the file that is served, to which Path may no longer lead.
	Device, Inode uint64
	Size          int64
	ReadOnly      bool
}

// errDisplaced is no problem of a file system: each of the disks has one of its own.
var errDisplaced = errors.New("no disk's path leads to the file system")

// FileSystems returns a place for each file system that holds some of the files. It touches none.
func FileSystems(files []File) (places []Place) {
	groups := map[uint64][]File{}
	for _, f := range files {
		groups[f.Device] = append(groups[f.Device], f)
	}
	for _, device := range slices.Sorted(maps.Keys(groups)) {
		group := groups[device]
		place := Place{
			Key: Key(fmt.Sprintf("device %d:%d", unix.Major(device), unix.Minor(device))), Kind: admin.SpaceOfFiles, Name: filepath.Dir(group[0].Path),
			Measure: func(context.Context) (Figures, error) { return measureFiles(group) },
		}
		for _, f := range group {
			place.Units = append(place.Units, f.Unit)
		}
		places = append(places, place)
	}
	return places
}

// measureFiles makes one stat call for each file, and opens none.
func measureFiles(files []File) (Figures, error) {
	const statBlock = 512
	f := Figures{Disks: make(map[string]int64, len(files))}
	var holes, writable int64
	var within string // a path on the file system
	var failure error
	for _, file := range files {
		var st unix.Stat_t
		var allocated int64
		switch err := unix.Stat(file.Path, &st); {
		case err == nil && st.Dev == file.Device && st.Ino == file.Inode:
			within, allocated = file.Path, st.Blocks*statBlock
			f.Disks[file.Disk] = allocated
		case err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR):
			failure = fmt.Errorf("%q: %w", file.Path, err)
		}
		f.Promised = sum(f.Promised, file.Size)
		if !file.ReadOnly {
			holes, writable = sum(holes, max(file.Size-allocated, 0)), sum(writable, file.Size)
		}
	}
	if within == "" {
		within = filepath.Dir(files[0].Path)
		if !isOn(within, files[0].Device) {
			return Figures{}, cmp.Or(failure, errDisplaced)
		}
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(within, &fs); err != nil {
		return Figures{}, fmt.Errorf("%q: %w", within, err)
	}
	unit := cmp.Or(fs.Frsize, fs.Bsize)
	f.Name, f.Allocated, f.Free = mountPoint(within, files[0].Device), int64(fs.Blocks-min(fs.Bfree, fs.Blocks))*unit, int64(fs.Bavail)*unit
	f.Claimable = holes
	if copiesOnWrite(&fs) {
		f.Claimable = writable
	}
	return f, nil
}

// sum stops at 2 EiB, which a few sparse files can exceed.
func sum(a, b int64) int64 {
	const most = 1 << 61
	return min(a+min(b, most), most)
}

// copiesOnWrite reports whether writing a block again can take new space, as under a snapshot.
func copiesOnWrite(fs *unix.Statfs_t) bool {
	const zfsMagic = 0x2fc12fc1
	return slices.Contains([]uint32{unix.BTRFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic}, uint32(fs.Type))
}

func isOn(path string, device uint64) bool {
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil && st.Dev == device
}

// mountPoint returns the highest folder above a path that is on the same device.
func mountPoint(path string, device uint64) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	for parent := filepath.Dir(path); parent != path && isOn(parent, device); parent = filepath.Dir(path) {
		path = parent
	}
	return path
}
