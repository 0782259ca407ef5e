package backing

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/blockdev"
	"github.com/srptd/srptd/backing/internal/regular"
	"github.com/srptd/srptd/backing/internal/sys"
)

// Identity names the store at a path in ways that outlast a reboot. Both parts
// are one line of text, to be compared whole.
type Identity struct {
	// Key finds the store again: a device's WWID or UUID, whatever path leads to
	// it, or else the absolute path as it was given.
	Key string
	// Fingerprint changes when the path comes to lead to another store, such as a
	// copy of the file or a swapped device. It is empty where the system offers
	// nothing lasting to go by; only two that are not empty can be compared. A
	// block-level snapshot of a whole file system keeps its files' fingerprints.
	Fingerprint string
}

// Identify returns the identity of the regular file or block device at path. It
// takes no lock and reads no data. If nothing is there, the error matches
// ErrMissing, and Key is still the one that a file made there will have.
func Identify(path string) (Identity, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return Identity{}, openError(path, err)
	}
	id := Identity{Key: "path:" + oneLine(absolute)}
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return id, openError(path, err)
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		id.Fingerprint, err = fileFingerprint(path)
		if err != nil {
			return id, openError(path, err)
		}
	case unix.S_IFBLK:
		if device := identifyDevice(blockdev.Number(st.Rdev).Dir()); device.Key != "" {
			id = device
		}
	default:
		return id, openError(path, ErrFileType)
	}
	return id, nil
}

// oneLine escapes what is not printable, so that distinct names stay distinct.
func oneLine(s string) string {
	quoted := strconv.Quote(s)
	return quoted[1 : len(quoted)-1]
}

// identifyDevice returns the zero Identity for a device that has no lasting name.
func identifyDevice(dir blockdev.Dir) Identity {
	id := identifyDisk(dir.Disk())
	if partition := dir.Text("partition"); partition != "" && id.Key != "" {
		id.Key += ":part" + partition
		if id.Fingerprint != "" {
			id.Fingerprint += ":part" + partition + "@" + dir.Text("start")
		}
	}
	return id
}

func identifyDisk(dir blockdev.Dir) Identity {
	for _, source := range []struct{ kind, attribute string }{
		{"dm", "dm/uuid"},
		{"md", "md/uuid"},
		{"wwid", "wwid"},        // NVMe
		{"wwid", "device/wwid"}, // SCSI and ATA
		{"serial", "serial"},    // virtio
	} {
		// An array without a superblock has a UUID of zeros.
		if name := dir.Text(source.attribute); strings.Trim(name, "0-:") != "" {
			key := source.kind + ":" + oneLine(name)
			return Identity{Key: key, Fingerprint: key}
		}
	}
	if name := dir.Text("loop/backing_file"); name != "" {
		id := Identity{Key: "loop:" + oneLine(name)}
		if offset := dir.Uint("loop/offset"); offset != 0 {
			id.Key += fmt.Sprintf("@%d", offset)
		}
		if st, err := os.Stat(name); err == nil && st.Mode().IsRegular() {
			id.Fingerprint, _ = fileFingerprint(name) // empty if it cannot be read
		}
		return id
	}
	return Identity{}
}

// fileFingerprint uses only what a given file has under every kernel and device
// name. That rules out st_dev, the fsid of XFS and F2FS, which is st_dev, and the
// ioctl for a file system's UUID, which came with Linux 6.9.
func fileFingerprint(path string) (string, error) {
	fd, err := sys.Open(path, unix.O_PATH)
	if err != nil {
		return "", err
	}
	defer func() { _ = unix.Close(fd) }()
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil {
		return "", err
	}
	// Files in memory are new after each boot, and the inode numbers of NFS, FUSE
	// and FAT need not last.
	if regular.KindOf(&fs) != regular.Local {
		return "", nil
	}
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		return "", err
	}
	fingerprint := "file"
	if magic := uint32(fs.Type); magic == unix.EXT4_SUPER_MAGIC || magic == unix.BTRFS_SUPER_MAGIC {
		fingerprint += fmt.Sprintf(":fs=%08x%08x", uint32(fs.Fsid.Val[0]), uint32(fs.Fsid.Val[1])) // from the UUID
	}
	fingerprint += fmt.Sprintf(":inode=%d", st.Ino)
	if st.Mask&unix.STATX_BTIME != 0 {
		return fingerprint + fmt.Sprintf(":born=%d.%09d", st.Btime.Sec, st.Btime.Nsec), nil
	}
	// A file handle holds the inode's generation.
	if handle, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH); err == nil {
		fingerprint += fmt.Sprintf(":handle=%x", handle.Bytes())
	}
	return fingerprint, nil
}
