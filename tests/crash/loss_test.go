//go:build guest

package crash

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

func TestHostSeesTheMediumAfterALoss(t *testing.T) {
	const size = 8 * lab.MiB
	ram := lab.RAMDisk(t, size)
	device := rig.Map(t, "flaky", rig.Linear(ram, 0, size))
	image := rig.Ext4(t, device.Path) + "/a.img"
	p := admit(t, rig.Disk{Path: image, Keys: "size = '1MiB'"})
	p.write(1, 1, nil)

	bad := lab.DeviceOffset(t, image, workload.PageSize) / 512
	device.Replace(t, fmt.Sprintf("0 %d linear %s 0\n%[1]d 8 error\n%[3]d %[4]d linear %[2]s %[3]d", bad, ram, bad+8, size/512-bad-8))
	p.write(1, 2, writeError)
	device.Replace(t, rig.Linear(ram, 0, size))
	p.order("reopen")
	p.holds(1, 1)
}

func TestOneFailedWriteFailsAlone(t *testing.T) {
	path, setBroken := flaky(t)
	p := admit(t, rig.Disk{Path: path})
	setBroken(true)
	p.write(badPage, 1, writeError)
	p.write(1, 1, nil)
	p.flush(nil)
	setBroken(false)
	p.write(badPage, 2, nil)
	p.holds(badPage, 2)
}

func TestDiscardFreesAFullThinPool(t *testing.T) {
	const pool, volume = lab.MiB, 4 * lab.MiB
	lab.LoadModule(t, "dm_thin_pool")
	for name, keys := range map[string]string{"writethrough": "", "writeback": "cache = 'writeback'"} {
		t.Run(name, func(t *testing.T) {
			metadata, data := lab.Loop(t, lab.Image(t, 2*lab.MiB)), lab.Loop(t, lab.Image(t, pool))
			thinPool := rig.Map(t, "pool", fmt.Sprintf("0 %d thin-pool %s %s 128 0 1 error_if_no_space", pool/512, metadata, data))
			thinPool.Message(t, "create_thin 0")
			p := admit(t, rig.Disk{Path: rig.Map(t, "thin", fmt.Sprintf("0 %d thin %s 0", volume/512, thinPool.Path)).Path, Keys: keys})
			p.flush(nil) // Writes are cached once the host has shown that it flushes.
			out, _ := lab.Try(t, "dd", "if=/dev/zero", "of="+p.disk.Block, "bs=256k", "oflag=direct")
			lab.Contains(t, out, "No space left")
			p.write(1000, 1, noSpace)

			// A pool that has been idle for a second commits in the midst of the discard, before any block is free.
			time.Sleep(2500 * time.Millisecond)
			lab.Run(t, "blkdiscard", p.disk.Block)
			p.flush(nil)
			p.write(1000, 2, nil)
			p.holds(1000, 2)
			if out, _ := p.srptd("status"); strings.Contains(out, "flush failed") {
				t.Errorf("nothing was lost, but status says:\n%s", out)
			}
		})
	}
}

func TestWriteProtectedDeviceIsServed(t *testing.T) {
	p := admit(t, rig.Disk{Path: lab.Loop(t, lab.Image(t, deviceSize), "--read-only")})
	if protected := lab.Run(t, "blockdev", "--getro", p.disk.Block); protected != "1" {
		t.Errorf("the host's disk has the read-only flag %s", protected)
	}
	p.holds(1, workload.Zeros)
	p.write(1, 1, []string{"Data Protect"})
	p.healthy()
}
