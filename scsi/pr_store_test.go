package scsi_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// stableFile stands for the file of a local store. Tests touch it only between commands.
type stableFile struct {
	data  []byte
	saves int
	// hook, if set, runs after the data is replaced and gives the result.
	hook func() error
}

func (f *stableFile) open(t *testing.T) *rig {
	store, err := scsi.NewLocalReservations(func() ([]byte, error) { return f.data, nil }, func(data []byte) error {
		f.data = data
		f.saves++
		if f.hook == nil {
			return nil
		}
		return f.hook()
	})
	if err != nil {
		t.Fatal(err)
	}
	return newRig(t, withReservations(store))
}

func TestOnlyAPTPLTouchesStableStorage(t *testing.T) {
	var file stableFile
	r := file.open(t)
	r.a.Must(register(1))
	r.a.Must(reserveAs(scsitest.WriteExclusive, 1))
	if file.saves != 0 {
		t.Errorf("%d saves without APTPL", file.saves)
	}
	r.b.Must(persisting(register(2)))
	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	if file.saves != 1 {
		t.Errorf("%d saves, want 1", file.saves)
	}

	r = file.open(t)
	r.wantHolding("write exclusive: a/1=1* b/1=2")
	r.wantData(r.b, scsitest.ReserveIn(2), "0008 1d b1 ea01 0000")
	r.b.Must(register(3))
	if file.data != nil {
		t.Errorf("with APTPL off the file holds %s", file.data)
	}
}

func TestSavedDocumentIsReadAndWrittenAlike(t *testing.T) {
	sample, err := os.ReadFile("testdata/reservations-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	file := stableFile{data: sample}
	r := file.open(t)
	id := scsi.NexusID{Initiator: string(unhex("0400000000000000 0000000000000000 0002c90300d4e5f6")), Port: 2}
	holder := r.HostWithID(id, "holder", scsitest.LUNs(r.disk)).Connect(0, 1)
	r.wantData(r.a, scsitest.ReserveIn(0), "00000000 00000010 fedcba9876543210 0000000000000007")
	r.want(r.a, sector.Write(0, counted(1)), statusConflict)
	holder.Must(sector.Write(0, counted(1)))
	r.a.Must(persisting(register(1)))
	r.a.Must(persisting(register(0)))
	if file.saves != 2 || !bytes.Equal(file.data, sample) {
		t.Errorf("after %d saves the file holds %s", file.saves, file.data)
	}

	cleared := make(chan struct{})
	r.disk.ClearReservations(func(result error) { err = result; close(cleared) })
	r.Await(cleared, "clearing")
	if err != nil || file.data != nil {
		t.Errorf("clearing gave %v and left %s", err, file.data)
	}
	r.wantAttentions(holder, toldCleared)
	r.a.Must(sector.Write(0, counted(1)))
}

func TestGoodFollowsTheSaveAndAFailedSaveChangesNothing(t *testing.T) {
	var file stableFile
	r := file.open(t)
	r.a.Must(persisting(register(1)))
	before, results := file.data, make(chan error)
	file.hook = func() error { return <-results }
	reserving := r.a.Start(reserveAs(scsitest.ExclusiveAccess, 1))
	r.wantPending(reserving)
	results <- syscall.ENOSPC
	close(results)
	r.wantEnd(reserving, "044400")
	r.wantHolding(": a/1=1")
	if !bytes.Equal(file.data, before) {
		t.Errorf("the file holds %s", file.data)
	}
	r.b.Must(sector.Write(0, counted(1)))
}

// The first save fails after its rename, and the one that should undo it fails before.
func TestRefusedChangeLeavesTheFileWhenSavesWorkAgain(t *testing.T) {
	var file stableFile
	r := file.open(t)
	r.a.Must(persisting(register(1)))
	r.a.Must(reserveAs(scsitest.ExclusiveAccess, 1))
	reserved := file.data
	file.hook = func() error {
		file.data = nil
		return syscall.EIO
	}
	r.want(r.a, register(1), "044400")
	r.a.Must(scsitest.ReserveIn(0))
	file.hook = nil
	r.a.Must(reserveAs(scsitest.ExclusiveAccess, 1))
	if !bytes.Equal(file.data, reserved) {
		t.Errorf("after a RESERVE with APTPL in force the file holds %q", file.data)
	}
	saves := file.saves
	r.a.Must(scsitest.ReserveIn(0))
	if file.saves != saves {
		t.Error("the file was saved again after its repair")
	}
}

func TestChangeDuringASaveWaitsForIt(t *testing.T) {
	var file stableFile
	r := file.open(t)
	proceed, cleared := make(chan error), make(chan struct{})
	r.b.Must(register(2))
	file.hook = func() error { return <-proceed }
	registering := r.a.Start(persisting(register(1)))
	r.wantPending(registering)
	r.disk.ClearReservations(func(error) { close(cleared) })
	close(proceed)
	r.wantEnd(registering, statusGood)
	r.Await(cleared, "clearing")
	r.wantHolding(":")
	if file.data != nil {
		t.Errorf("the file holds %s", file.data)
	}
}

func TestUnusableDocumentIsRefused(t *testing.T) {
	for text, want := range map[string]string{"": "damaged", `{"version":1,"type":1}`: "damaged", `{"version":2}`: "upgrade"} {
		_, err := scsi.NewLocalReservations(func() ([]byte, error) { return []byte(text), nil }, nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestConfigureKeepsReservations(t *testing.T) {
	for _, r := range []*rig{newRig(t), new(stableFile).open(t)} {
		r.a.Must(register(1))
		r.config.Writeback = true
		if err := r.disk.Configure(r.config, func() {}); err != nil {
			t.Fatal(err)
		}
		r.wantHolding(": a/1=1")
	}
}

// cluster is a store of several gateways, whose notices travel only when the test says.
type cluster struct {
	document scsi.ReservationDocument
	gateways []*gateway
	notices  []func()
	down     bool
}

type gateway struct {
	*cluster
	*rig
	apply  func(scsi.ReservationDocument, func(error))
	fenced bool
}

func (g *gateway) Load() scsi.ReservationDocument { return g.document }

func (g *gateway) Watch(_ uint64, apply func(scsi.ReservationDocument, func(error))) { g.apply = apply }

func (g *gateway) CompareAndSet(revision uint64, next *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
	switch {
	case g.down:
		done(scsi.ReservationDocument{}, syscall.EAGAIN)
	case revision != g.document.Revision:
		done(g.document, scsi.ErrStaleRevision)
	case next == nil:
		done(g.document, nil)
	default:
		g.document = *next
		other := g.gateways[1-slices.Index(g.gateways, g)]
		if other.fenced {
			done(*next, nil)
			return
		}
		g.notices = append(g.notices, func() { other.apply(*next, func(err error) { done(*next, err) }) })
	}
}

// twoGateways serve hosts a and b through ports 1 and 2.
func twoGateways(t *testing.T) (c *cluster, a, b *scsitest.Conn) {
	c = &cluster{}
	for range 2 {
		g := &gateway{cluster: c}
		g.rig = newRig(t, withReservations(g))
		c.gateways = append(c.gateways, g)
	}
	return c, c.gateways[0].a, c.gateways[1].onPort("b", 2)
}

// run steps both gateways and delivers notices until nothing moves.
func (c *cluster) run() {
	for moved := true; moved; {
		notices := c.notices
		c.notices, moved = nil, len(notices) != 0
		for _, deliver := range notices {
			deliver()
		}
		for _, g := range c.gateways {
			for _, lane := range g.Lanes {
				moved = lane.Step() || moved
			}
		}
		moved = moved || len(c.notices) != 0
	}
}

func (c *cluster) must(conn *scsitest.Conn, request scsitest.Request) {
	command := conn.Start(request)
	c.run()
	c.gateways[0].wantEnd(command, statusGood)
}

func TestGatewaysChangingAtOnceBothSucceed(t *testing.T) {
	c, a, b := twoGateways(t)
	var commands []*scsitest.Command
	for i, conn := range []*scsitest.Conn{a, b} {
		commands = append(commands, conn.Start(register(uint64(i+1))))
		c.gateways[i].Settle()
		commands = append(commands, conn.Start(sector.Write(0, counted(1)))) // held behind it
	}
	c.run()
	for i, command := range commands {
		if !command.Answered() || !command.Await().Good() {
			t.Fatalf("command %d is stuck or has failed", i)
		}
	}
	for _, g := range c.gateways {
		g.wantHolding(": a/1=1 b/2=2")
	}
}

func TestFenceAwaitsTheOtherGateway(t *testing.T) {
	c, a, b := twoGateways(t)
	near, far := c.gateways[0], c.gateways[1]
	c.must(a, register(1))
	c.must(b, register(2))
	c.must(b, reserveAs(scsitest.WriteExclusive, 2))
	far.store.Hold(faultstore.Changes)
	write := b.Start(sector.Write(0, counted(1)))
	fence := a.Start(scsitest.ReserveOut(scsitest.PreemptAndAbort, scsitest.WriteExclusive, 1, 2))
	c.run()
	near.wantPending(fence)
	far.store.Heal()
	c.run()
	near.wantEnd(fence, statusGood)
	far.wantEnd(write, statusAborted)
	far.wantAttentions(b, toldPreempted)
	far.want(b, sector.Write(0, counted(1)), statusConflict)
}

func TestResetAndModesReachTheOtherGateway(t *testing.T) {
	c, a, b := twoGateways(t)
	far := c.gateways[1]
	c.must(b, ask("16 00000000 00"))
	far.store.Hold(faultstore.Changes)
	write, reset := b.Start(sector.Write(0, counted(1))), a.Manage(scsi.LogicalUnitReset, 0, 0)
	c.run()
	far.wantPending(reset)
	far.store.Heal()
	c.run()
	reset.Await()
	far.wantEnd(write, statusAborted)
	far.wantAttentions(a, 0x062903)
	c.must(a, selecting(controlProtected))
	far.wantAttentions(b, 0x062903, 0x062a01)
	far.want(b, sector.Write(0, counted(1)), "072702")
}

func TestGatewayThatMissedChangesCatchesUp(t *testing.T) {
	for missed, want := range map[int]scsitest.Code{3: toldPreempted, 20: 0x062903} {
		c, a, b := twoGateways(t)
		far := c.gateways[1]
		c.must(b, register(2))
		far.fenced = true
		c.must(a, register(1))
		c.must(a, scsitest.ReserveOut(scsitest.Preempt, 0, 1, 2))
		for range missed {
			c.must(a, register(1))
		}
		if keys := far.b.Do(scsitest.ReserveIn(0)); keys.Good() && len(keys.Data) != 16 {
			t.Errorf("READ KEYS gave the stale %x", keys.Data)
		}
		far.wantHolding(": a/1=1")
		far.wantAttentions(b, want)
	}
}

func TestClusterInTrouble(t *testing.T) {
	c, a, _ := twoGateways(t)
	g := c.gateways[0]
	c.down = true
	g.want(a, register(1), "BUSY")
	g.want(a, scsitest.ReserveIn(0), "BUSY")
	g.want(a, sector.Read(0, 1), statusGood)
	if got := a.Manage(scsi.LogicalUnitReset, 0, 0).Await(); got != scsi.FunctionRejected {
		t.Errorf("a reset that reached no other gateway got %d", got)
	}
	err := errors.New("not answered")
	g.apply(scsi.ReservationDocument{Revision: 9, Data: []byte(`{"version":2}`)}, func(result error) { err = result })
	if err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestReserveDoesNotOutliveItsNexus(t *testing.T) {
	c, a, b := twoGateways(t)
	reserving := a.Start(ask("16 00000000 00"))
	c.gateways[0].wantPending(reserving)
	a.Host.Nexus.Lost()
	c.run()
	c.gateways[1].want(b, sector.Read(0, 1), statusGood)
}
