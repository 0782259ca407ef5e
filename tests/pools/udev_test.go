//go:build guest

package pools

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/tests/lab"
)

const ourRules = "/run/udev/rules.d/12-srptd-pools.rules"

// startUdev runs udev with srptd's rules and the distribution's rules for storage. The others only cost time.
func startUdev(t *testing.T) {
	must(t, os.MkdirAll(filepath.Dir(ourRules), 0o755))
	kept := []string{"55-dm", "56-lvm", "60-persistent-storage", "60-persistent-storage-dm", "60-zvol", "69-lvm", "95-dm-notify"}
	rules, err := filepath.Glob("/lib/udev/rules.d/*.rules")
	must(t, err)
	for _, file := range rules {
		if name := filepath.Base(file); !slices.Contains(kept, strings.TrimSuffix(name, ".rules")) {
			must(t, os.Symlink(os.DevNull, filepath.Join(filepath.Dir(ourRules), name)))
		}
	}
	lab.Write(t, ourRules, lab.Read(t, "../../packaging/12-srptd-pools.rules")+"\n")
	udevd := lab.Start(t, nil, "/lib/systemd/systemd-udevd")
	lab.Eventually(t, "udev to start", func() bool {
		_, status := lab.Try(t, "udevadm", "control", "--ping")
		return status == 0
	})
	t.Cleanup(func() {
		lab.Run(t, "udevadm", "control", "--exit")
		udevd.Wait(t)
		must(t, os.RemoveAll("/run/udev"))
	})
}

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
			lab.Run(t, "udevadm", "trigger", "--action=change", "--settle", path)
			return lab.Run(t, "udevadm", "info", path)
		}
		if seen := scan(); strings.Contains(seen, found) {
			t.Errorf("udev has read the volume:\n%s", seen)
		}
		lab.Try(t, "blockdev", "--rereadpt", path)
		if devices := lab.Run(t, "lsblk", "--noheadings", "--output", "TYPE", path); strings.Contains(devices, "part") {
			t.Errorf("the volume has partitions:\n%s", devices)
		}

		must(t, os.Rename(ourRules, ourRules+".off"))
		lab.Contains(t, scan(), found)
		wantError(t, s.Create(t.Context(), newID(), 4*mib), pool.ErrUnsafe)
		must(t, os.Rename(ourRules+".off", ourRules))
		lab.Run(t, "udevadm", "control", "--reload")
	}
}
