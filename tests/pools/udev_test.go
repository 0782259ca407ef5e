//go:build guest

package pools

import (
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// hidesHostsVolumes puts a host's partition table on one volume and its volume group on another.
func (s *subject) hidesHostsVolumes(t *testing.T) {
	image := lab.Image(t, 8*mib)
	t.Run("MakeGroup", func(t *testing.T) { lab.Run(t, "vgcreate", "--setautoactivation", "n", "hosts", lab.Loop(t, image)) })
	group, err := os.ReadFile(image)
	must(t, err)
	table := make([]byte, 512)
	copy(table[446:], "\x00\x00\x00\x00\x83\x00\x00\x00\x00\x08\x00\x00\x00\x08\x00\x00")
	copy(table[510:], "\x55\xaa")

	for found, data := range map[string][]byte{"LVM2_member": group, "ID_PART_TABLE_TYPE": table} {
		id := newID()
		must(t, s.Create(t.Context(), id, 8*mib))
		s.serve(t, id, func(d disk) {
			_, err := d.WriteAt(data, 0)
			must(t, err)
		})
		path, err := s.Path(t.Context(), id)
		must(t, err)
		scan := func() string {
			lab.Run(t, "udevadm", "control", "--reload")
			if strings.HasPrefix(s.place, "lvm:") { // Only an activation makes udev forget the flags that it has set.
				lab.Run(t, "lvchange", "--activate", "n", path)
				lab.Run(t, "lvchange", "--activate", "y", "--ignoreactivationskip", path)
			}
			lab.Run(t, "udevadm", "trigger", "--action=change", "--settle", path)
			return lab.Run(t, "udevadm", "info", path)
		}
		if seen := scan(); strings.Contains(seen, found) {
			t.Errorf("udev has read the volume:\n%s", seen)
		}
		lab.Try(t, "blockdev", "--rereadpt", path)
		// ZFS 2.1 can give partitions devices in spite of volmode=dev. udev must leave those unread too.
		lab.Run(t, "udevadm", "settle")
		for _, partition := range strings.Fields(lab.Run(t, "lsblk", "--noheadings", "--list", "--paths", "--output", "NAME", path))[1:] {
			seen := lab.Run(t, "udevadm", "info", partition)
			if strings.Contains(seen, "ID_PART_ENTRY") || !strings.Contains(seen, "UDEV_DISABLE_PERSISTENT_STORAGE_RULES_FLAG=1") {
				t.Errorf("udev has read a partition of the volume:\n%s", seen)
			}
		}

		must(t, os.Rename(rig.PoolRules, rig.PoolRules+".off"))
		lab.Contains(t, scan(), found)
		wantError(t, s.Create(t.Context(), newID(), 4*mib), pool.ErrUnsafe)
		must(t, os.Rename(rig.PoolRules+".off", rig.PoolRules))
		lab.Run(t, "udevadm", "control", "--reload")
	}
}
