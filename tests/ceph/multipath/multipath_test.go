//go:build guest && rbd

package multipath

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/internal/cephlab"
	"github.com/srptd/srptd/tests/lab"
)

//guest:rig afib

// The host fails over after three leases. An emulated gateway needs a long one.
const lease, failOver = 10, "30"

// path is a gateway and the host's way to it.
type path struct {
	daemon  *lab.Srptd
	session *lab.Session
	disk    lab.Disk
}

func (p *path) status(t *testing.T) admin.Status {
	t.Helper()
	status, err := admin.NewClient(p.daemon.Socket).Status(t.Context())
	lab.Must(t, err)
	return status
}

// served counts the gateway's reads and writes that succeeded, and those that did not.
func (p *path) served(t *testing.T) (good, failed uint64) {
	t.Helper()
	for _, flow := range p.status(t).Counters.Flows {
		failed += flow.Read.Failed + flow.Write.Failed
		good += flow.Read.Commands + flow.Write.Commands
	}
	return good - failed, failed
}

func TestFioOutlivesEachGateway(t *testing.T) {
	lab.PatientFabric(t)
	lab.LoadModule(t, "dm_multipath")
	lab.LoadModule(t, "dm_round_robin")
	cluster := cephlab.New(t)
	image := cluster.Image(t, 16*lab.MiB)
	t.Log("Ceph is up")
	var paths [2]path
	for i := range paths {
		paths[i].daemon = lab.NewSrptd(t).Configure(t, fmt.Sprintf(`[target]
listen = ":555%[1]d"
gateway = %[1]d
ceph_config = %q
ceph_user = %q
ceph_lease = "%ds"
[[disk]]
name = "shared"
path = "rbd:%s/%s"
[[host]]
name = "all"
allow = "any"
luns = { 0 = "shared" }
`, i+1, cluster.Config, cephlab.User, lease, cephlab.Pool, image)).Start(t)
	}
	for i := range paths {
		p := &paths[i]
		p.daemon.WaitLog(t, "disk online")
		p.session = p.daemon.Login(t, "ch_count=1")
		p.disk = p.session.Disk(t, 0)
		lab.Set(t, p.session.PortFile("fast_io_fail_tmo"), failOver)
	}
	if a, b := paths[0].disk.Attribute(t, "device/wwid"), paths[1].disk.Attribute(t, "device/wwid"); a != b || a == "" {
		t.Fatalf("the paths lead to %q and %q", a, b)
	}

	// The test stands in for multipathd, which would need udev.
	const name = "shared"
	t.Log("both paths are up")
	lab.Run(t, "dmsetup", "create", name, "--noudevsync", "--table", fmt.Sprintf(
		"0 %d multipath 1 queue_if_no_path 0 1 1 round-robin 0 2 1 %s 1 %s 1", 16*lab.MiB/512, paths[0].disk.Block, paths[1].disk.Block))
	t.Cleanup(func() { lab.Try(t, "dmsetup", "remove", "--force", "--noudevsync", name) })
	maps, err := filepath.Glob("/sys/block/" + filepath.Base(paths[0].disk.Block) + "/holders/dm-*")
	lab.Must(t, err)

	// fio writes and reads back, pass after pass, until it is interrupted.
	const blocks = 64
	fio := lab.StartFio(t, append(lab.VerifyFlags, "--name=paths", "--filename=/dev/"+filepath.Base(maps[0]),
		"--size=1m", "--bs=16k", "--iodepth=4", "--loops=1000000")...)
	carries := func(p *path) {
		t.Helper()
		sofar, _ := p.served(t)
		lab.Eventually(t, "a pass's worth of I/O on "+p.disk.Block, func() bool {
			time.Sleep(3 * time.Second) // Asking more often would slow an emulated gateway.
			good, failed := p.served(t)
			t.Logf("%s: %d commands served, %d not", p.disk.Block, good, failed)
			return good > sofar+2*blocks || !fio.Running()
		})
		if !fio.Running() {
			t.Fatal("fio has ended:", fio.Stdout(), fio.Stderr())
		}
	}
	for i := range paths {
		doomed, spare := &paths[i], &paths[1-i]
		carries(doomed)
		t.Log("killing gateway", i+1)
		doomed.daemon.Kill(t)
		lab.Eventually(t, "the path to fail", func() bool { return strings.Contains(lab.Run(t, "dmsetup", "status", name), " F ") })
		carries(spare)
		if seen := spare.status(t).Disks[0].Ceph; int(seen.Fences) <= i || len(seen.Gateways) != 1 {
			t.Errorf("after kill %d the other gateway has %+v", i+1, seen)
		}
		t.Log("restarting it")
		doomed.daemon.Start(t).WaitLog(t, "disk online")
		lab.Eventually(t, "the host to reconnect", func() bool { return lab.Read(t, doomed.session.PortFile("state")) == "running" })
		lab.Run(t, "dmsetup", "message", name, "0", "reinstate_path", doomed.disk.Block)
		carries(doomed)
	}
	job := fio.Interrupt(t)[0]
	t.Logf("fio wrote %d MiB and verified %d", job.Write.Bytes>>20, job.Read.Bytes>>20)
	if job.Read.Bytes < 2*lab.MiB {
		t.Error("too little was verified")
	}
}
