package daemon_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/daemon/handover"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/relay"
	"github.com/srptd/srptd/internal/testing/scsitest"
)

// upgrading is a rig whose daemon hands over to another in the same process.
type upgrading struct {
	*rig
	// see, if set, is that of relay.Run.
	see func(*handover.Message) bool
	// wrap is given to each daemon.
	wrap func(config.Disk, backing.Store) backing.Store
	// next is the successor's rig, which has its daemon once started is done.
	next    *rig
	started sync.WaitGroup
}

func newUpgrading(t *testing.T, toml string) *upgrading {
	t.Helper()
	return upgradable(newRig(t, toml))
}

func upgradable(r *rig) *upgrading {
	u, earlier := &upgrading{rig: r}, r.options
	u.options = func(opts *daemon.Options) {
		opts.StartSuccessor, opts.Wrap = u.startSuccessor, u.wrap
		if earlier != nil {
			earlier(opts)
		}
	}
	return u
}

func (u *upgrading) startSuccessor() (*handover.Successor, error) {
	pair := func() (near, far *handover.Link) {
		near, socket, err := handover.Pair()
		u.must(err)
		far, err = handover.NewLink(socket)
		u.must(err)
		return near, far
	}
	old, toOld := pair()
	toNew, link := pair()
	see := u.see
	go relay.Run(toOld, toNew, func(m *handover.Message) bool { return see == nil || see(m) })

	next := &rig{T: u.T, ctx: u.ctx, dir: u.dir, options: func(opts *daemon.Options) {
		u.options(opts)
		opts.Predecessor = link
	}}
	u.next = next
	u.started.Go(func() {
		if err := next.tryStart(); err != nil {
			_, invalid := errors.AsType[*config.Error](err)
			_, rejected := errors.AsType[*admin.RejectedError](err)
			link.Fail(err, invalid || rejected)
			link.Close()
		}
	})
	return &handover.Successor{Link: old, Abandon: func() string {
		old.Close()
		link.Close()
		u.started.Wait()
		return "the new daemon ended"
	}}, nil
}

// upgrade leaves the rig with whichever daemon then serves.
func (u *upgrading) upgrade() (admin.Report, error) {
	u.next = nil
	report, err := u.client.Upgrade(u.ctx, admin.UpgradeRequest{})
	u.started.Wait()
	if u.next != nil && u.next.daemon != nil {
		u.stop()
		u.daemon, u.memory, u.device, u.logged = u.next.daemon, u.next.memory, u.next.device, u.next.logged
	}
	return report, err
}

func (u *upgrading) mustUpgrade() admin.Report {
	u.Helper()
	report, err := u.upgrade()
	u.must(err)
	return report
}

// relogin leaves the unit attentions waiting.
func (r *rig) relogin(n byte) host {
	r.Helper()
	h, err := r.tryLogin(n, initiator.Linux())
	r.must(err)
	return h
}

func (h host) send(lun int, command scsitest.Request) string {
	h.r.Helper()
	request := initiator.Request{LUN: initiator.LUN(lun)}
	if len(command.Out) > 0 {
		request = initiator.Write16(initiator.LUN(lun), 0, 1, len(command.Out))
	}
	request.CDB = [16]byte{}
	copy(request.CDB[:], command.CDB)
	return h.do(request, command.Out)
}

// fence takes a write-exclusive reservation without APTPL.
func (h host) fence(lun int) {
	h.r.Helper()
	h.r.equal("REGISTER", h.send(lun, scsitest.ReserveOut(scsitest.Register, 0, 0, 0xfe)), "good")
	h.r.equal("RESERVE", h.send(lun, scsitest.ReserveOut(scsitest.Reserve, scsitest.WriteExclusive, 0xfe, 0)), "good")
}

var (
	conflict    = initiator.ReservationConflict.String()
	ramTable    = "[[disk]]\nname = 'r'\npath = 'ram:1MiB'\n"
	everyone    = hostTable("all", "any", "0 = 'a', 1 = 'r', 2 = 'b'")
	threeDisks  = diskTable("a", small) + ramTable + diskTable("b", small)
	reserveUnit = scsitest.Request{CDB: []byte{0x16}}
	// protect sets SWP in the control page.
	protect = scsitest.Request{CDB: scsitest.Hex("15 10 0000 10 00"), Out: scsitest.Hex("00000000 0a0a 22 10 08 40 0000 ffff 0000")}
)

func TestUpgradePassesEverythingOn(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start()
	one, two := u.login(11), u.login(12)
	u.equal("a write", one.write(0, 'a')+one.write(1, 'r'), "goodgood")
	one.fence(0)
	u.equal("RESERVE(6)", two.send(2, reserveUnit), "good")
	u.equal("MODE SELECT", one.send(1, protect), "good") // The other host has yet to hear of it.
	u.await("the counters", func() bool { return u.status().Counters.Flows[0].Write.Commands == 1 })
	before := u.status()

	for range 2 {
		u.mentions(u.mustUpgrade().Changes[0], "has taken over")
		if _, err := backing.Open(u.path("a.img"), backing.Options{LockWait: -1}); !errors.Is(err, backing.ErrLocked) {
			t.Fatalf("another program opens the store: %v", err)
		}
		_, err := state.Open(u.path("state"))
		u.failsWith(err, "is in use")
	}
	after := u.status()
	if after.Counters.Logins != 2 || after.Counters.Flows[0].Write.Bytes != 512 || fmt.Sprint(after.AddTarget) != fmt.Sprint(before.AddTarget) {
		t.Errorf("before %+v\nafter %+v", before, after)
	}
	one, two = u.relogin(11), u.relogin(12)
	one.expect(0, "good")
	one.expect(1, "good")
	two.expect(1, "6/2a01 good")
	one.expectData(0, 'a')
	one.expectData(1, 'r')
	u.equal("a fenced host's write", two.write(0, 1), conflict)
	u.equal("the holder's write", one.write(0, 1), "good")
	u.equal("a write to the protected disk", one.write(1, 1), "7/2702")
	u.equal("a write past a RESERVE", one.write(2, 1), conflict)
	u.equal("the reserver's write", two.write(2, 1), "good")
	u.equal("the problems", u.problems(), "")
}

func TestUpgradeAppliesTheConfigurationAndTellsHosts(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start()
	u.equal("a write", u.login(11).write(2, 'b'), "good")
	u.login(11).fence(0)
	u.configure(diskTable("a", "size = '2MiB'\nkeep_reservations = true") + diskTable("b", "read_only = true") + diskTable("c", small) + ramTable +
		hostTable("all", "any", "0 = 'a', 2 = 'b', 3 = 'c'") + "[target]\nmemory_limit = '512MiB'\n")
	report := u.mustUpgrade()
	u.mentions(strings.Join(report.Changes, "\n"), "memory_limit changes", "loses LUN 1", "disk c: added")
	if limit := u.status().Memory.Limit; limit > 512<<20 {
		t.Errorf("the memory limit is %d", limit)
	}
	h := u.relogin(11)
	u.mentions(h.attentions(0), "6/2a09", "6/3f0e")
	u.mentions(h.attentions(2), "6/2a01")
	h.expect(3, "6/2900 good")
	h.expectData(2, 'b')
	u.equal("a write to the read-only disk", h.write(2, 1), "7/2700")
	if saved, err := os.ReadFile(u.path("state/disks/name-a.reservations")); !bytes.Contains(saved, []byte("00fe")) {
		t.Errorf("the reservation that is to be kept is not saved: %q, %v", saved, err)
	}
}

func TestUpgradeRefusesWhatWouldHurtHosts(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start()
	h := u.login(11)
	u.equal("a write", h.write(1, 'r'), "good")
	withA := func(table string) string { return table + ramTable + diskTable("b", small) + everyone }
	edit := func(old, text string) func() {
		return func() {
			u.configure(threeDisks + everyone)
			file, err := os.ReadFile(u.path("srptd.toml"))
			u.must(err)
			u.must(os.WriteFile(u.path("srptd.toml"), bytes.Replace(file, []byte(old), []byte(text), 1), 0o600))
		}
	}
	set := func(toml string) func() { return func() { u.configure(toml) } }
	for mention, slip := range map[string]func(){
		"colour":                     set("colour = 1\n" + threeDisks),
		"state_dir":                  edit("/state'", "/other'"),
		"guid":                       edit("a1b2c3", "a1b2c4"),
		"guid or id_ext":             edit("guid = ", "# "),
		"identity would change":      set(withA(diskTable("a", "serial = 'other'"))),
		"disk a: its identity":       set(withA(diskTable("a", "vendor = 'ACME'"))),
		"from 512 to 4096":           set(withA(diskTable("a", "block_size = 4096"))),
		"physical_block_size":        set(withA(diskTable("a", "physical_block_size = 16384"))),
		"would become missing":       set(withA("[[disk]]\nname = 'a'\npath = '$D/typo.img'\n")),
		"disk r would lose its data": set(diskTable("a", small) + hostTable("all", "any", "0 = 'a'")),
		"192.0.2.11 is logged in":    set(threeDisks),
		"LUN 0":                      set(threeDisks + hostTable("all", "any", "0 = 'b', 2 = 'a'")),
		"could no longer log in":     set(threeDisks + everyone + "[target]\nlisten = ':5556'\n"),
		"address already in use":     set(threeDisks + everyone + fmt.Sprintf("[target]\nlisten = ':%d'\n", takenPort)),
		"choose another with --so":   edit("/admin.sock'", "/a.img'"),
	} {
		slip()
		_, err := u.upgrade()
		u.failsWith(err, "nothing has changed", mention)
		h.expectData(1, 'r')
	}
	if u.status().Counters.Logins != 1 || u.problems() != "" {
		t.Errorf("the refusals have left %+v", u.status())
	}

	// To pin what a disk has already changes no identity.
	u.configure(withA(diskTable("a", fmt.Sprintf("serial = %q\nblock_size = 512", u.disk("a").Serial))))
	u.mustUpgrade()
}

func TestUpgradeRefusesDamagedState(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start().login(11).reserve(0)
	u.await("the ledger", func() bool {
		text, _ := os.ReadFile(u.path("state/luns"))
		return bytes.Contains(text, []byte("192.0.2.11"))
	})
	for _, name := range []string{"disks/name-a.disk", "disks/name-a.reservations", "luns", "ports"} {
		path := u.path("state/" + name)
		good, err := os.ReadFile(path)
		u.must(err)
		u.must(os.WriteFile(path, good[:len(good)-3], 0o600))
		_, err = u.upgrade()
		u.failsWith(err, "nothing has changed", name, "damaged")
		u.must(os.WriteFile(path, good, 0o600))
	}
	u.must(os.Remove(u.path("state/disks/name-b.disk")))
	_, err := u.upgrade()
	u.failsWith(err, "nothing has changed", "srptd reload")
	u.force(threeDisks + everyone)
	u.mustUpgrade()
}

func TestHostsDoNotNoticeASuccessorThatDies(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start()
	h := u.login(11)
	h.fence(0)
	for i, step := range []handover.Step{
		handover.StepOffer, handover.StepChecked, handover.StepListen, handover.StepListening, handover.StepSnapshot, handover.StepReady,
	} {
		u.see = func(m *handover.Message) bool { return m.Step != step }
		_, err := u.upgrade()
		u.failsWith(err, "nothing has changed", "the new daemon ended")
		u.equal("a write after a failure at "+string(step), h.write(1, byte(i))+h.write(0, byte(i)), "goodgood")
		u.must(u.act(admin.Reopen, "b"))
		if _, err := backing.Open(u.path("a.img"), backing.Options{LockWait: -1}); !errors.Is(err, backing.ErrLocked) {
			t.Fatalf("after a failure at %s another program opens the store: %v", step, err)
		}
	}
	u.see = nil
	u.mustUpgrade()
	u.relogin(11).expectData(1, 5)
}

func TestASuccessorThatHangsIsGivenUp(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start()
	h := u.login(11)
	paused, over := make(chan struct{}), make(chan struct{})
	defer close(over)
	u.see = func(m *handover.Message) bool {
		if m.Step == handover.StepReady {
			close(paused)
			<-over
		}
		return true
	}
	written := make(chan string, 1)
	go func() {
		<-paused
		written <- h.write(0, 1)
	}()
	_, err := u.upgrade()
	u.failsWith(err, "nothing has changed", "has not taken the hosts' state")
	u.equal("a write that came in the pause", <-written, "good")
}

// The host sends the write again after its login, and the first try must not land after the second.
func TestNoWriteLandsAfterTheSnapshot(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start()
	h := u.login(11)
	u.equal("a write", h.write(0, 'a'), "good")
	u.see = func(m *handover.Message) bool {
		if m.Step == handover.StepSnapshot {
			_, err := h.Start(u.ctx, initiator.Write16(initiator.LUN(0), 0, 1, 512), bytes.Repeat([]byte{'x'}, 512))
			u.must(err)
			u.await("the write to arrive", func() bool {
				h.Poll()
				return u.status().Hosts[0].Channels[0].InFlight == 1
			})
		}
		return true
	}
	u.mustUpgrade()
	u.relogin(11).expectData(0, 'a')
}

func TestUpgradeRefusesAStoreThatCannotDrain(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	var armed atomic.Bool
	healed := make(chan struct{})
	u.wrap = func(entry config.Disk, store backing.Store) backing.Store {
		if entry.Name != "b" {
			return store
		}
		return &hangingStore{Wrapper: backing.Wrapper{Store: store}, inWrites: true, armed: &armed, healed: healed}
	}
	u.start()
	one, two := u.login(11), u.login(12)
	written := make(chan string, 1)
	u.see = func(m *handover.Message) bool {
		if m.Step == handover.StepListening { // It hangs at the worst time: after the first flush.
			armed.Store(true)
			go func() { written <- two.write(2, 1) }()
			u.await("the write to hang", func() bool {
				for _, flow := range u.status().Counters.Flows {
					if flow.StoreWait > 0 {
						return true
					}
				}
				return false
			})
		}
		return true
	}
	_, err := u.upgrade()
	u.failsWith(err, "nothing has changed", "cannot drain", "disk b")
	u.equal("a write to a healthy disk", one.write(0, 1), "good")
	close(healed)
	u.equal("the hung write", <-written, "good")
	u.see = nil
	u.mustUpgrade()
}

func TestUpgradeKeepsDataThatOnlyTheDaemonHolds(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start()
	h := u.login(11)
	u.equal("the writes", h.write(0, 'a')+h.write(1, 'r'), "goodgood")
	u.must(os.Remove(u.path("a.img")))
	u.must(u.act(admin.TakeOffline, "r"))

	u.configure(ramTable + diskTable("b", small) + hostTable("all", "any", "1 = 'r'"))
	_, err := u.upgrade()
	u.failsWith(err, "removing disk a would lose its data")
	u.configure(threeDisks + everyone)
	u.mentions(strings.Join(u.mustUpgrade().Warnings, "\n"), "disk a", "is deleted", "disk r", "offline")
	u.must(u.act(admin.PutOnline, "r"))
	h = u.login(11)
	h.expectData(0, 'a')
	h.expectData(1, 'r')
	u.force(ramTable + hostTable("all", "any", "1 = 'r'")) // or the stop would report the loss
}

func TestEachMachineOfAPairKeepsItsRoleThroughAnUpgrade(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	active, standby := upgradable(a.rig), upgradable(b.rig)
	a.startPair(b)
	a.login(11).fence(0)
	a.login(11).writes(1, "good")
	before := a.status()

	// A fence through the standby must not be answered after the snapshot, which would lack it.
	late := b.login(12)
	active.see = func(m *handover.Message) bool {
		if m.Step == handover.StepSnapshot {
			a.equal("a registration in the pause", late.send(0, scsitest.ReserveOut(scsitest.Register, 0, 0, 7)), initiator.Busy.String())
		}
		return true
	}
	active.mustUpgrade()
	standby.mustUpgrade()
	a.awaitHealth()
	b.awaitHealth()
	a.expectRole(admin.RoleActive)
	b.expectRole(admin.RoleStandby)
	if after := a.status(); after.Pair.Promotions != before.Pair.Promotions || fmt.Sprint(after.AddTarget) != fmt.Sprint(before.AddTarget) {
		t.Errorf("before %+v\nafter %+v", before, after)
	}
	a.login(11).expectData(0, 1)
	a.login(12).writes(2, conflict)
	h := b.login(11)
	b.await("the keys", func() bool { return h.keys() == "[254]" })

	b.must(os.WriteFile(b.path("pair.key"), []byte("short"), 0o600))
	_, err := standby.upgrade()
	b.failsWith(err, "nothing has changed", "pair.key")

	a.switchTo(b)
	b.login(11).writes(3, "good")
	b.login(12).writes(4, conflict)
}

func TestAStoreThatCannotBeOpenedAnewIsServedAsBefore(t *testing.T) {
	u := newUpgrading(t, diskTable("a", "read_only = true")+hostTable("all", "any", "0 = 'a'"))
	u.must(os.WriteFile(u.path("a.img"), bytes.Repeat([]byte{'a'}, 1<<20), 0o600))
	u.start()
	reader, err := backing.Open(u.path("a.img"), backing.Options{ReadOnly: true})
	u.must(err)
	defer reader.Close()
	u.configure(diskTable("a", "") + hostTable("all", "any", "0 = 'a'"))
	u.mentions(strings.Join(u.mustUpgrade().Warnings, "\n"), "served as before")
	u.login(11).expectData(0, 'a')
}

func TestARAMDiskOutlastsAFailureToOpenIt(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	var failures atomic.Int32
	u.wrap = func(entry config.Disk, store backing.Store) backing.Store {
		if entry.Name == "r" && failures.Add(-1) >= 0 {
			return nil
		}
		return store
	}
	u.start()
	u.equal("a write", u.login(11).write(1, 'r'), "good")
	failures.Store(1)
	u.mustUpgrade()
	u.awaitState("r", admin.DiskOnline)
	u.login(11).expectData(1, 'r')
}

func TestACommandThatAnUpgradeOvertakesFails(t *testing.T) {
	u := newUpgrading(t, threeDisks+everyone)
	u.start().login(11).fence(0)
	outcome := make(chan error, 1)
	u.see = func(m *handover.Message) bool {
		if m.Step == handover.StepChecked {
			go func() { outcome <- u.act(admin.ClearReservations, "a") }()
			u.await("the command to arrive", func() bool { return u.logged.LastEntry().Message == "operator's request" })
		}
		return true
	}
	u.mustUpgrade()
	u.failsWith(<-outcome, "try again")
}

func TestAStopSavesTheReservationsOfAHungDisk(t *testing.T) {
	r := newRig(t, oneDisk)
	var armed atomic.Bool
	healed := make(chan struct{})
	r.options = func(opts *daemon.Options) {
		opts.Wrap = func(_ config.Disk, store backing.Store) backing.Store {
			return &hangingStore{Wrapper: backing.Wrapper{Store: store}, inWrites: true, armed: &armed, healed: healed}
		}
	}
	h := r.start().login(11)
	h.fence(0)
	armed.Store(true)
	_, err := h.Start(r.ctx, initiator.Write16(initiator.LUN(0), 0, 1, 512), make([]byte, 512))
	r.must(err)
	r.await("the write to hang", func() bool {
		h.Poll()
		return r.status().Counters.Flows[0].StoreWait > 0
	})
	r.failsWith(r.daemon.Stop(time.Second), "not flushed")
	r.await("the reservations to be saved", func() bool {
		saved, _ := os.ReadFile(r.path("state/disks/name-a.reservations"))
		return bytes.Contains(saved, []byte("00fe"))
	})
	close(healed)
	r.daemon = nil // Its end is left to the process's.
}

func TestAnEmbeddedDaemonRefusesToUpgrade(t *testing.T) {
	r := newRig(t, oneDisk).start()
	_, err := r.client.Upgrade(r.ctx, admin.UpgradeRequest{})
	r.failsWith(err, "inside another program")
}

func TestACleanRestartKeepsReservationsWithoutAPTPL(t *testing.T) {
	r := newRig(t, threeDisks+everyone).start()
	r.login(11).fence(0)
	r.equal("RESERVE(6)", r.login(12).send(2, reserveUnit), "good")
	logged := r.logged
	r.must(r.daemon.Stop(daemon.StopWait)) // with the hosts logged in
	r.restart()
	var said string
	for _, entry := range logged.AllEntries() {
		said += fmt.Sprintln(entry.Data["disk"], entry.Message)
	}
	r.mentions(said, "b its RESERVE is dropped")
	r.equal("a fenced host's write", r.login(12).write(0, 1), conflict)
	holder := r.login(11)
	r.equal("the holder's write", holder.write(0, 1), "good")

	// What was kept must not come back once it has been given up.
	r.equal("CLEAR", holder.send(0, scsitest.ReserveOut(scsitest.Clear, 0, 0xfe, 0)), "good")
	if _, err := os.Stat(r.path("state/disks/name-a.reservations")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the reservations are still saved: %v", err)
	}
}

func TestLoginsWaitForTheDisks(t *testing.T) {
	r := newRig(t, oneDisk)
	login := make(chan host, 1)
	r.options = func(opts *daemon.Options) {
		opts.Wrap = func(_ config.Disk, store backing.Store) backing.Store {
			dialing := make(chan struct{})
			go func() {
				close(dialing)
				login <- r.relogin(11)
			}()
			<-dialing
			select {
			case <-login:
				t.Error("a login was answered before the disk had opened")
			case <-time.After(200 * time.Millisecond):
			}
			return store
		}
	}
	r.start()
	(<-login).expect(0, "6/2900 good")
}
