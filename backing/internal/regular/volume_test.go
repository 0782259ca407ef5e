package regular

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestWhereAFlagMakesADirectWriteDurable(t *testing.T) {
	for _, c := range []struct {
		fs   unix.Statfs_t
		want bool
	}{
		{unix.Statfs_t{Type: unix.EXT4_SUPER_MAGIC}, true},
		{unix.Statfs_t{Type: unix.XFS_SUPER_MAGIC}, true},
		{unix.Statfs_t{Type: unix.BTRFS_SUPER_MAGIC}, false},
		{unix.Statfs_t{Type: unix.FUSE_SUPER_MAGIC}, false},
	} {
		if got := VolumeOf(&unix.Stat_t{}, &c.fs).SyncsDirect; got != c.want {
			t.Errorf("file system %#x: %v", c.fs.Type, got)
		}
	}
}
