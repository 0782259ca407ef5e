//go:build guest

package crash

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

// scattered makes a file of so many pieces that its map needs blocks of its own.
func scattered(t *testing.T, path string) string {
	f, err := os.Create(path)
	lab.Must(t, err)
	for n := 0; n < 256; n += 2 {
		_, err := f.WriteAt(make([]byte, workload.PageSize), int64(n)*workload.PageSize)
		lab.Must(t, err)
	}
	lab.Must(t, errors.Join(f.Truncate(deviceSize), f.Sync(), f.Close()))
	return path
}

// Every way to a store hangs at once, each under a full queue, and all share one poller with a healthy disk.
func TestSickStoreThatHangs(t *testing.T) {
	const fileSystemSize = 24 * lab.MiB
	ram := lab.RAMDisk(t, fileSystemSize+2*deviceSize)
	volume := rig.Map(t, "volume", rig.Linear(ram, 0, fileSystemSize))
	direct := rig.Map(t, "direct", rig.Linear(ram, fileSystemSize, deviceSize))
	cached := rig.Map(t, "cached", rig.Linear(ram, fileSystemSize+deviceSize, deviceSize))
	dir := rig.Ext4(t, volume.Path)
	disks := []rig.Disk{
		{Path: lab.NullBlock(t, deviceSize, "memory_backed=1")},
		{Path: direct.Path},
		{Path: cached.Path, Keys: "direct = 'off'"},
		{Path: scattered(t, dir+"/cached.img")},
		{Path: scattered(t, dir+"/direct.img"), Keys: "direct = 'on'"},
	}
	daemon := lab.NewSrptd(t).Configure(t, "[target]\npollers = 1\n"+rig.Tables(disks...))
	watchdog := rig.Watch(t, daemon, 1500*time.Millisecond)
	p := &patient{T: t, daemon: daemon.Start(t)}
	p.session = daemon.Login(t)
	p.disk = p.session.Disk(t, 0)
	for lun := range disks {
		p.session.Disk(t, lun) // The kernel has read its partition table.
	}
	lab.Freeze(t, dir)() // This writes the files' maps home, so that the cache can let them go.
	lab.Write(t, "/proc/sys/vm/drop_caches", "3")
	hung := []rig.Mapped{volume, direct, cached}
	for _, device := range hung {
		device.Suspend(t)
	}

	var finishes []func()
	for lun := 1; lun < len(disks); lun++ {
		finishes = append(finishes, fillQueue(t, daemon, lun))
	}
	// This command comes from the kernel, which must not give up on it meanwhile.
	lab.Write(t, p.session.Disk(t, 1).Sysfs+"/timeout", "600")
	written := make(chan error, 1)
	go func(disk lab.Disk) { written <- disk.WriteAt(make([]byte, workload.PageSize), 2*lab.MiB) }(p.session.Disk(t, 1))

	goal := watchdog.Fed() + 3
	p.disk.Verify(t, "--size=512k")
	lab.Eventually(t, "the watchdog to be fed", func() bool { return watchdog.Fed() >= goal })
	lab.Eventually(t, "status to report every hung store", func() bool {
		return !slices.ContainsFunc(rig.Status(t, daemon).Disks[1:], func(d admin.Disk) bool { return !strings.Contains(d.Problem, "not answered") })
	})
	p.complains("disk d1", "not answered", "go on by themselves")
	if len(written) > 0 {
		t.Fatal("a write to a hung device has ended")
	}

	for _, device := range hung {
		device.Resume(t)
	}
	lab.Must(t, <-written)
	for _, finish := range finishes {
		finish()
	}
	p.healthy()
}

// fillQueue spends all of a new channel's credits on reads and writes. The result requires that they succeed.
func fillQueue(t *testing.T, daemon *lab.Srptd, lun int) (finish func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	t.Cleanup(cancel)
	c := rig.Connect(t, daemon.Target(t, "dest="+lab.IPv4), initiator.Options{Extension: uint64(lun), Depth: 1024})
	t.Cleanup(c.Close)
	lab.Must(t, c.Ready(ctx, initiator.LUN(lun)))
	var commands []workload.Command
	for n := range c.Grant().Depth {
		extent := workload.Extent{Disk: lun, First: 255 - n, Pages: 1}
		request := extent.Read()
		if n%4 >= 2 {
			request = extent.Write(1, false)
		}
		command, err := workload.Start(ctx, c, request)
		lab.Must(t, err)
		commands = append(commands, command)
	}
	t.Logf("%d commands sent to disk %d", len(commands), lun)
	return func() {
		for _, command := range commands {
			result, err := c.Await(ctx, command.Task)
			lab.Must(t, errors.Join(err, result.Err()))
		}
	}
}

func TestSickStoreThatHangsAcrossReloads(t *testing.T) {
	hung := rig.Map(t, "hung", rig.Linear(lab.RAMDisk(t, deviceSize), 0, deviceSize))
	disks := []rig.Disk{{Path: lab.Image(t, deviceSize)}, {Path: lab.Image(t, deviceSize)}, {Path: hung.Path}}
	p := &patient{T: t, daemon: lab.NewSrptd(t).Configure(t, rig.Tables(disks...)).Start(t)}
	hung.Suspend(t)
	fillQueue(t, p.daemon, 2)
	lab.Eventually(t, "commands to reach the hung store", func() bool { return rig.Status(t, p.daemon).Disks[2].Problem != "" })
	reload := func(disks ...rig.Disk) string {
		p.daemon.Configure(t, rig.Tables(disks...))
		out, _ := p.srptd("reload")
		return out
	}
	const warning = "may yet take effect"
	lab.Contains(t, reload(disks[:2]...), warning)
	lab.Contains(t, reload(disks[:1]...), warning)
	lab.Eventually(t, "the healthy disk that was removed to be unlocked", func() bool {
		_, status := lab.Try(t, "flock", "--nonblock", disks[1].Path, "true")
		return status == 0
	})
	hung.Resume(t)
	if out := reload(disks[:1]...); strings.Contains(out, warning) {
		t.Errorf("after the store has resumed, a reload says: %s", out)
	}
}
