package daemon_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp/wire"
)

func TestPairSwitchesUnderHostsThatStayLoggedIn(t *testing.T) {
	a, b := newPair(t, pairDisk)
	viaA, viaB := a.login(11), b.login(11)
	look := viaA.look(0)
	a.equal("the standby's disk", viaB.look(0), look)
	a.equal("the standby's disk state", string(b.disk("a").State), "standby")
	for round, fill := 0, byte(1); round < 4; round, fill = round+1, fill+1 {
		want := map[bool]string{true: "1:active 257:standby", false: "1:standby 257:active"}[round%2 == 0]
		a.await("both to report "+want, func() bool { return viaA.groups() == want && viaB.groups() == want })
		viaA.writes(fill, "good")
		viaB.writes(0xff, inStandby)
		a.switchTo(b)
		viaA.expect(0, "6/2a06 "+inStandby)
		viaB.expect(0, "6/2a06 good")
		viaB.expectData(0, fill)
		a.equal("the disk", viaA.look(0)+viaB.look(0), look+look)
		a, b, viaA, viaB = b, a, viaB, viaA
	}
	a.awaitHealth()
	b.awaitHealth()
	if _, err := os.Lstat(b.path("vol")); err == nil {
		t.Fatal("the standby has made something where its volume would be")
	}

	// Linux refuses the same three IDs twice on one port.
	ids := func(m *machine) string {
		before, _, _ := strings.Cut(m.status().AddTarget[0], ",dest=")
		return before
	}
	if ids(a) == ids(b) || a.status().IDExt != b.status().IDExt {
		t.Fatalf("the lines begin with %s and %s", ids(a), ids(b))
	}
}

func TestPairCommandsMayBeRepeated(t *testing.T) {
	a, b := newPair(t, pairDisk)
	h := a.login(11)
	for _, request := range []admin.PromoteRequest{{}, {Init: true}} {
		report, err := a.client.Promote(a.ctx, request)
		a.must(err)
		a.equal("the report", fmt.Sprint(report.Changes), "[this machine is active already]")
	}
	report, err := b.client.Demote(b.ctx, admin.DemoteRequest{})
	a.must(err)
	a.equal("the report", fmt.Sprint(report.Changes), "[this machine is standby already]")
	h.expect(0, "good")
	a.equal("the promotions", fmt.Sprint(a.pair().Promotions, b.pair().Promotions), "1 1")

	b.failsWith(b.act(admin.TakeOffline, "a"), "is standby", "on the active one")
	_, err = b.client.Disconnect(b.ctx, admin.DisconnectRequest{Host: "all", Block: true})
	b.failsWith(err, "is standby")
}

func TestLoneTargetHasNoRoles(t *testing.T) {
	r := newRig(t, oneDisk).start()
	_, err := r.client.Promote(r.ctx, admin.PromoteRequest{})
	r.failsWith(err, "[pair]")
	_, err = r.client.Demote(r.ctx, admin.DemoteRequest{})
	r.failsWith(err, "[pair]")
	r.login(11).expect(0, "good")
}

func TestNewStandbyInventsNothing(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	a.start()
	status := a.status()
	a.equal("what it knows", fmt.Sprint(status.IOCGUID, status.AddTarget, status.Disks, status.Pair.Informed), "0000000000000000[] [] false")
	a.mentions(a.problems(), "never heard", "unreachable")
	if _, err := a.tryLogin(11); err == nil {
		t.Fatal("a host has logged in")
	}
	b.start().must(os.Symlink(b.volume, b.path("vol")))
	b.must(b.promote(admin.PromoteRequest{Init: true}))
	a.awaitHealth()
	a.equal("the disk", a.login(11).look(0), b.login(11).look(0))
}

func TestEitherMachineRestartsAloneAsStandby(t *testing.T) {
	a, b := newPair(t, pairDisk)
	_, err := a.client.Disconnect(a.ctx, admin.DisconnectRequest{Host: "192.0.2.12", Block: true})
	a.must(err)
	b.await("the block", func() bool { return len(b.status().Blocked) == 1 })
	look, lines := a.login(11).look(0), fmt.Sprint(a.status().AddTarget, b.status().AddTarget)
	a.stop()
	b.stop()
	a.unmount()
	var after []any
	for _, m := range []*machine{b, a} { // In the other order than at first.
		m.start()
		m.expectRole(admin.RoleStandby)
		h := m.login(11)
		m.equal("the disk", h.look(0), look)
		m.equal("the keys", h.keys(), noLink)
		m.equal("the groups", h.groups(), map[*machine]string{a: "1:standby", b: "257:standby"}[m])
		if _, err := m.tryLogin(12); err == nil {
			t.Fatal("a blocked host has logged in")
		}
		after = append([]any{m.status().AddTarget}, after...)
		m.stop()
	}
	a.equal("the lines", fmt.Sprint(after...), lines)
}

func TestPromoteRefusesTheWrongDirectory(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	a.start()
	b.start()
	refuses := func(m *machine, request admin.PromoteRequest, parts ...string) {
		t.Helper()
		m.failsWith(m.promote(request), parts...)
		m.expectRole(admin.RoleStandby)
		m.equal("what is open", m.openOnVolume(), "")
	}
	refuses(a, admin.PromoteRequest{}, "missing or empty", "--init")
	refuses(a, admin.PromoteRequest{Force: true}, "missing or empty")
	a.mount()
	a.must(a.promote(admin.PromoteRequest{Init: true}))
	b.awaitHealth()
	a.must(a.demote())
	refuses(a, admin.PromoteRequest{Init: true}, "not empty")
	a.shell("cp -a vol/state old")
	a.must(a.promote(admin.PromoteRequest{}))
	a.must(a.demote())
	a.unmount()

	refuses(b, admin.PromoteRequest{}, "mount its volume")
	refuses(b, admin.PromoteRequest{Init: true}, "has been active before")
	if _, err := os.Lstat(b.path("vol")); err == nil {
		t.Fatal("a refused promotion has made something under the mount point")
	}
	b.mount()
	a.shell("cd volume; mv state ../good; cp -a ../old state")
	refuses(b, admin.PromoteRequest{}, "1 of the pair's 2 promotions")
	a.shell("cd volume; rm state/pair")
	refuses(b, admin.PromoteRequest{}, "not this pair's")
	a.shell("cd volume; rm -r state; mv ../good state")
	b.must(b.promote(admin.PromoteRequest{}))
}

func TestPairTakesOverALoneTarget(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	b.mount()
	lone := strings.ReplaceAll("state_dir = '$D/vol/state'\nsocket = '$D/admin.sock'\n"+pairDisk, "$D", b.dir)
	b.must(os.WriteFile(b.path("srptd.toml"), []byte(lone), 0o600))
	b.start()
	h := b.login(11)
	h.reserve(0)
	h.writes(7, "good")
	look, was := h.look(0), b.status()
	b.stop()

	b.configure(pairDisk)
	a.start()
	b.start()
	b.failsWith(b.promote(admin.PromoteRequest{Init: true}), "not empty")
	b.must(b.promote(admin.PromoteRequest{}))
	a.awaitHealth()
	a.equal("side 0's IDs", a.status().IDExt+a.status().IOCGUID, was.IDExt+was.IOCGUID)
	var id uint64
	_, _ = fmt.Sscanf(was.IOCGUID, "%x", &id)
	h, err := b.loginTo(11, wire.NewPortID(id, id)) // by its old line, though this machine is side 1
	b.must(err)
	b.equal("the disk", h.look(0), look)
	h.expectData(0, 7)
	h.writes(8, "good")
	b.login(12).writes(9, conflict)
}

func TestPromoteIsRefusedWhileTheOtherMayHoldTheStores(t *testing.T) {
	a, b := newPair(t, pairDisk)
	viaA, viaB := a.login(11), b.login(11)
	b.mount()
	b.failsWith(b.promote(admin.PromoteRequest{}), "is active", "demote or fence")
	viaB.expect(0, inStandby)
	b.failsWith(b.promote(admin.PromoteRequest{Force: true}), "is in use by")
	a.cable.setCut(true)
	b.failsWith(b.promote(admin.PromoteRequest{}), "is in use by")

	// With a directory of its own, only the store's lock is left to tell.
	b.shell("rm vol; mkdir vol; cp -a " + b.volume + "/state vol; ln " + b.volume + "/a.img vol")
	b.failsWith(b.promote(admin.PromoteRequest{}), "a store is in use")
	b.expectRole(admin.RoleStandby)
	viaB.writes(2, inStandby)
	b.equal("the disk", viaB.look(0), viaA.look(0))
	viaA.writes(1, "good")

	b.must(b.promote(admin.PromoteRequest{Force: true}))
	a.cable.setCut(false)
	a.awaitTrouble("BOTH MACHINES ARE ACTIVE")
	b.awaitTrouble("BOTH MACHINES ARE ACTIVE")
	b.must(b.demote())
	a.awaitHealth()
}

func TestOfTwoPromotionsAtOnceAtMostOneSucceeds(t *testing.T) {
	a, b := newPair(t, hostTable("all", "any", "")) // Each gets a directory of its own, so no lock decides.
	a.must(a.demote())
	b.shell("mkdir vol; cp -a ../vol/state vol")
	for range 20 {
		var errA, errB error
		var both sync.WaitGroup
		both.Go(func() { errA = a.promote(admin.PromoteRequest{}) })
		both.Go(func() { errB = b.promote(admin.PromoteRequest{}) })
		both.Wait()
		a.failsWith(errors.Join(errA, errB), "not promoted")
		if errA == nil && errB == nil || a.pair().Role == admin.RoleActive && b.pair().Role == admin.RoleActive {
			t.Fatal("both are active")
		}
		a.must(errors.Join(a.demote(), b.demote()))
		if errB == nil {
			b.shell("cp -aT vol/state " + a.path("vol/state"))
		} else if errA == nil {
			a.shell("cp -aT vol/state " + b.path("vol/state"))
		}
	}
}

func TestPromoteGoesOnWithoutOneSickDisk(t *testing.T) {
	a, b := newPair(t, sharedDisk("a", small)+sharedDisk("b", small)+sharedDisk("c", small)+hostTable("all", "any", "0 = 'a', 1 = 'b', 2 = 'c'"))
	h := b.login(11)
	look := h.look(0)
	a.must(a.act(admin.TakeOffline, "c"))
	a.must(a.demote())
	a.shell("cd vol; mv a.img a.away; mv b.img b.away")
	a.unmount()
	b.mount()
	b.failsWith(b.promote(admin.PromoteRequest{}), "no store opens", "disk a", "disk b")
	b.expectRole(admin.RoleStandby)
	b.equal("what is open", b.openOnVolume(), "")
	h.expect(0, "6/2a06 "+inStandby)
	b.equal("the disk", h.look(0), look)

	b.shell("cd vol; mv a.away a.img")
	report, err := b.client.Promote(b.ctx, admin.PromoteRequest{})
	b.must(err)
	b.mentions(fmt.Sprint(report.Warnings), "disk b", "disk c: the operator took it offline")
	h.writes(1, "good")
	b.shell("cd vol; mv b.away b.img")
	b.awaitState("b", admin.DiskOnline)
	b.equal("disk c", string(b.disk("c").State), "offline")
}

// unclosableStore fails its last flush.
type unclosableStore struct{ backing.Wrapper }

func (s unclosableStore) Close() error { return errors.Join(s.Store.Close(), syscall.EIO) }

func TestDemoteNeverClaimsWhatItHasNotDone(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	var armed atomic.Bool
	healed := make(chan struct{})
	heal := sync.OnceFunc(func() { close(healed) })
	defer heal()
	a.more = func(opts *daemon.Options) {
		opts.Wrap = func(_ config.Disk, store backing.Store) backing.Store {
			return unclosableStore{backing.Wrapper{Store: &hangingStore{Wrapper: backing.Wrapper{Store: store}, inWrites: true, armed: &armed, healed: healed}}}
		}
	}
	a.startPair(b)
	a.failsWith(a.demote(), "did not close cleanly", "input/output error")
	a.expectRole(admin.RoleStandby)
	a.must(a.promote(admin.PromoteRequest{}))

	writer, other := a.login(11), a.login(12)
	armed.Store(true)
	_, err := writer.Start(a.ctx, initiator.Write16(0, 0, 1, 512), make([]byte, 512))
	a.must(err)
	a.await("the write to hang", func() bool {
		flows := a.status().Counters.Flows
		return len(flows) > 0 && flows[0].StoreWait > 0
	})
	ctx, cancel := context.WithTimeout(a.ctx, 2*time.Second)
	defer cancel()
	_, err = a.daemon.Demote(ctx, admin.DemoteRequest{})
	a.failsWith(err, "still demoting", "writes may yet land")
	other.writes(1, inTransition)
	a.mentions(a.problems(), "demoting")
	b.mount()
	b.failsWith(b.promote(admin.PromoteRequest{}), "is demoting")
	soon, cancelReload := context.WithTimeout(a.ctx, 10*time.Second)
	defer cancelReload()
	_, err = a.client.Reload(soon, admin.ReloadRequest{})
	a.failsWith(err, "is demoting")

	heal()
	a.await("the demotion", func() bool { return a.pair().Role == admin.RoleStandby })
	a.failsWith(a.demote(), "did not close cleanly") // Nobody has been told yet.
	a.must(a.demote())
	a.unmount()
}

func TestDemoteKeepsADeletedFile(t *testing.T) {
	a, _ := newPair(t, pairDisk)
	h := a.login(11)
	h.writes(1, "good")
	a.shell("rm vol/a.img")
	a.failsWith(a.demote(), "stays active", "deleted")
	h.expectData(0, 1)
	a.failsWith(a.daemon.Stop(time.Minute), "deleted")
}

func TestPromotionThatIsGivenUpIsUndone(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	ctx, giveUp := context.WithCancel(b.ctx)
	defer giveUp()
	b.more = func(opts *daemon.Options) {
		opts.Wrap = func(_ config.Disk, store backing.Store) backing.Store {
			giveUp()
			return store
		}
	}
	a.startPair(b)
	a.must(a.demote())
	b.mount()
	_, err := b.daemon.Promote(ctx, admin.PromoteRequest{})
	b.failsWith(err, "interrupted")
	b.expectRole(admin.RoleStandby)
	b.unmount()
}

func TestStandbyFollowsTheActiveMachine(t *testing.T) {
	a, b := newPair(t, pairDisk)
	viaA, viaB := a.login(11), b.login(11)
	grown := sharedDisk("a", "size = '2MiB'") + sharedDisk("b", small) + hostTable("all", "any", "0 = 'a', 1 = 'b'")
	a.reload(grown, false)
	b.await("the new disk", func() bool { return len(b.status().Disks) == 2 })
	b.mentions(viaB.attentions(0), "6/2a09", "6/3f0e")
	b.equal("the disks", viaB.look(0)+viaB.look(1), viaA.look(0)+viaA.look(1))
	a.awaitTrouble("different disks")
	b.awaitTrouble("different disks")
	b.reload(hostTable("all", "any", "1 = 'b', 0 = 'a'")+sharedDisk("b", small)+sharedDisk("a", "size = '2MiB'"), false)
	a.awaitHealth()
	b.awaitHealth()

	_, err := a.client.Disconnect(a.ctx, admin.DisconnectRequest{Host: "all", Block: true})
	a.must(err)
	b.failsWith(viaB.AwaitEnd(b.ctx), "logged out")
	a.switchTo(b)
	if _, err := b.tryLogin(11); err == nil {
		t.Fatal("a blocked host has logged in")
	}
	_, err = b.client.Unblock(b.ctx, admin.UnblockRequest{Host: "all"})
	b.must(err)
	a.await("the unblocking", func() bool { return len(a.status().Blocked) == 0 })
	a.login(11)
}

func TestNoLUNPassesToAnotherDiskInAPair(t *testing.T) {
	disks := sharedDisk("a", small) + sharedDisk("b", small)
	onA, onB := disks+hostTable("all", "any", "0 = 'a'"), disks+hostTable("all", "any", "0 = 'b'")
	a, b := newMachines(t, onA)
	a.startPair(b)
	b.reload(onB, false)
	look := a.login(11).look(0)
	onlyViaB := b.login(12)
	b.equal("the standby's disk", onlyViaB.look(0), look)
	a.switchTo(b)
	b.equal("what a host of the standby sees", onlyViaB.look(0), "none")
	b.equal("what a host of the other sees", b.login(11).look(0), "none")
	b.mentions(b.problems(), "is not shown disk b", "different disks")

	// The operator's word counts on both machines.
	viaA := a.login(11)
	a.await("the standby to withhold it", func() bool { return strings.Contains(a.problems(), "is not shown disk b") })
	b.reload(onB, true)
	other := onlyViaB.look(0)
	if other == look || other == "none" {
		t.Fatalf("after --force the disk is %s", other)
	}
	a.await("the standby to show it", func() bool { return viaA.look(0) == other })
}

func TestMachinesWithDifferentKeysDoNotTalk(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	b.must(os.WriteFile(b.path("pair.key"), []byte(pairSecret+"x"), 0o600))
	a.start()
	b.start()
	a.mount()
	a.must(a.promote(admin.PromoteRequest{Init: true}))
	b.awaitTrouble("another key")
	a.awaitTrouble("another key")
	b.equal("what it has learnt", fmt.Sprint(b.status().Disks), "[]")

	// It is up, and a replica that is cut off says that it never let go.
	b.shell("cp -a ../volume vol; rm vol/a.img; rm vol/state/disks/*")
	b.failsWith(b.promote(admin.PromoteRequest{}), "is running", "was never demoted")

	b.must(os.WriteFile(b.path("pair.key"), []byte("\ufeff"+pairSecret+"\r\n"), 0o600))
	b.restart()
	b.awaitHealth()
}

func TestStandbyWithACopiedDirectoryGivesWay(t *testing.T) {
	a, b := newPair(t, pairDisk)
	b.stop()
	b.ends = [2]string{a.ends[1], strings.Replace(a.ends[1], ".2:", ".3:", 1)}
	b.shell("rm -r local") // It is new, and takes itself for the lower address.
	b.more = func(opts *daemon.Options) {
		opts.DialPeer = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return b.cable.dial(ctx, network, a.ends[0])
		}
	}
	b.configure(pairDisk)
	b.start()
	b.awaitTrouble("same port numbers")
	b.await("it to make a note", func() bool {
		saved, _ := os.ReadFile(b.path("local/standby"))
		return strings.Contains(string(saved), `"side":1`)
	})
	b.restart()
	b.awaitHealth()
	b.equal("the groups", b.login(11).groups(), "1:active 257:standby")
}

func TestPromoteGoesOnWhenTheVolumeIsFull(t *testing.T) {
	a, b := newPair(t, pairDisk)
	a.login(11).reserve(0)
	holder, other := b.login(11), b.login(12)
	a.must(a.demote())
	a.shell("cd vol/state; mkdir -p pair.tmp/x luns.tmp/x disks/name-a.reservations.tmp/x")
	b.mount()
	report, err := b.client.Promote(b.ctx, admin.PromoteRequest{})
	b.must(err)
	b.mentions(fmt.Sprint(report.Warnings), "not on record")
	holder.writes(1, "good")
	other.writes(2, conflict)
	b.must(b.demote())
	a.shell("cd vol/state; rm -r pair.tmp luns.tmp disks/name-a.reservations.tmp")
	a.must(a.promote(admin.PromoteRequest{}))
}

func TestActiveMachineNoticesThatItsDirectoryWasTaken(t *testing.T) {
	a, b := newPair(t, hostTable("all", "any", ""))
	a.cable.setCut(true)
	a.shell("rm vol/state/lock") // As on a file system whose locks do not reach the other machine.
	b.takeOver()
	a.awaitTrouble("ANOTHER MACHINE HAS BEEN PROMOTED")
	a.must(a.demote())
	b.must(b.demote())
}

func TestTargetKeepsTheGUIDThatOnlyOneFilePins(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	a.configure("[target]\nguid = '0002c90300a1b2c3'\n" + pairDisk)
	a.start()
	b.start()
	a.mount()
	a.must(a.promote(admin.PromoteRequest{Init: true}))
	b.awaitTrouble("target IDs")
	b.await("its line", func() bool { return len(b.status().AddTarget) > 0 })
	a.switchTo(b)
	a.equal("the IDs", a.status().IOCGUID+" "+b.status().IDExt+" "+b.status().IOCGUID, "0002c90300a1b2c3 0002c90300a1b2c3 0002c90200a1b2c3")
}

func TestPromoteHeedsTheLinkThatStillWorks(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	var firewall atomic.Bool
	b.more = func(opts *daemon.Options) {
		opts.DialPeer = func(ctx context.Context, network, address string) (net.Conn, error) {
			if firewall.Load() {
				return nil, syscall.ECONNREFUSED
			}
			return b.cable.dial(ctx, network, address)
		}
	}
	a.startPair(b)
	firewall.Store(true)
	b.failsWith(b.promote(admin.PromoteRequest{}), "is active")
}

// A daemon that is stopped by a signal, or swapped out, will go on writing.
func TestPromoteRefusesBesideADaemonThatIsOnlySilent(t *testing.T) {
	a, b := newPair(t, pairDisk)
	held, err := os.ReadFile(a.path("vol/state/pair"))
	a.must(err)
	a.stop()
	a.must(os.WriteFile(a.path("vol/state/pair"), held, 0o600))
	frozen, err := new(net.ListenConfig).Listen(a.ctx, "tcp", a.ends[0])
	a.must(err)
	defer frozen.Close()
	b.mount()
	b.failsWith(b.promote(admin.PromoteRequest{}), "never demoted", "does not answer")
	b.must(b.promote(admin.PromoteRequest{Force: true}))
}

func TestMachineThatCannotBeOneOfThePairSaysWhy(t *testing.T) {
	a, _ := newMachines(t, pairDisk)
	own := a.ends
	a.ends = [2]string{"198.51.100.1:5560", "198.51.100.2:5560"}
	a.configure(pairDisk)
	a.failsWith(a.tryStart(), "neither 198.51.100.1 nor 198.51.100.2")
	a.ends = own
	a.configure(pairDisk)
	a.shell("chmod 644 pair.key")
	a.failsWith(a.tryStart(), "pair.key", "chmod 600")
	a.shell("chmod 600 pair.key")
	a.start().stop()
	a.shell("sed -i 's/standby 1/standby 2/' local/standby")
	a.failsWith(a.tryStart(), "local/standby", "from a newer srptd")
}

func TestALoneTargetRefusesThePairsDirectory(t *testing.T) {
	a, _ := newPair(t, pairDisk)
	a.login(11).writes(1, "good")
	a.stop()
	lone := strings.ReplaceAll("state_dir = '$D/vol/state'\nsocket = '$D/admin.sock'\n"+pairDisk, "$D", a.dir)
	a.must(os.WriteFile(a.path("srptd.toml"), []byte(lone), 0o600))
	a.failsWith(a.tryStart(), "is a pair's", a.path("vol/state/pair"))
	a.must(os.Remove(a.path("vol/state/pair")))
	a.start().awaitState("a", admin.DiskOnline)
}
