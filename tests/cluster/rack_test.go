//go:build guest

package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/guest"
	"github.com/srptd/srptd/tests/lab"
)

var (
	switches = flag.Int("switches", 1, "planned switches")
	cuts     = flag.Int("cuts", 1, "times to cut the active machine's power")
	faults   = flag.String("faults", "", "a pattern for the other faults to bring about, once each")
	logs     = flag.String("logs", "", "keep the machines' journals in this folder")
	role     = flag.String("role", "", "in a guest: machine or host")
)

// The names and the last bytes of the addresses, as in the manual.
var machineNames = [2]string{"store1", "store2"}

const hostAddress = 7

const testBinary = "/usr/bin/cluster.test"

func TestCluster(t *testing.T) {
	switch *role {
	case "machine":
		takeCommands(t)
	case "host":
		play(t)
	default:
		runRack(t)
	}
}

// rack is the network and the power supply of the guests.
type rack struct {
	t        *testing.T
	network  guest.Switch
	machines map[string]*outlet
}

// outlet powers one storage machine.
type outlet struct {
	config  guest.Config
	journal *os.File
	off     func()
}

func runRack(t *testing.T) {
	kernel, err := guest.FetchKernel(t.Context(), guest.NewSeries)
	lab.Must(t, err)
	// The cluster starts many short programs, whose code the emulator can reuse if they load at the same addresses.
	common := guest.Config{Kernel: kernel, Layer: install(t), KernelArgs: []string{"norandmaps"}}
	self := []string{testBinary, "-test.run=^TestCluster$", "-test.timeout=0"}
	r := &rack{t: t, machines: map[string]*outlet{}}
	ctx, cancel := context.WithCancel(t.Context())
	var guests sync.WaitGroup
	defer guests.Wait()
	defer cancel()

	host := common
	host.Host, host.Share, host.Output = hostAddress, t.TempDir(), t.Output()
	host.Command = slices.Concat(self, []string{"-role=host", "-test.v", fmt.Sprint("-switches=", *switches), fmt.Sprint("-cuts=", *cuts), "-faults=" + *faults})
	// A guest that boots on a busy host can misjudge its TSC, and then every timeout lasts many times longer.
	host.KernelArgs = append([]string{"clocksource=hpet"}, common.KernelArgs...)
	shares := []string{host.Share}
	for i, name := range machineNames {
		m := &outlet{config: common, journal: r.newJournal(name)}
		m.config.Host, m.config.Share, m.config.Output, m.config.AsInit = uint8(1+i), t.TempDir(), m.journal, true
		m.config.Unhurried = true // Pacemaker kills a daemon of its own that takes half a minute to start.
		m.config.Disks = []string{blankDisk(t, 512*lab.MiB), blankDisk(t, 64*lab.MiB)}
		if out, err := exec.Command("/usr/sbin/mkfs.ext4", "-q", m.config.Disks[1]).CombinedOutput(); err != nil {
			t.Fatalf("mkfs.ext4: %v\n%s", err, out)
		}
		m.config.Command = slices.Concat([]string{"sh", "testdata/boot.sh", name}, self, []string{"-role=machine"})
		r.machines[name], shares = m, append(shares, m.config.Share)
		r.powerOn(ctx, m, cancel)
		defer func() { m.off() }()
	}
	cable, unplug, err := r.network.Plug(host.Host)
	lab.Must(t, err)
	host.Cable = cable
	guests.Go(func() {
		defer cancel()
		defer unplug()
		if status, err := guest.Run(ctx, host); status != 0 || err != nil {
			t.Errorf("the host ended with status %d: %v", status, err)
		}
	})
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		for _, share := range shares {
			r.serveRequests(ctx, share, cancel)
		}
	}
}

// serveRequests carries out files named ACTION.MACHINE.request, and removes them.
func (r *rack) serveRequests(ctx context.Context, share string, abort func()) {
	requests, err := filepath.Glob(filepath.Join(share, "*.request"))
	lab.Must(r.t, err)
	for _, request := range requests {
		words := strings.Split(filepath.Base(request), ".")
		m := r.machines[words[1]]
		if m == nil {
			r.t.Fatalf("%s names no machine", request)
		}
		m.off()
		if words[0] == "reboot" {
			r.powerOn(ctx, m, abort)
		}
		lab.Must(r.t, os.Remove(request))
	}
}

// powerOn boots a machine, which must then run until its QEMU is killed.
func (r *rack) powerOn(ctx context.Context, m *outlet, abort func()) {
	cable, unplug, err := r.network.Plug(m.config.Host)
	lab.Must(r.t, err)
	config := m.config
	config.Cable = cable
	powered, cut := context.WithCancel(ctx)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		defer unplug()
		if _, err := guest.Run(powered, config); powered.Err() == nil {
			r.t.Errorf("machine %d went down by itself: %v", config.Host, err)
			abort()
		}
	}()
	m.off = func() {
		cut()
		<-gone
	}
}

var kernelFault = regexp.MustCompile(`(?m)^.* kernel: .*(WARNING:|\bBUG\b|Oops|Call Trace:|Out of memory:|Split-Brain).*$`)

// drbdSleeps matches a warning of Linux 6.12 about DRBD's own thread, which writes its metadata
// inside an RCU read section once it has fenced its peer.
var drbdSleeps = regexp.MustCompile(`(?m)^.* WARNING: .* rcu_note_context_switch.*\n(?:.*\n){1,60}?.* drbd_uuid_new_current\+.*\n.* w_after_conn_state_ch\+`)

// newJournal makes the file that takes a machine's log, through all its boots.
func (r *rack) newJournal(name string) *os.File {
	dir := *logs
	if dir == "" {
		dir = r.t.TempDir()
	}
	file, err := os.Create(filepath.Join(dir, name+".log"))
	lab.Must(r.t, err)
	r.t.Cleanup(func() {
		lab.Must(r.t, file.Close())
		text := lab.Read(r.t, file.Name())
		if drbdSleeps.MatchString(text) {
			r.t.Logf("the kernel of %s has warned of a known fault in DRBD", name)
		}
		if found := kernelFault.FindAllString(drbdSleeps.ReplaceAllString(text, ""), 5); found != nil {
			r.t.Errorf("the kernel of %s complained:\n%s", name, strings.Join(found, "\n"))
		}
		if r.t.Failed() {
			r.t.Logf("the end of the journal of %s:\n%s", name, text[max(0, len(text)-16*lab.KiB):])
		}
	})
	return file
}

// install returns a layer with the files of srptd's package, those that the manual has the reader write, and the rig's.
func install(t *testing.T) string {
	layer := t.TempDir()
	put := func(path string, mode os.FileMode, text string) {
		lab.Must(t, os.MkdirAll(filepath.Dir(layer+path), 0o755))
		lab.Must(t, os.WriteFile(layer+path, []byte(text), mode))
	}
	self, err := os.Executable()
	lab.Must(t, err)
	for path, from := range map[string]string{
		agentPath:                      agentFile,
		"/usr/share/srptd/cluster.xml": source + "/packaging/pacemaker/cluster.xml",
		"/usr/sbin/fence_rig":          "testdata/fence_rig",
		testBinary:                     self,
	} {
		text, err := os.ReadFile(from)
		lab.Must(t, err)
		put(path, 0o755, string(text))
	}
	lab.Must(t, guest.BuildSrptd(t.Context(), layer+"/usr/bin"))
	manual := readPage(t)
	for _, path := range []string{"/etc/drbd.d/srptd.res", "/etc/corosync/corosync.conf", "/etc/srptd/srptd.toml"} {
		put(path, 0o644, manual.block(path))
	}
	for _, path := range []string{"/etc/srptd/pair.key", "/etc/corosync/authkey"} {
		put(path, 0o600, strings.Repeat(rand.Text(), 10))
	}
	return layer
}

const agentPath = "/usr/lib/ocf/resource.d/srptd/srptd"

func blankDisk(t *testing.T, size int64) string {
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	lab.Must(t, err)
	lab.Must(t, errors.Join(f.Truncate(size), f.Close()))
	return f.Name()
}
