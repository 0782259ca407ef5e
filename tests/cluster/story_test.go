//go:build guest

package cluster

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/cluster/internal/host"
	"github.com/srptd/srptd/tests/lab"
)

// story is the part of the host's guest.
type story struct {
	t               *testing.T
	manual          page
	host            *host.Host
	active, standby machine
	boots           []string // the machines' boot IDs when they last settled
	began           time.Time
	pauses          map[string][]time.Duration
}

// event is something that happens to the pair under load. It returns once a machine serves again.
type event struct {
	name string
	// reboots is how many machines it takes down. Any other that Pacemaker fences is a failure.
	reboots int
	happen  func(*story)
}

var (
	plannedSwitch = event{"planned switch", 0, (*story).move}
	powerCut      = event{"power cut of the active machine", 1, (*story).cutActive}
	otherFaults   = []event{
		{"upgrade of both daemons", 0, (*story).upgrade},
		{"crash of the active daemon", 0, (*story).crash},
		{"shutdown of the active machine", 0, (*story).shutDown},
		{"loss of the standby's network", 1, (*story).isolateStandby},
		{"power cut of both machines", 2, (*story).cutBoth},
	}
)

func play(t *testing.T) {
	s := &story{t: t, manual: readPage(t), active: machine{t, 0}, standby: machine{t, 1}, began: time.Now(), pauses: map[string][]time.Duration{}}
	s.setUp()
	var events []event
	for round := range max(*switches, *cuts) {
		// Two of a kind in a row move the disk there and back, so each machine meets each kind.
		var next []event
		if round < *switches {
			next = append(next, plannedSwitch)
		}
		if round < *cuts {
			next = append(next, powerCut)
		}
		if round%2 == 1 {
			slices.Reverse(next)
		}
		events = append(events, next...)
	}
	for _, fault := range otherFaults {
		if *faults != "" && regexp.MustCompile(*faults).MatchString(fault.name) {
			events = append(events, fault)
		}
	}
	for _, e := range events {
		s.sitThrough(e)
	}
	s.logf("verified all %d KiB again", s.host.VerifyAll()/lab.KiB)
	for _, e := range append([]event{plannedSwitch, powerCut}, otherFaults...) {
		if pauses := slices.Sorted(slices.Values(s.pauses[e.name])); len(pauses) > 0 {
			t.Logf("%s: %d times, I/O paused for %.1f to %.1f s, median %.1f s", e.name, len(pauses),
				pauses[0].Seconds(), pauses[len(pauses)-1].Seconds(), pauses[len(pauses)/2].Seconds())
		}
	}
}

func (s *story) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%4.0f s: %s", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}

func (s *story) onBoth(script string) {
	s.t.Helper()
	var both sync.WaitGroup
	for _, m := range []machine{s.active, s.standby} {
		both.Go(func() {
			if out, err := m.call(host.Patience, "POST", "/sh", script); err != nil {
				s.t.Errorf("on %s: %s\n%v\n%s", m.name(), script, err, out)
			}
		})
	}
	both.Wait()
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// setUp follows the manual, with the rig's fence agent in the place of IPMI.
func (s *story) setUp() {
	host.Await(s.t, "both machines to boot", func() bool { return s.active.state().Boot != "" && s.standby.state().Boot != "" })
	s.logf("the machines are up")
	s.onBoth(s.manual.block("On both machines: bring the volume up"))
	s.active.run(s.manual.block("On store1: make the file system and srptd's state"))
	s.logf("the volume is made")
	s.checkAgent()
	s.onBoth(strings.Replace(s.manual.block("On both machines: start the cluster"), "enable --now", "start", 1) + "touch " + joined + "; sync")
	s.active.run(strings.ReplaceAll(s.manual.block("On store1: configure the cluster"), "fence_ipmilan", "fence_rig"))
	s.logf("the cluster is configured")
	s.settle()

	var lines [2]string
	for _, m := range []machine{s.active, s.standby} {
		printed := m.state().AddTarget
		first := slices.IndexFunc(printed, func(line string) bool { return strings.Contains(line, "dest=192.0.2.") })
		if first < 0 {
			s.t.Fatalf("%s offers %q", m.name(), printed)
		}
		lines[m.index] = printed[first]
	}
	s.logf("%s is active; the host logs in with %q", s.active.name(), lines)
	s.host = host.Connect(s.t, source, s.manual.block("/etc/multipath.conf"), lines)
	s.host.CheckFence(s.active.index)
	s.logf("the host has its map:\n%s", lab.Run(s.t, "multipathd", "show", "topology"))
}

// checkAgent runs ocf-tester on the agent and the packaged unit, before there is a cluster.
func (s *story) checkAgent() {
	out := s.active.run("drbdadm primary srptd; mount /dev/drbd0 /replicated\nocf-tester -n srptd " + agentPath + "\numount /replicated; drbdadm secondary srptd")
	if !strings.HasSuffix(out, "passed all tests") || regexp.MustCompile(`not support.*(promot|demote|reload)`).MatchString(out) {
		s.t.Fatal(out)
	}
	s.logf("ocf-tester accepts the agent")
}

// settle waits until either machine could take over from the other, and notes which is active.
func (s *story) settle() {
	s.t.Helper()
	host.Await(s.t, "an active machine and a standby, in step", func() bool {
		a, b := s.active.state(), s.standby.state()
		s.boots = []string{a.Boot, b.Boot}
		if b.Pair.Role == admin.RoleActive {
			a, b, s.active, s.standby = b, a, s.standby, s.active
		}
		return a.Pair.Role == admin.RoleActive && a.Pair.Peer == admin.RoleStandby && b.Pair.Role == admin.RoleStandby && b.Pair.Peer == admin.RoleActive &&
			strings.Contains(a.DRBD, "cs:Connected ro:Primary/Secondary ds:UpToDate/UpToDate C ")
	})
	host.Await(s.t, "Pacemaker to rest, and DRBD to lift its ban", func() bool {
		return !strings.Contains(s.active.run("crm_resource --wait --timeout 5m; cibadmin --query --scope constraints"), "drbd-fence-by-handler")
	})
}

// sitThrough requires that the host loses nothing and gets no error, and that its fence holds.
func (s *story) sitThrough(e event) {
	s.t.Helper()
	from, boots := s.active, s.boots
	load := s.host.StartLoad()
	e.happen(s)
	pause := load.Finish()
	s.logf("%s: I/O goes on, and is verified", e.name)
	s.settle()
	s.host.AwaitPaths()
	s.host.CheckFence(s.active.index)
	if fresh := slices.DeleteFunc(slices.Clone(s.boots), func(boot string) bool { return slices.Contains(boots, boot) }); len(fresh) != e.reboots {
		s.t.Fatalf("%s: %d machines rebooted, want %d", e.name, len(fresh), e.reboots)
	}
	if status := s.active.run("crm_mon --one-shot --exclude=all --include=failures"); strings.Contains(status, "Failed") {
		s.t.Fatalf("%s:\n%s", e.name, status)
	}
	s.pauses[e.name] = append(s.pauses[e.name], pause)
	s.logf("%s: from %s to %s, I/O paused for %.1f s", e.name, from.name(), s.active.name(), pause.Seconds())
}

func (s *story) awaitTakeover() {
	s.t.Helper()
	host.Await(s.t, s.standby.name()+" to take over", func() bool { return s.standby.state().Pair.Role == admin.RoleActive })
}

func (s *story) move() {
	// Pacemaker's own wait would take much of an emulated machine's time, so it comes when little is left to wait for.
	const wait = "crm_resource --wait"
	script := strings.ReplaceAll(s.manual.block("On either machine: make store2 the active one"), "store2", s.standby.name())
	order, rest, _ := strings.Cut(script, wait)
	s.active.run(order)
	s.awaitTakeover()
	s.active.run(wait + rest)
}

// The machine stays dark until Pacemaker fences it, which turns it on again.
func (s *story) cutActive() {
	s.active.power("off")
	s.awaitTakeover()
}

const mainPID = "systemctl show --value --property MainPID srptd"

func (s *story) upgrade() {
	s.onBoth(fmt.Sprintf(`old=$(%[1]s); srptd upgrade; test "$(%[1]s)" != "$old"`, mainPID))
	// A monitor that failed would show among the failures. The active daemon's runs every 10 s.
	time.Sleep(15 * time.Second)
	if role := s.active.state().Pair.Role; role != admin.RoleActive {
		s.t.Fatalf("after the upgrade the active daemon is %q", role)
	}
}

func (s *story) crash() {
	s.active.run("kill -KILL $(" + mainPID + ")")
	host.Await(s.t, "Pacemaker to notice", func() bool {
		return strings.Contains(s.active.run("sleep 2; crm_mon --one-shot --exclude=all --include=failures"), "srptd")
	})
	s.settle()
	s.active.run("crm_resource --cleanup --resource target")
}

// At a shutdown systemd has a job to stop each unit, and their order decides.
func (s *story) shutDown() {
	old := s.active
	old.run("systemctl stop pacemaker corosync srptd")
	s.awaitTakeover()
	old.run("systemctl start pacemaker")
}

// Each machine would fence the other, and the active one must win.
func (s *story) isolateStandby() {
	active, boot := s.active, s.standby.state().Boot
	s.standby.run("(sleep 1; ip link set fabric0 down) >/dev/null 2>&1 &")
	host.Await(s.t, "the standby to be fenced", func() bool { return !slices.Contains([]string{"", boot}, s.standby.state().Boot) })
	s.settle()
	if s.active != active {
		s.t.Fatal("the standby took over")
	}
}

// Both drives lose their caches, so only what was flushed all the way is left.
func (s *story) cutBoth() {
	lab.Write(s.t, "/run/share/off."+s.standby.name()+".request", "")
	s.active.power("reboot")
	s.standby.power("reboot")
	s.settle()
}
