package scsi_test

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// twoLanes is a target with two disks whose stores can be held, and two hosts that see both.
type twoLanes struct {
	*scsitest.Target
	t      *testing.T
	stores [2]*faultstore.Store
	disks  [2]*scsi.Disk
	a, b   [2]*scsitest.Conn // by lane
}

const (
	twoLanesDiskSize = 8 << 20

	attentionForReset    scsitest.Code = 0x062903
	attentionForCapacity scsitest.Code = 0x062a09
	codeForAbsentLUN     scsitest.Code = 0x052500
	codeForProtection    scsitest.Code = 0x072700
)

func newTwoLanes(t *testing.T, opts scsitest.Options) *twoLanes {
	t.Helper()
	opts.Lanes = 2
	r := &twoLanes{Target: scsitest.New(t, opts), t: t}
	for i := range r.disks {
		name := fmt.Sprint("disk", i)
		r.stores[i] = faultstore.New(r.RAM(twoLanesDiskSize), 1)
		r.disks[i] = r.Disk(name, scsitest.Config(name, r.stores[i]))
		t.Cleanup(r.stores[i].Heal)
	}
	r.a, r.b = r.connect("a"), r.connect("b")
	return r
}

func (r *twoLanes) connect(name string) [2]*scsitest.Conn {
	host := r.Host(name, r.disks[:]...)
	return [2]*scsitest.Conn{host.Connect(0, len(r.disks)), host.Open(1)}
}

// writeOf writes one block of value.
func writeOf(lba uint64, value byte) scsitest.Request {
	return scsitest.Sector.Write(lba, scsitest.Sector.Fill(value, 1))
}

// stuck starts a command that changes its disk, and returns once the store holds it.
func (r *twoLanes) stuck(c *scsitest.Conn, request scsitest.Request) (*scsitest.Command, *faultstore.Held) {
	r.t.Helper()
	store := r.stores[request.LUN]
	rule := store.Hold(faultstore.Changes)
	defer rule.Remove()
	cmd := c.Start(request)
	r.Settle()
	if rule.Hits() != 1 {
		r.t.Fatalf("CDB % x made %d changes, want 1", request.CDB, rule.Hits())
	}
	held := store.Held()
	return cmd, held[len(held)-1]
}

type answerable interface{ Answered() bool }

// wantWaiting fails if any of them is answered once the lanes have nothing to do.
func (r *twoLanes) wantWaiting(why string, those ...answerable) {
	r.t.Helper()
	r.Settle()
	for i, one := range those {
		if one.Answered() {
			r.t.Fatalf("number %d is answered although %s", i, why)
		}
	}
}

func (r *twoLanes) wantStatus(want scsi.Status, cmds ...*scsitest.Command) {
	r.t.Helper()
	for i, cmd := range cmds {
		if got := cmd.Await(); got.Silent || got.Status != want {
			r.t.Fatalf("command %d: %v, want status %#02x", i, got, want)
		}
	}
}

func (r *twoLanes) wantSilent(cmd *scsitest.Command) {
	r.t.Helper()
	if got := cmd.Await(); !got.Silent {
		r.t.Fatalf("got %v, want no answer", got)
	}
}

func (r *twoLanes) wantComplete(m *scsitest.Management) {
	r.t.Helper()
	if got := m.Await(); got != scsi.FunctionComplete {
		r.t.Fatalf("response %d, want FUNCTION COMPLETE", got)
	}
}

// wantBlock reads the first disk as a new host, which nothing that is tested concerns.
func (r *twoLanes) wantBlock(lba uint64, value byte) {
	r.t.Helper()
	r.Settle()
	if got := r.connect("reader")[0].Must(scsitest.Sector.Read(lba, 1)); !bytes.Equal(got, scsitest.Sector.Fill(value, 1)) {
		r.t.Fatalf("block %d starts with %#02x, want %#02x", lba, got[0], value)
	}
}

// signal is the done function of a change, as something answerable.
type signal chan struct{}

func (s signal) done()          { close(s) }
func (s signal) Answered() bool { return scsitest.Closed(s) }

// SAM-5 8.6: an ORDERED command runs after all older ones of its task set and before all newer.
func TestOrderedSeparatesCommandsAcrossLanes(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	older, inStore := r.stuck(r.a[0], writeOf(0, 1))
	ordered := r.a[1].Start(writeOf(0, 2).As(scsi.Ordered))
	newer, newest := r.a[0].Start(scsitest.Sector.Read(0, 1)), r.a[1].Start(scsitest.TestUnitReady())
	r.wantWaiting("an older command is in the store", ordered, newer, newest)

	r.b[0].Must(writeOf(9, 9))
	r.a[0].Must(writeOf(9, 9).On(1))

	rule := r.stores[0].Hold(faultstore.Changes)
	inStore.Release()
	r.wantStatus(scsi.StatusGood, older)
	r.wantWaiting("the ORDERED command is in the store", ordered, newer, newest)
	if rule.Hits() != 1 {
		t.Fatal("the ORDERED command did not start")
	}
	r.stores[0].Heal()
	r.wantStatus(scsi.StatusGood, ordered, newer, newest)
	if got := newer.Await().Data[0]; got != 2 {
		t.Fatalf("the newer read saw %d, want the ORDERED write's 2", got)
	}
}

func TestOrderedAwaitsDataAndAnswersOnTheirWay(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	request := writeOf(0, 1)
	request.HoldData, request.HoldEnd = true, true
	older := r.a[0].Start(request)
	ordered := r.a[1].Start(writeOf(0, 2).As(scsi.Ordered))
	r.wantWaiting("an older command awaits its data", ordered)
	older.Deliver()
	r.wantStatus(scsi.StatusGood, older)
	r.wantWaiting("an older answer has not arrived", ordered)
	older.End()
	r.wantStatus(scsi.StatusGood, ordered)
	r.wantBlock(0, 2)
}

func TestOrderedCommandsKeepTheirOrder(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	var landed, want []byte
	r.stores[0].Observe(func(change *backing.Request) { landed = append(landed, change.Data[0]) })
	var cmds []*scsitest.Command
	for i := range byte(12) {
		cmds = append(cmds, r.a[i%3%2].Start(writeOf(0, i).As(scsi.Ordered)))
		want = append(want, i)
	}
	r.wantStatus(scsi.StatusGood, cmds...)
	if !bytes.Equal(landed, want) {
		t.Fatalf("the writes landed as %v", landed)
	}
}

// SAM-5 8.6: HEAD OF QUEUE waits for nothing, and newer SIMPLE and ORDERED commands wait for it.
func TestHeadOfQueueOvertakesAndHoldsNewerCommands(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	older, olderInStore := r.stuck(r.a[0], writeOf(0, 1))
	ordered := r.a[0].Start(writeOf(1, 2).As(scsi.Ordered))
	r.a[1].Must(writeOf(2, 3).As(scsi.HeadOfQueue))
	r.wantWaiting("an older command is in the store", older, ordered)
	olderInStore.Release()
	r.wantStatus(scsi.StatusGood, older, ordered)

	head, headInStore := r.stuck(r.a[1], writeOf(2, 4).As(scsi.HeadOfQueue))
	simple := r.a[0].Start(scsitest.TestUnitReady())
	ordered = r.a[0].Start(scsitest.TestUnitReady().As(scsi.Ordered))
	r.a[0].Must(scsitest.TestUnitReady().As(scsi.HeadOfQueue))
	r.b[0].Must(scsitest.TestUnitReady())
	r.wantWaiting("a HEAD OF QUEUE command is in the store", simple, ordered)
	headInStore.Release()
	r.wantStatus(scsi.StatusGood, head, simple, ordered)
}

func TestAbortingAnOrderedCommandFreesThoseBehindIt(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	r.stuck(r.a[0], writeOf(0, 1))
	ordered := r.a[1].Start(writeOf(1, 2).As(scsi.Ordered))
	newer := r.a[0].Start(scsitest.TestUnitReady())
	r.wantComplete(r.a[1].Manage(scsi.AbortTask, 0, ordered.Tag))
	r.wantSilent(ordered)
	r.wantStatus(scsi.StatusGood, newer)
	r.stores[0].Heal()
	r.wantBlock(1, 0)
}

var everyFunction = map[string]scsi.Function{
	"ABORT TASK":         scsi.AbortTask,
	"ABORT TASK SET":     scsi.AbortTaskSet,
	"CLEAR TASK SET":     scsi.ClearTaskSet,
	"LOGICAL UNIT RESET": scsi.LogicalUnitReset,
}

// forEachAbort runs test with each function, sent through the victim's session
// a[0] and through the other lane's. ended checks how the victim was answered.
func forEachAbort(t *testing.T, test func(r *twoLanes, abort func(*scsitest.Command) *scsitest.Management, ended func(*scsitest.Command))) {
	t.Helper()
	for name, function := range everyFunction {
		for lane := range 2 {
			t.Run(fmt.Sprintf("%s from lane %d", name, lane), func(t *testing.T) {
				r := newTwoLanes(t, scsitest.Options{})
				abort := func(victim *scsitest.Command) *scsitest.Management { return r.a[lane].Manage(function, 0, victim.Tag) }
				ended := func(victim *scsitest.Command) { r.wantStatus(scsi.StatusTaskAborted, victim) }
				if function == scsi.AbortTask && lane == 0 {
					ended = r.wantSilent
				}
				test(r, abort, ended)
			})
		}
	}
}

func TestAbortAwaitsTheStoreAndTheVictimsAnswer(t *testing.T) {
	forEachAbort(t, func(r *twoLanes, abort func(*scsitest.Command) *scsitest.Management, ended func(*scsitest.Command)) {
		request := writeOf(0, 1)
		request.HoldEnd = true
		victim, inStore := r.stuck(r.a[0], request)
		m := abort(victim)
		r.wantWaiting("the victim is in the store", m, victim)
		inStore.Release()
		ended(victim)
		r.wantWaiting("the victim's answer has not arrived", m)
		victim.End()
		r.wantComplete(m)
	})
}

func TestAbortedWriteWithoutDataNeverLands(t *testing.T) {
	forEachAbort(t, func(r *twoLanes, abort func(*scsitest.Command) *scsitest.Management, ended func(*scsitest.Command)) {
		request := writeOf(0, 1)
		request.HoldData = true
		victim := r.a[0].Start(request)
		r.wantComplete(abort(victim))
		if !victim.Answered() {
			r.t.Fatal("the function was answered before its victim")
		}
		ended(victim)
		victim.Deliver()
		r.wantBlock(0, 0)
	})
}

func TestAbortAwaitsDataThatCannotBeWithdrawn(t *testing.T) {
	forEachAbort(t, func(r *twoLanes, abort func(*scsitest.Command) *scsitest.Management, ended func(*scsitest.Command)) {
		request := writeOf(0, 1)
		request.HoldData, request.Committed = true, true
		victim := r.a[0].Start(request)
		m := abort(victim)
		r.wantWaiting("data is on its way into the victim's buffer", m, victim)
		victim.Deliver()
		ended(victim)
		r.wantComplete(m)
		r.wantBlock(0, 0)
	})
}

func TestFunctionsReachOnlyTheirOwnCommands(t *testing.T) {
	for name, function := range everyFunction {
		t.Run(name, func(t *testing.T) {
			r := newTwoLanes(t, scsitest.Options{})
			start := func(c *scsitest.Conn, lun scsi.LUN, tag scsi.Tag) *scsitest.Command {
				request := writeOf(0, 1).On(lun)
				request.Tag, request.HoldData = tag, true
				return c.Start(request)
			}
			start(r.a[0], 0, 1)
			wantAborted := map[*scsitest.Command]bool{
				start(r.a[0], 0, 2): function != scsi.AbortTask,
				start(r.a[1], 0, 1): function != scsi.AbortTask,
				start(r.b[1], 0, 1): function == scsi.LogicalUnitReset,
				start(r.a[1], 1, 3): false,
			}
			r.wantComplete(r.a[0].Manage(function, 0, 1))
			for cmd, aborted := range wantAborted {
				cmd.Deliver()
				if aborted {
					r.wantStatus(scsi.StatusTaskAborted, cmd)
				} else {
					r.wantStatus(scsi.StatusGood, cmd)
				}
			}
		})
	}
}

func TestFunctionsWithNothingToAbort(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	for name, function := range everyFunction {
		r.wantComplete(r.a[0].Manage(function, 0, 77))
		if got := r.a[0].Manage(function, 9, 77).Await(); function != scsi.AbortTask && got != scsi.IncorrectLUN {
			t.Errorf("%s of an absent LUN: response %d", name, got)
		}
	}
	if got := r.a[0].Manage(99, 0, 0).Await(); got != scsi.FunctionRejected {
		t.Errorf("an unknown function: response %d", got)
	}
}

func TestResetAwaitsOtherHostsWritesButNotTheirAnswers(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	request := writeOf(0, 1)
	request.HoldEnd = true
	victim, inStore := r.stuck(r.b[1], request)
	m := r.a[0].Manage(scsi.LogicalUnitReset, 0, 0)
	newer := r.b[1].Start(writeOf(0, 2))
	r.wantWaiting("another host's write is in the store", m, newer)
	r.b[1].Must(writeOf(0, 2).On(1))
	inStore.Release()
	r.wantComplete(m)
	r.wantStatus(scsi.StatusTaskAborted, victim)
	if got := newer.Await(); got.Code() != attentionForReset {
		t.Fatalf("a command that came during the reset: %v", got)
	}
	if got := r.a[1].Attentions(0); !slices.Equal(got, []scsitest.Code{attentionForReset}) {
		t.Fatalf("the host that sent the reset is told %v", got)
	}
}

func TestEachAttentionIsTakenOnce(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{Threads: true})
	for round := range 200 {
		r.wantComplete(r.b[round%2].Manage(scsi.LogicalUnitReset, 0, 0))
		var told atomic.Int32
		var hosts sync.WaitGroup
		for i := range 4 {
			hosts.Go(func() {
				if r.a[i%2].Do(scsitest.TestUnitReady()).Code() == attentionForReset {
					told.Add(1)
				}
			})
		}
		hosts.Wait()
		if told.Load() != 1 {
			t.Fatalf("round %d: one reset was reported %d times", round, told.Load())
		}
	}
}

func TestClosedSessionsWriteHoldsBackOverlappingCommands(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	first, inStore := r.stuck(r.a[0], scsitest.Sector.Write(4, scsitest.Sector.Fill(1, 2)))
	request := writeOf(7, 1)
	request.HoldData = true
	withoutData := r.a[0].Start(request)
	r.a[0].Close()

	retry, otherHost, read := r.a[1].Start(writeOf(4, 2)), r.b[0].Start(writeOf(5, 3)), r.b[1].Start(scsitest.Sector.Read(3, 2))
	r.wantWaiting("a dead session's write to those blocks is in the store", retry, otherHost, read)
	for _, clear := range []scsitest.Request{writeOf(3, 9), writeOf(6, 9), writeOf(4, 9).On(1)} {
		r.b[1].Must(clear)
	}
	inStore.Release()
	r.wantSilent(first)
	r.wantSilent(withoutData)
	r.wantStatus(scsi.StatusGood, retry, otherHost, read)
	r.wantSilent(r.a[0].Start(writeOf(7, 1)))
	for lba, value := range map[uint64]byte{4: 2, 5: 3, 7: 0} {
		r.wantBlock(lba, value)
	}
}

func TestSetLUNsDrainsWhatItTakesAway(t *testing.T) {
	for name, readOnly := range map[string]bool{"unmapped": false, "made read-only": true} {
		t.Run(name, func(t *testing.T) {
			r := newTwoLanes(t, scsitest.Options{})
			request := writeOf(1, 1)
			request.HoldData = true
			writing, inStore := r.stuck(r.a[1], writeOf(0, 1))
			late, kept := r.a[0].Start(request), r.a[0].Start(request.On(1))
			luns, want := scsi.LUNMap{1: {Disk: r.disks[1]}}, codeForAbsentLUN
			if readOnly {
				luns[0], want = scsi.Mapping{Disk: r.disks[0], ReadOnly: true}, codeForProtection
			}
			changed := make(signal)
			r.a[0].Host.Nexus.SetLUNs(luns, changed.done)
			late.Deliver() // before its lane has heard of the change
			r.wantWaiting("a write through the old mapping is in the store", changed)
			inStore.Release()
			r.Await(changed, "SetLUNs")
			kept.Deliver()
			r.wantStatus(scsi.StatusTaskAborted, writing, late)
			r.wantStatus(scsi.StatusGood, kept)
			r.a[0].Attentions(0)
			if got := r.a[1].Do(writeOf(1, 1)); got.Code() != want {
				t.Fatalf("a new write: %v, want %v", got, want)
			}
			r.wantBlock(1, 0)
		})
	}
}

func TestConfigureDrainsTheOldStore(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	request := writeOf(1, 1)
	request.HoldData = true
	writing, inStore := r.stuck(r.a[1], writeOf(0, 1))
	late := r.b[0].Start(request)
	changed := make(signal)
	if err := r.disks[0].Configure(scsitest.Config("disk0", r.RAM(2*twoLanesDiskSize)), changed.done); err != nil {
		t.Fatal(err)
	}
	r.wantWaiting("a write is in the old store", changed)
	inStore.Release()
	r.Await(changed, "Configure")
	touched := r.stores[0].Hold(faultstore.Any)
	late.Deliver()
	r.wantStatus(scsi.StatusGood, writing)
	r.wantStatus(scsi.StatusTaskAborted, late)
	if got := r.b[1].Attentions(0); !slices.Contains(got, attentionForCapacity) {
		t.Fatalf("the host is told %v, and nothing of the new capacity", got)
	}
	r.wantBlock(1, 0)
	if touched.Hits() != 0 {
		t.Fatal("the old store was used after Configure was done")
	}
}

func TestNoWriteLandsOnceADiskIsReadOnly(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{})
	request := writeOf(0, 1)
	request.HoldData = true
	late := r.a[1].Start(request)
	cfg, changed := scsitest.Config("disk0", r.stores[0]), make(signal)
	cfg.ReadOnly = true
	if err := r.disks[0].Configure(cfg, changed.done); err != nil {
		t.Fatal(err)
	}
	r.Await(changed, "Configure")
	late.Deliver()
	if got := late.Await(); got.Code() != codeForProtection {
		t.Fatalf("a write admitted before the change: %v", got)
	}
	r.wantBlock(0, 0)
}

const smallPool = 4 << 20

// flood starts writes that would need twice the pool.
func flood(c *scsitest.Conn, lun scsi.LUN, holdData bool) (cmds []*scsitest.Command) {
	request := scsitest.Sector.Write(0, scsitest.Sector.Fill(1, 128)).On(lun)
	request.HoldData = holdData
	for range 2 * smallPool / len(request.Out) {
		cmds = append(cmds, c.Start(request))
	}
	return cmds
}

func TestHungDiskDoesNotHoldThePool(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{Pool: smallPool})
	r.stores[0].Hold(faultstore.Any)
	var hung []*scsitest.Command
	for i := range 12 {
		hung = append(hung, flood(r.connect(fmt.Sprint("host", i))[0], 0, false)...)
	}
	hung = append(hung, flood(r.a[0], 0, false)...)
	r.wantStatus(scsi.StatusGood, flood(r.a[0], 1, false)...)
	r.stores[0].Heal()
	r.wantStatus(scsi.StatusGood, hung...)
}

func TestSilentHostDoesNotHoldThePool(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{Pool: smallPool})
	silent := append(flood(r.a[0], 0, true), flood(r.a[0], 1, true)...)
	r.wantStatus(scsi.StatusGood, flood(r.b[0], 0, false)...)
	r.a[0].Close()
	for _, cmd := range silent {
		r.wantSilent(cmd)
	}
	r.wantStatus(scsi.StatusGood, flood(r.a[0].Host.Open(0), 0, false)...)
}

func TestFunctionsAwaitWritesFromBeforeTheHostWasRemoved(t *testing.T) {
	for name, function := range everyFunction {
		t.Run(name, func(t *testing.T) {
			r := newTwoLanes(t, scsitest.Options{})
			victim, inStore := r.stuck(r.a[0], writeOf(0, 1))
			r.a[0].Close()
			r.a[1].Close()
			r.a[0].Host.Nexus.Close()
			m := r.connect("a")[1].Manage(function, 0, victim.Tag)
			r.wantWaiting("a write of the host's former nexus is in the store", m)
			inStore.Release()
			r.wantComplete(m)
		})
	}
}
