//go:build guest

package conformance

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/lab"
)

// awaitRanks waits until the kernel and multipathd say of each path what want does: its access
// state, its preferred bit, its priority, the checker's verdict, and whether its group is the one in use.
func awaitRanks(t *testing.T, device lab.Disk, paths []lab.Disk, want ...string) {
	t.Helper()
	var last []string
	lab.Eventually(t, fmt.Sprintf("the paths to be %q", want), func() bool {
		lab.Must(t, device.ReadAt(make([]byte, 4096), 0)) // The kernel changes groups only for a request.
		listed, status := lab.Run(t, "multipathd", "show", "paths", "raw", "format", "%d %p %T"), mapStatus(t, device)
		var got []string
		for _, path := range paths {
			rank := regexp.MustCompile(filepath.Base(path.Block) + ` (.*)`).FindStringSubmatch(listed)
			// A group's status is its state, 0, its numbers of paths and of their arguments, and then the paths.
			inUse := regexp.MustCompile(`A 0 \d+ \d+ (\d+:\d+ [AF][ \d]*)*` + path.Attribute(t, "dev") + ` A`).MatchString(status)
			if rank != nil {
				got = append(got, fmt.Sprint(lab.Read(t, path.Sysfs+"/access_state"), " ", lab.Read(t, path.Sysfs+"/preferred_path"), " ", rank[1], " ", inUse))
			}
		}
		if !slices.Equal(got, last) {
			t.Logf("%q; %s", got, status)
		}
		last = got
		return slices.Equal(got, want)
	})
}

const markedConfig = `
[target]
%s

[[disk]]
name = "marked"
path = "ram:16MiB"

[[host]]
name = "all"
allow = ["any"]
luns = { 0 = "marked" }
`

func TestMultipathFollowsThePortsMarks(t *testing.T) {
	const secondIP = "198.51.100.1"
	lab.AddLink(t, "fabric1", secondIP+"/24")
	lab.AddRDMA(t, "rxe1", "rxe", "fabric1")
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(markedConfig, "")).Start(t)
	maskRules(t, sg3Rules)
	defer multipathd(t, "")()
	paths := []lab.Disk{daemon.Login(t).Disk(t, 0), lab.LoginVia(t, "rxe1", daemon.Target(t, "dest="+secondIP+":")).Disk(t, 0)}
	device := mapOf(t, paths...)
	mark := func(keys string) {
		daemon.Configure(t, fmt.Sprintf(markedConfig, keys))
		lab.Run(t, "srptd", "reload", "--socket", daemon.Socket)
	}
	const plain = "active/optimized 0 50 ready "
	awaitRanks(t, device, paths, plain+"true", plain+"true")

	mark(`non_optimized_ports = ["rxe0:1"]`)
	awaitRanks(t, device, paths, "active/non-optimized 0 10 ready false", plain+"true")
	lab.Contains(t, lab.Run(t, "sg_rtpg", "--decode", "--extended", paths[1].Generic),
		"(active/non optimized)", "(active/optimized)", "Implicit transition time: 60", "AN_SUP : 1")

	mark(`preferred_ports = ["rxe0"]`)
	awaitRanks(t, device, paths, "active/optimized 1 130 ready true", plain+"false")
	lab.Contains(t, lab.Run(t, "sg_rtpg", paths[1].Generic), "Pref=1", "Pref=0")
	lab.Contains(t, lab.Run(t, "srptd", "status", "--socket", daemon.Socket), "(preferred)")
}

// machine is one of an active and a standby target, made of the public packages.
type machine struct {
	server *scsi.Server
	disk   *scsi.Disk
	line   string
}

func startMachine(t *testing.T, port scsi.PortID, access scsi.AccessState, cfg scsi.DiskConfig) machine {
	t.Helper()
	addr := netip.AddrPortFrom(netip.MustParseAddr(lab.IPv4), 6000+uint16(port))
	m := machine{server: scsi.NewServer(), line: fmt.Sprintf("id_ext=%016x,ioc_guid=%016[1]x,dest=%s", port, addr)}
	m.server.AddPort(port)
	m.server.SetAccess(access, func() {})
	var err error
	m.disk, err = m.server.NewDisk("paired", cfg)
	lab.Must(t, err)
	log := logrus.New()
	log.SetOutput(t.Output())
	target := srp.New(srp.Options{
		Server: m.server, Log: log, ID: wire.NewPortID(uint64(port), uint64(port)), MemoryLimit: 64 * lab.MiB,
		PortID: func(srp.GUID, int) (scsi.PortID, error) { return port, nil },
	})
	await(func(done func()) {
		target.SetPolicy(srp.Policy{Hosts: []srp.Host{{Name: "all", Allow: []srp.Rule{{Any: true}}, LUNs: scsitest.LUNs(m.disk)}}}, done)
	})
	fabric, err := rdma.Open(rdma.Options{Deliver: target.Deliver, Log: log})
	lab.Must(t, err)
	t.Cleanup(func() {
		fabric.StopListening()
		await(target.Shutdown)
		fabric.Close()
	})
	lab.Must(t, fabric.Listen(rdma.ListenConfig{Addrs: []netip.AddrPort{addr}}))
	return m
}

func await(start func(done func())) {
	finished := make(chan struct{})
	start(func() { close(finished) })
	<-finished
}

// become takes m through a transition, and tells its peer of each state.
func (m machine) become(t *testing.T, peer machine, access scsi.AccessState, cfg scsi.DiskConfig) {
	t.Helper()
	enter := func(access scsi.AccessState) {
		await(func(done func()) { m.server.SetAccess(access, done) })
		peer.server.SetPeerPorts(m.server.Ports())
	}
	enter(scsi.AccessTransitioning)
	await(func(done func()) { lab.Must(t, m.disk.Configure(cfg, done)) })
	enter(access)
}

func TestMultipathSitsThroughASwitchToAStandby(t *testing.T) {
	store, err := backing.NewRAM(16 * lab.MiB)
	lab.Must(t, err)
	t.Cleanup(func() { lab.Must(t, store.Close()) })
	serving := scsitest.Config("paired", store)
	serving.Identity.Vendor, serving.Writeback = "SRPTD", true
	serving.Reservations, err = scsi.NewLocalReservations(func() ([]byte, error) { return nil, nil }, func([]byte) error { return nil })
	lab.Must(t, err)
	first := startMachine(t, 1, scsi.AccessOptimized, serving)
	appearance, _ := first.disk.Appearance()
	standing := scsi.DiskConfig{Appearance: &appearance, Reservations: serving.Reservations}
	second := startMachine(t, 257, scsi.AccessStandby, standing)
	second.server.MarkPorts(map[scsi.PortID]scsi.PortMarks{257: {Preferred: true}})
	first.server.SetPeerPorts(second.server.Ports())
	second.server.SetPeerPorts(first.server.Ports())

	maskRules(t, sg3Rules)
	defer multipathd(t, "defaults {\nreservation_key 0xa\n}\n")()
	paths := []lab.Disk{lab.Login(t, first.line).Disk(t, 0), lab.Login(t, second.line).Disk(t, 0)}
	for _, name := range []string{"size", "ro", "queue/write_cache", "queue/max_sectors_kb", "queue/discard_max_bytes", "queue/rotational"} {
		if active, standby := paths[0].Attribute(t, name), paths[1].Attribute(t, name); active != standby {
			t.Errorf("%s is %s on the active machine and %s on the standby", name, active, standby)
		}
	}
	device := mapOf(t, paths...)
	const standby = "standby 0 1 ghost false"
	awaitRanks(t, device, paths, "active/optimized 0 50 ready true", standby)

	mapper := "/dev/mapper/" + device.Attribute(t, "dm/name")
	lab.Eventually(t, mapper, func() bool {
		_, err := os.Stat(mapper)
		return err == nil
	})
	lab.Run(t, "mpathpersist", "--out", "--register", "--param-sark=a", mapper)
	lab.Run(t, "mpathpersist", "--out", "--reserve", "--param-rk=a", "--prout-type=5", mapper)
	for _, path := range paths {
		lab.Contains(t, persist(t, path, "--in --read-keys"), "2 registered reservation keys")
	}

	fio := lab.StartFio(t, append(lab.VerifyFlags, "--name=switch", "--filename="+device.Block, "--size=1m", "--bs=16k", "--loops=1000000")...)
	awaitIO := func(path lab.Disk) {
		sofar := path.Completed(t)
		lab.Eventually(t, "two passes on "+path.Block, func() bool { return path.Completed(t) > sofar+256 || !fio.Running() })
	}
	awaitIO(paths[0])
	first.become(t, second, scsi.AccessStandby, standing)
	second.become(t, first, scsi.AccessOptimized, serving)
	awaitIO(paths[1])
	awaitRanks(t, device, paths, standby, "active/optimized 1 130 ready true")
	if !fio.Running() {
		t.Fatal("fio ended at the switch")
	}
	if job := fio.Interrupt(t)[0]; job.Read.Bytes < lab.MiB {
		t.Errorf("fio verified only %d bytes", job.Read.Bytes)
	}
	if groups := lab.Run(t, "sg_rtpg", "--decode", paths[0].Generic); strings.Count(groups, "(standby)") != 1 {
		t.Errorf("the standby reports\n%s", groups)
	}
}
