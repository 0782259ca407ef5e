//go:build guest

package crash

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// writesTo returns how many writes a block device has completed.
func writesTo(t *testing.T, device string) int {
	stat, err := os.ReadFile("/sys/class/block/" + filepath.Base(device) + "/stat")
	lab.Must(t, err)
	writes, err := strconv.Atoi(strings.Fields(string(stat))[4])
	lab.Must(t, err)
	return writes
}

// Hung disks take the common half of a small pool, so that Linux's large transfers go in pieces.
func TestSickStoresLeaveLargeTransfersTheirPieces(t *testing.T) {
	const hungDisks = 6
	ram, healthy := lab.RAMDisk(t, hungDisks*deviceSize), lab.NullBlock(t, deviceSize, "memory_backed=1")
	disks := []rig.Disk{{Path: healthy}}
	var hung []rig.Mapped
	for i := range hungDisks {
		hung = append(hung, rig.Map(t, "hung"+strconv.Itoa(i), rig.Linear(ram, i*deviceSize, deviceSize)))
		disks = append(disks, rig.Disk{Path: hung[i].Path})
	}
	daemon := lab.NewSrptd(t).Configure(t, "[target]\npollers = 1\nmemory_limit = '16MiB'\n"+rig.Tables(disks...)).Start(t)
	session := daemon.Login(t, "ch_count=1")
	disk := session.Disk(t, 0)
	var readers []*exec.Cmd
	for i, device := range hung {
		victim := session.Disk(t, 1+i)
		lab.Write(t, victim.Sysfs+"/timeout", "600")
		device.Suspend(t)
		reader := exec.CommandContext(t.Context(), "dd", "if="+victim.Block, "of=/dev/null", "bs=4M", "count=1", "iflag=direct")
		lab.Must(t, reader.Start())
		readers = append(readers, reader)
	}
	lab.Eventually(t, "the reads to arrive", func() bool { return rig.Status(t, daemon).Hosts[0].Channels[0].InFlight >= 8*hungDisks })

	sent, stored := writesTo(t, disk.Block), writesTo(t, healthy)
	disk.Verify(t, "--size=2m", "--bssplit=512k/100")
	if sent, stored := writesTo(t, disk.Block)-sent, writesTo(t, healthy)-stored; stored < 2*sent {
		t.Errorf("%d writes reached the store as %d, so they were not in pieces", sent, stored)
	}
	for i, device := range hung {
		device.Resume(t)
		lab.Must(t, readers[i].Wait())
	}
}
