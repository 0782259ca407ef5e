//go:build guest

package pools

import (
	"testing"

	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// TestZFS needs the rig zfs, which takes minutes to build, so only "make test-zfs" asks for it.
func TestZFS(t *testing.T) {
	rig.LoadZFS(t)
	rig.StartUdev(t)
	const parent = "tank/srp"
	lab.Run(t, "zpool", "create", "-m", "none", "tank", lab.Loop(t, lab.Image(t, 512*mib)))
	t.Cleanup(func() { lab.Run(t, "zpool", "destroy", "tank") })
	lab.Run(t, "zfs", "create", parent)
	s := (&subject{
		place: "zfs:" + parent,
		contents: func(t *testing.T) string {
			return lab.Run(t, "zfs", "list", "-H", "-r", "-t", "volume,snapshot", "-o", "name,volsize", parent)
		},
		plant: func(t *testing.T, name string) func() {
			lab.Run(t, "zfs", "create", "-s", "-V", "4m", "-o", "volmode=none", parent+"/"+name)
			return func() { lab.Run(t, "zfs", "destroy", parent+"/"+name) }
		},
	}).connect(t)

	s.suite(t)
	s.part(t, "HostsVolumes", s.hidesHostsVolumes)
	s.part(t, "OthersSnapshot", func(t *testing.T) {
		id, model := s.written(t)
		ours, theirs := ref(id, newID()), parent+"/srptd."+string(id)+"@hourly"
		must(t, s.Snapshot(t.Context(), ours.Snapshot, id))
		s.serve(t, id, func(d disk) { d.scribble(t, make([]byte, 4*mib), 0, mib) })
		lab.Run(t, "zfs", "snapshot", theirs)
		must(t, s.Rollback(t.Context(), ours))
		s.holds(t, id, model)
		must(t, s.DeleteSnapshot(t.Context(), ours))
		wantError(t, s.Delete(t.Context(), id), pool.ErrForeign)
		lab.Run(t, "zfs", "destroy", theirs)
	})
	s.part(t, "Full", func(t *testing.T) {
		s.refusesWhenFull(t, func() func() {
			lab.Run(t, "zpool", "sync")
			lab.Run(t, "zfs", "set", "quota=1m", parent)
			return func() { lab.Run(t, "zfs", "set", "quota=none", parent) }
		})
	})
}
