//go:build guest

package crash

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

var kills = flag.Int("kills", 3, "times to kill the daemon under load")

// load is fio writing to disks, and checking what it wrote some writes earlier.
type load struct {
	lab.Fio
	disks []lab.Disk
}

func startLoad(t *testing.T, disks ...lab.Disk) load {
	t.Helper()
	args := slices.Concat(lab.VerifyFlags, []string{
		"--size=2m", "--bssplit=4k/80:16k/20", "--iodepth=8", "--loops=1000000", "--verify_backlog=32", "--randrepeat=0",
	})
	for _, disk := range disks {
		args = append(args, "--name="+filepath.Base(disk.Block), "--filename="+disk.Block)
	}
	l := load{lab.StartFio(t, args...), disks}
	l.await(t, 40)
	return l
}

// await waits for so many more commands to each disk.
func (l load) await(t *testing.T, commands int) {
	t.Helper()
	var goals []int
	for _, disk := range l.disks {
		goals = append(goals, disk.Completed(t)+commands)
	}
	for i, disk := range l.disks {
		lab.Eventually(t, "the load to make progress", func() bool { return !l.Running() || disk.Completed(t) >= goals[i] })
	}
	if !l.Running() {
		t.Fatalf("fio has ended:\n%s", l.Stderr())
	}
}

func (l load) finish(t *testing.T) {
	t.Helper()
	l.await(t, 100)
	for _, job := range l.Interrupt(t) {
		t.Logf("fio wrote %d KiB to %s and verified %d KiB", job.Write.Bytes/lab.KiB, job.Name, job.Read.Bytes/lab.KiB)
		if job.Read.Bytes == 0 {
			t.Error("fio verified nothing")
		}
	}
}

// timedStart returns the time from starting the process until it listens, with its disks open.
func timedStart(t *testing.T, daemon *lab.Srptd) time.Duration {
	t.Helper()
	began := time.Now()
	for daemon.Launch(t); daemon.Stdout() == "" && daemon.Running() && time.Since(began) < rig.Patience; {
		time.Sleep(5 * time.Millisecond)
	}
	took := time.Since(began).Round(time.Millisecond)
	daemon.Target(t, "dest=")
	return took
}

func TestKillsUnderLoad(t *testing.T) {
	// The device is slow, so that the kernel still has writes of the daemon's when it dies.
	device := lab.NullBlock(t, 4*lab.MiB, "memory_backed=1", "irqmode=2", "completion_nsec=50000000")
	daemon := lab.NewSrptd(t).Configure(t, rig.Tables(
		rig.Disk{Path: device}, rig.Disk{Path: filepath.Join(rig.Ext4(t, lab.RAMDisk(t, 16*lab.MiB)), "a.img"), Keys: "size = '4MiB'"},
	)).Start(t)
	session := rig.HoldOn(t, daemon.Login(t))
	l := startLoad(t, session.Disk(t, 0), session.Disk(t, 1))

	var starts []time.Duration
	for n := range *kills {
		daemon.Kill(t)
		starts = append(starts, timedStart(t, daemon))
		l.await(t, 10+n*7%30)
	}
	l.finish(t)
	reconnects := strings.Count(lab.Watch(t).String(), "reconnect succeeded")
	if reconnects < *kills {
		t.Errorf("the host reconnected %d times", reconnects)
	}
	slices.Sort(starts)
	t.Logf("%d kills, %d reconnects; listening after %s (median), %s (most)", *kills, reconnects, starts[len(starts)/2], slices.Max(starts))
	session.Logout(t)
}
