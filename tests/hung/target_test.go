//go:build guest

package hung

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

// The healthy disks have the first LUNs of every host.
const (
	healthyBlock = 1
	healthyDisks = 3
	firstSick    = healthyDisks
)

var healthyNames = [healthyDisks]string{"the write-through file", "the block device", "the write-back file"}

const (
	storeSize = lab.MiB
	// spareCredits are those that an initiator keeps for task management.
	spareCredits = 2
	// visitor is the initiator_ext of a host that logs in while stores hang.
	visitor = 0xffff
)

// mode is a way to run the daemon.
type mode struct {
	name string
	env  []string
	// noAsync has the kernel refuse io_uring and Linux AIO, which leaves only threads.
	noAsync bool
}

var (
	usual        = mode{name: "usual", env: []string{"GOMAXPROCS=4"}}
	oneProcessor = mode{name: "one-processor", env: []string{"GOMAXPROCS=1"}}
	threadsOnly  = mode{name: "threads-only", noAsync: true}
	modes        = []mode{usual, oneProcessor, threadsOnly}
)

// layout is what a daemon serves.
type layout struct {
	disks []rig.Disk // by LUN
	keys  string     // more lines for [target]
	depth int        // the most commands that a host queues
}

// newLayout makes the healthy disks, on devices of their own, and puts the sick ones after them.
func newLayout(t *testing.T, sick ...rig.Disk) layout {
	lab.LoadModule(t, "ext4")
	dir := rig.Ext4(t, memoryDisk(t, 16*lab.MiB))
	return layout{depth: 64, disks: append([]rig.Disk{
		{Path: sparse(t, dir+"/through.img", storeSize)},
		{Path: memoryDisk(t, storeSize)},
		{Path: sparse(t, dir+"/back.img", storeSize), Keys: "cache = 'writeback'"},
	}, sick...)}
}

// target is a daemon with one poller, under its unit's capabilities, and the healthy host that is logged in to it.
type target struct {
	layout
	daemon   *lab.Srptd
	healthy  *healthyHost
	watchdog *rig.Watchdog
	spares   int // RAM disks that reloads have given the visitor
	hosts    uint64
}

func (l layout) serve(t *testing.T, m mode) *target {
	x := &target{layout: l, daemon: lab.NewSrptd(t)}
	x.configure(t)
	// Real hosts and adapters have processors of their own. Here they share one with the daemon, and so go first.
	x.daemon.Wrapper, x.daemon.Env = append([]string{"nice", "-n", "10"}, unitCapabilities(t)...), m.env
	x.watchdog = rig.Watch(t, x.daemon, watchdogPeriod)
	if m.noAsync {
		lab.Set(t, lab.RingSwitch, "2")
		lab.Set(t, "/proc/sys/fs/aio-max-nr", "0")
	}
	x.daemon.Start(t)
	lab.Eventually(t, "every disk to be online", func() bool {
		return strings.Count(x.daemon.Stderr(), "disk online") >= len(l.disks) || !x.daemon.Running()
	})
	x.healthy = newHealthyHost(t, x.daemon.Login(t), x.daemon.PID())
	if m.noAsync && lab.Read(t, "/proc/sys/fs/aio-nr") != "0" {
		t.Fatal("srptd has Linux AIO, which was to be forbidden")
	}
	preload(t, x.daemon.PID())
	preload(t, os.Getpid())
	return x
}

func (x *target) configure(t *testing.T) {
	host := func(name string, extension int, luns []string) string {
		return fmt.Sprintf("[[host]]\nname = %q\nallow = '0x%016x%s'\nluns = { %s }\n", name, extension, lab.GID(t, lab.Device)[16:], strings.Join(luns, ", "))
	}
	var healthy []string
	for lun := range healthyDisks {
		healthy = append(healthy, fmt.Sprintf("%d = %q", lun, rig.Name(lun)))
	}
	text, visitors := rig.Tables(x.disks...), slices.Clone(healthy)
	for n := range x.spares {
		text += fmt.Sprintf("[[disk]]\nname = 'spare%d'\npath = 'ram:1MiB'\n", n)
		visitors = append(visitors, fmt.Sprintf("%d = 'spare%d'", healthyDisks+n, n))
	}
	x.daemon.Configure(t, fmt.Sprintf("pprof = true\n[target]\npollers = 1\ncredits = %d\n%s\n", x.depth+spareCredits, x.keys)+text+host("healthy", 0, healthy)+host("visitor", visitor, visitors))
}

// unitCapabilities is a wrapper that leaves a program the capabilities that systemd leaves srptd.
func unitCapabilities(t *testing.T) []string {
	match := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.+)`).FindStringSubmatch(lab.Read(t, "../../packaging/srptd.service"))
	if match == nil {
		t.Fatal("the unit bounds no capabilities")
	}
	return []string{"setpriv", "--no-new-privs", "--bounding-set=-all" + strings.ToLower(strings.NewReplacer("CAP_", ",+", " ", "").Replace(match[1]))}
}

var (
	mappedFile = regexp.MustCompile(`(?m) r-xp .* (/\S+)$`)
	preloaded  = map[string]bool{}
)

// preload caches a process's code. While the guest waits for a page from its host, its clock jumps ahead.
func preload(t *testing.T, pid int) {
	for _, match := range mappedFile.FindAllStringSubmatch(lab.Read(t, fmt.Sprint("/proc/", pid, "/maps")), -1) {
		if path := match[1]; !preloaded[path] {
			f, err := os.Open(path)
			lab.Must(t, err)
			_, err = io.Copy(io.Discard, f)
			lab.Must(t, err)
			lab.Must(t, f.Close())
			preloaded[path] = true
		}
	}
}

// sickHost is a host that uses the stores that hang.
type sickHost struct{ *initiator.Channel }

// login adds a host that sees every disk, and clears its unit attentions on those LUNs.
func (x *target) login(t *testing.T, luns ...int) sickHost {
	x.hosts++
	return x.loginAs(t, x.hosts, luns...)
}

func (x *target) loginAs(t *testing.T, extension uint64, luns ...int) sickHost {
	c := rig.Connect(t, x.daemon.Target(t, "dest="+lab.IPv4), initiator.Options{Extension: extension, Depth: x.depth})
	t.Cleanup(c.Close)
	if c.Grant().Depth < x.depth {
		t.Fatalf("a host may queue %d commands, not %d", c.Grant().Depth, x.depth)
	}
	for _, lun := range luns {
		lab.Must(t, c.Ready(patiently(t), initiator.LUN(lun)))
	}
	return sickHost{c}
}

// do performs a command that must succeed.
func (h sickHost) do(t *testing.T, r scsitest.Request) []byte {
	t.Helper()
	data, err := workload.Do(patiently(t), h.Channel, r)
	if err != nil {
		t.Fatalf("CDB % x to LUN %d: %v", r.CDB, r.LUN, err)
	}
	return data
}

// identity is how commands name a disk and its blocks.
type identity struct {
	naa   []byte
	block scsitest.BlockSize
}

// identities lists them by LUN.
func (x *target) identities(t *testing.T) (all []identity) {
	disks := rig.Status(t, x.daemon).Disks
	for lun := range x.disks {
		disk := disks[slices.IndexFunc(disks, func(d admin.Disk) bool { return d.Name == rig.Name(lun) })]
		naa, err := hex.DecodeString(disk.NAA)
		lab.Must(t, err)
		all = append(all, identity{naa, scsitest.BlockSize(disk.BlockSize)})
	}
	return all
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

// sickLUNs lists the LUNs of the disks that are not healthy.
func (l layout) sickLUNs() (luns []int) {
	for lun := firstSick; lun < len(l.disks); lun++ {
		luns = append(luns, lun)
	}
	return luns
}
