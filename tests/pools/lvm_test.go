//go:build guest

package pools

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// The names have dashes, which device-mapper doubles.
const (
	group      = "vg-0"
	thinPool   = group + "/thin-0"
	poolDevice = "vg--0-thin--0-tpool"
	lvmConfig  = "activation { monitoring = 0 }\nbackup { backup = 0 archive = 0 }\nglobal { use_aio = 0 }\n"
)

func TestLVM(t *testing.T) {
	config := filepath.Join(t.TempDir(), "lvm.conf")
	lab.Write(t, config, lvmConfig)
	t.Setenv("LVM_SYSTEM_DIR", filepath.Dir(config))
	lab.LoadModule(t, "dm_thin_pool")
	lab.LoadModule(t, "dm_snapshot")
	rig.StartUdev(t)
	lab.Run(t, "vgcreate", group, lab.Loop(t, lab.Image(t, 96*mib)))
	t.Cleanup(func() { lab.Run(t, "vgremove", "--yes", "--force", group) })
	lab.Run(t, "lvcreate", "--size", "64m", "--errorwhenfull", "y", "--thinpool", thinPool)
	plant := func(t *testing.T, name, size string) func() {
		lab.Run(t, "lvcreate", "--name", name, "--virtualsize", size, "--thinpool", thinPool)
		return func() { lab.Run(t, "lvremove", "--yes", group+"/"+name) }
	}
	s := (&subject{
		place: "lvm:" + thinPool, listsChanges: true,
		contents: func(t *testing.T) string {
			return lab.Run(t, "lvs", "--noheadings", "--options", "lv_name,lv_size", "--select", "lv_name!=thin-0", group)
		},
		plant: func(t *testing.T, name string) func() { return plant(t, name, "4m") },
	}).connect(t)

	s.suite(t)
	s.part(t, "HostsVolumes", s.hidesHostsVolumes)
	s.part(t, "Unsafe", func(t *testing.T) {
		lab.Run(t, "lvchange", "--zero", "n", thinPool)
		wantError(t, s.Create(t.Context(), newID(), 4*mib), pool.ErrUnsafe)
		lab.Run(t, "lvchange", "--zero", "y", thinPool)
		lab.Write(t, config, lvmConfig+"devices { scan_lvs = 1 }\n")
		wantError(t, s.direct(t, nil).Create(t.Context(), newID(), 4*mib), pool.ErrUnsafe)
		lab.Write(t, config, lvmConfig)
	})
	s.part(t, "LeftByOthers", func(t *testing.T) {
		id, model := s.written(t)
		snapshot := ref(id, newID())
		must(t, s.Snapshot(t.Context(), snapshot.Snapshot, id))
		lab.Run(t, "dmsetup", "message", poolDevice, "0", "reserve_metadata_snap")
		_, err := s.Changes(t.Context(), snapshot, "")
		wantError(t, err, pool.ErrNoChangeList)
		lab.Run(t, "dmsetup", "message", poolDevice, "0", "release_metadata_snap") // It fails if srptd has released it.

		// An lvm that is killed while it takes a snapshot leaves the volume so.
		device := "/dev/" + group + "/srptd." + string(id)
		lab.Run(t, "dmsetup", "suspend", device)
		must(t, s.DeleteSnapshot(t.Context(), ref(id, newID())))
		lab.Contains(t, lab.Run(t, "dmsetup", "info", device), "ACTIVE")

		second := newID()
		must(t, s.Clone(t.Context(), second, snapshot))
		lab.Run(t, "vgchange", "--activate", "n", group)
		lab.Run(t, "vgchange", "--activate", "ay", group) // as at a boot
		if active := lab.Run(t, "dmsetup", "ls"); strings.Contains(active, "srptd") {
			t.Errorf("the group's activation took srptd's volumes along:\n%s", active)
		}
		s.holds(t, id, model)
		lab.Contains(t, lab.Run(t, "dmsetup", "ls"), string(second))
	})
	s.part(t, "GroupGrows", func(t *testing.T) {
		id, device := newID(), lab.Loop(t, lab.Image(t, 16*mib))
		must(t, s.Create(t.Context(), id, 4*mib))
		lab.Run(t, "vgextend", group, device)
		must(t, s.Delete(t.Context(), id))
		if flags := lab.Run(t, "pvs", "--noheadings", "--options", "pv_attr", device); flags != "a--" {
			t.Errorf("lvm says of the new device: %s", flags)
		}
		lab.Run(t, "vgreduce", group, device)
	})
	s.part(t, "Hung", func(t *testing.T) {
		lab.Run(t, "vgcreate", "other", lab.Loop(t, lab.Image(t, 32*mib)))
		defer lab.Run(t, "vgremove", "--yes", "--force", "other")
		lab.Run(t, "lvcreate", "--size", "8m", "--thinpool", "other/thin")
		other := (&subject{place: "lvm:other/thin"}).direct(t, nil)
		_, err := other.List(t.Context()) // Only the first call looks at all devices.
		must(t, err)
		s.givesUpSnapshot(t, func() func() {
			lab.Run(t, "dmsetup", "suspend", "--nolockfs", "--noflush", "vg--0-thin--0_tmeta")
			return func() {
				defer lab.Run(t, "dmsetup", "resume", "vg--0-thin--0_tmeta")
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				must(t, other.Create(ctx, newID(), 4*mib))
			}
		})
	})
	s.part(t, "Full", func(t *testing.T) {
		s.refusesWhenFull(t, func() func() {
			remove := plant(t, "filler", "80m")
			file, err := os.OpenFile("/dev/"+group+"/filler", os.O_WRONLY|os.O_SYNC, 0)
			must(t, err)
			defer file.Close()
			for data := make([]byte, mib); err == nil; {
				_, err = file.Write(data)
			}
			return remove
		})
	})
}
