//go:build guest

package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// service runs a daemon until stop is called or the test ends, and waits until the probe command succeeds.
func service(t *testing.T, command, probe string) (stop func()) {
	t.Helper()
	words, probeWords := strings.Fields(command), strings.Fields(probe)
	process := lab.Start(t, nil, words[0], words[1:]...)
	stop = sync.OnceFunc(func() {
		process.Signal(t, syscall.SIGTERM)
		process.Wait(t)
	})
	t.Cleanup(stop)
	lab.Eventually(t, words[0], func() bool {
		_, status := lab.Try(t, probeWords[0], probeWords[1:]...)
		return status == 0 || !process.Running()
	})
	return stop
}

// startUdev readies the guest for multipath.
func startUdev(t *testing.T) {
	t.Helper()
	for _, module := range []string{"scsi_dh_alua", "dm_multipath", "dm_service_time"} {
		lab.LoadModule(t, module)
	}
	service(t, "/lib/systemd/systemd-udevd", "udevadm control --ping")
}

// removeMaps tries until it works, since udev opens a map for a moment after its last writer has closed it.
func removeMaps(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "the maps to be removed", func() bool {
		_, status := lab.Try(t, "multipath", "-F")
		return status == 0
	})
}

func TestMultipathOutlivesAPath(t *testing.T) {
	if _, err := os.Stat("/etc/multipath.conf"); err == nil {
		lab.Must(t, os.Remove("/etc/multipath.conf")) // the host's; the guest has its own copy
	}
	startUdev(t)
	a, b := twoPaths(t, lab.Serve(t, "--allow", "any", lab.Image(t, 16*lab.MiB)))
	first, second := a.Disk(t, 0), b.Disk(t, 0)
	lab.Run(t, "udevadm", "settle")

	lab.Run(t, "multipath", "-a", first.Block)
	lab.Run(t, "multipath")
	t.Cleanup(func() { removeMaps(t) })
	topology := lab.Run(t, "multipath", "-ll")
	t.Log("\n" + topology)
	lab.Contains(t, topology, "hwhandler='1 alua'", "prio=50", filepath.Base(first.Block), filepath.Base(second.Block))
	maps, err := filepath.Glob("/sys/block/" + filepath.Base(second.Block) + "/holders/dm-*")
	if err != nil || len(maps) != 1 || strings.Count(topology, "hwhandler") != 1 {
		t.Fatalf("the paths do not make one map: %v, %v", maps, err)
	}

	// fio writes and reads back, pass after pass, until it is interrupted.
	const size, blocks = lab.MiB, 64
	idle := [...]int{first.Completed(t), second.Completed(t)}
	fio := lab.StartFio(t, append(lab.VerifyFlags, "--name=paths", "--filename=/dev/"+filepath.Base(maps[0]),
		"--size=1m", "--bs=16k", "--loops=1000000")...)
	doomed, spare := a, second
	lab.Eventually(t, "I/O on a path", func() bool {
		if second.Completed(t) > idle[1]+2*blocks {
			doomed, spare = b, first
			return true
		}
		return first.Completed(t) > idle[0]+2*blocks || !fio.Running()
	})
	doomed.Logout(t)
	sofar := spare.Completed(t)
	lab.Eventually(t, "two more passes on the path that is left", func() bool { return spare.Completed(t) > sofar+4*blocks || !fio.Running() })
	if !fio.Running() {
		t.Fatal("fio ended when a path was deleted")
	}
	if job := fio.Interrupt(t)[0]; job.Read.Bytes < size {
		t.Fatalf("fio verified only %d bytes", job.Read.Bytes)
	}
}
