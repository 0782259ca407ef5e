package local

import (
	"testing"

	"golang.org/x/sys/unix"
)

// The name is saved in state files, so its spelling must not change.
func TestOnlyZFSHasADataset(t *testing.T) {
	volume := unix.Statfs_t{Type: 0x2fc12fc1, Fsid: unix.Fsid{Val: [2]int32{-2, 0xabcdef}}}
	if got := datasetOf(&volume); got != "zfs:00abcdeffffffffe" {
		t.Errorf("ZFS gives %q", got)
	}
	volume.Type = unix.XFS_SUPER_MAGIC // Its ID is the device's number, which does not last.
	if got := datasetOf(&volume); got != "" {
		t.Errorf("XFS gives %q", got)
	}
}
