//go:build guest

package provision

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// place is a pool that has been set up for one test.
type place struct {
	name, path string
	// targetKeys are the lines that it needs in [target].
	targetKeys string
	// volumes lists, by the pool's own tools, a line for each of srptd's volumes and snapshots.
	volumes func(t *testing.T) []string
}

// ours keeps the words that name something of srptd's.
func ours(listing string) (names []string) {
	for name := range strings.FieldsSeq(listing) {
		if strings.Contains(name, "srptd.") {
			names = append(names, name)
		}
	}
	return names
}

func directoryPool(t *testing.T, fileSystem string) place {
	device := lab.Loop(t, lab.Image(t, 400*lab.MiB))
	lab.Run(t, "mkfs."+fileSystem, "-q", device)
	dir, _ := lab.Mount(t, device, fileSystem, "")
	return place{name: fileSystem, path: dir, volumes: func(t *testing.T) []string {
		return ours(lab.Run(t, "find", dir, "-name", "srptd.*"))
	}}
}

func xfsPool(t *testing.T) place   { return directoryPool(t, "xfs") }
func btrfsPool(t *testing.T) place { return directoryPool(t, "btrfs") }

func lvmPool(t *testing.T) place {
	config := filepath.Join(t.TempDir(), "lvm.conf")
	lab.Write(t, config, "activation { monitoring = 0 }\nbackup { backup = 0 archive = 0 }\nglobal { use_aio = 0 }\n"+
		`devices { global_filter = ["a|^/dev/loop|", "r|.*|"] }`+"\n")
	t.Setenv("LVM_SYSTEM_DIR", filepath.Dir(config))
	lab.LoadModule(t, "dm_thin_pool")
	lab.LoadModule(t, "dm_snapshot")
	rig.StartUdev(t)
	lab.Run(t, "vgcreate", "vg0", lab.Loop(t, lab.Image(t, 256*lab.MiB)))
	t.Cleanup(func() { lab.Run(t, "vgremove", "--yes", "--force", "vg0") })
	lab.Run(t, "lvcreate", "--size", "224m", "--errorwhenfull", "y", "--thinpool", "vg0/thin")
	return place{name: "lvm", path: "lvm:vg0/thin", volumes: func(t *testing.T) []string {
		return ours(lab.Run(t, "lvs", "--noheadings", "--options", "lv_name", "vg0"))
	}}
}

// zfsPool needs the rig zfs, which only "make test-zfs" asks for. Call it before lvmPool, since udev must find its rules.
func zfsPool(t *testing.T) place {
	rig.LoadZFS(t)
	rig.StartUdev(t)
	lab.Run(t, "zpool", "create", "-m", "none", "tank", lab.Loop(t, lab.Image(t, 512*lab.MiB)))
	t.Cleanup(func() { lab.Run(t, "zpool", "destroy", "tank") })
	lab.Run(t, "zfs", "create", "tank/srp")
	return place{name: "zfs", path: "zfs:tank/srp", volumes: func(t *testing.T) []string {
		return ours(lab.Run(t, "zfs", "list", "-H", "-r", "-t", "volume,snapshot", "-o", "name", "tank/srp"))
	}}
}
