package regular

import (
	"cmp"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/blockdev"
	"github.com/srptd/srptd/backing/internal/sys"
)

// ZFSMagic is the type that statfs gives for ZFS.
const ZFSMagic = 0x2fc12fc1

// Kind sorts file systems by what a poller may do on them.
type Kind uint8

// The kinds of file system.
const (
	// Memory is tmpfs: there is nothing to flush, and only swap can make a call wait.
	Memory Kind = iota + 1
	// Local is a file system whose lseek to the end takes no lock.
	Local
	// Other is any other, such as NFS or FUSE.
	Other
)

// KindOf returns the kind of a file system.
func KindOf(fs *unix.Statfs_t) Kind {
	switch uint32(fs.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return Memory
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, ZFSMagic:
		return Local
	}
	return Other
}

// Volume is what a file has from its file system.
type Volume struct {
	Kind Kind
	// OneWriter is set for a file system that locks the whole file for a buffered write.
	OneWriter bool
	// SyncsDirect is set for a file system that honours RWF_DSYNC on an asynchronous direct
	// write. Btrfs leaves the new extent out of its log, and FUSE sends no FSYNC.
	SyncsDirect bool
	// LocalID is the device number of a file system of the kind Local, and otherwise 0.
	LocalID uint64
	// DiscardUnit is the smallest hole.
	DiscardUnit int
	// PhysicalBlock is at most sys.CommonBlock, since NFS and ZFS give their transfer size as their block.
	PhysicalBlock int
	// Device is the one that holds the file system, if any does.
	Device blockdev.Dir
}

// VolumeOf describes the file system of a file or folder.
func VolumeOf(st *unix.Stat_t, fs *unix.Statfs_t) Volume {
	v := Volume{
		Kind: KindOf(fs), OneWriter: KindOf(fs) != Other && uint32(fs.Type) != ZFSMagic,
		DiscardUnit: int(st.Blksize), Device: blockdev.Number(st.Dev).Dir(),
	}
	v.SyncsDirect = uint32(fs.Type) == unix.EXT4_SUPER_MAGIC || uint32(fs.Type) == unix.XFS_SUPER_MAGIC
	if v.Kind == Local {
		v.LocalID = st.Dev
	}
	if v.Kind != Local || uint32(fs.Type) == unix.XFS_SUPER_MAGIC {
		// These give a preferred transfer size: a huge page, a stripe, an RPC.
		v.DiscardUnit = min(v.DiscardUnit, int(fs.Bsize))
	}
	v.PhysicalBlock = min(1<<(bits.Len(uint(max(v.DiscardUnit, 1)))-1), sys.CommonBlock)
	return v
}

// LikelyDirectBlock guesses the DirectBlock of a file that does not exist yet.
func (v Volume) LikelyDirectBlock() int {
	return int(cmp.Or(v.Device.Disk().Uint("queue/logical_block_size"), sys.CommonBlock))
}
