//go:build guest

package crash

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// cachedAfterWrite writes to a host's device with dd, and reports whether the data is then only in
// the target's page cache, which a power cut would lose. medium is the file under the target's loop device.
func cachedAfterWrite(t *testing.T, device, medium, text string, options ...string) bool {
	t.Helper()
	source := filepath.Join(t.TempDir(), "data")
	lab.Write(t, source, text)
	lab.Run(t, "dd", append([]string{"if=" + source, "of=" + device, "bs=4k", "conv=sync", "oflag=direct"}, options...)...)
	held, err := os.ReadFile(medium)
	lab.Must(t, err)
	return !strings.HasPrefix(string(held), text)
}

func TestVolumeFromBeforeTheWriteCacheLosesNothing(t *testing.T) {
	const size, writeback = lab.MiB, "direct = 'off'\ncache = 'writeback'"
	lab.Set(t, "/proc/sys/vm/dirty_writeback_centisecs", "8640000") // Only a flush is to write the cache back.
	oldMedium, newMedium := lab.Image(t, size), lab.Image(t, size)
	changed, born := rig.Disk{Path: lab.Loop(t, oldMedium), Keys: "direct = 'off'"}, rig.Disk{Path: lab.Loop(t, newMedium), Keys: writeback}
	daemon := lab.NewSrptd(t).Configure(t, rig.Tables(changed, born)).Start(t)
	session := rig.HoldOn(t, daemon.Login(t))
	disks := []lab.Disk{session.Disk(t, 0), session.Disk(t, 1)}
	mapped := rig.Map(t, "volume", rig.Linear(disks[0].Block, 0, size))
	volume := lab.Disk{Block: mapped.Path}

	daemon.Stop(t)
	changed.Keys = writeback
	daemon.Configure(t, rig.Tables(changed, born)).Start(t)
	for _, disk := range disks {
		lab.Must(t, disk.ReadAt(make([]byte, 4096), 0)) // It waits for the reconnect.
		lab.Write(t, filepath.Join("/sys/block", filepath.Base(disk.Block), "device/rescan"), "1")
	}
	if below, above := disks[0].Attribute(t, "queue/write_cache"), volume.Attribute(t, "queue/write_cache"); below != "write back" || above != "write through" {
		t.Fatalf("the disk is %q and its volume %q, so this test shows nothing", below, above)
	}

	if cachedAfterWrite(t, volume.Block, oldMedium, "committed", "conv=fsync") {
		t.Error("a write that was synced through the volume is not on the medium")
	}
	if !cachedAfterWrite(t, disks[1].Block, newMedium, "at once") {
		t.Error("a disk that has always had a cache does not use it")
	}

	mapped.Replace(t, rig.Linear(disks[0].Block, 0, size)) // Device mapper looks for a cache when it loads a table.
	if cachedAfterWrite(t, volume.Block, oldMedium, "flushed", "conv=fsync") {
		t.Error("a write that was synced through the reloaded volume is not on the medium")
	}
	if !cachedAfterWrite(t, volume.Block, oldMedium, "after a flush") {
		t.Error("a host that flushes does not get the cache")
	}
	session.Logout(t)
}
