package scsi_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const (
	toldCleared   scsitest.Code = 0x062a03
	toldReleased  scsitest.Code = 0x062a04
	toldPreempted scsitest.Code = 0x062a05
)

// wantHolding compares the reservations with text such as "write exclusive: a/1=5* b/1=6",
// which lists host, port and key, and stars the holders.
func (r *rig) wantHolding(want string) {
	r.t.Helper()
	list := r.disk.Reservations()
	got := list.Type + ":"
	for _, entry := range list.Registrations {
		for name := range strings.SplitSeq("abcxy", "") {
			if entry.Nexus.Initiator == string(scsitest.TransportID(name)) {
				got += fmt.Sprintf(" %s/%d=%d", name, entry.Nexus.Port, entry.Key)
			}
		}
		if entry.Holder {
			got += "*"
		}
	}
	if got != want {
		r.t.Errorf("got %q, want %q", got, want)
	}
}

// The cases are those of SPC-4 5.13.8 and 5.13.11. Hosts a, b and c have keys 1, 2 and 3, and a reserves.
func TestReservationChanges(t *testing.T) {
	const we, ea, wero, weAll = scsitest.WriteExclusive, scsitest.ExclusiveAccess, scsitest.WriteExclusiveRegistrants, scsitest.WriteExclusiveAll
	const a, b = 0, 1
	type told [3]scsitest.Code
	out := scsitest.ReserveOut
	for _, c := range []struct {
		name       string
		held       scsitest.ReserveType
		from       int
		request    scsitest.Request
		want       string
		told       told
		generation uint32
	}{
		{"release", we, a, out(scsitest.Release, we, 1, 0), ": a/1=1 b/1=2 c/1=3", told{}, 3},
		{"release to registrants", wero, a, out(scsitest.Release, wero, 1, 0), ": a/1=1 b/1=2 c/1=3", told{0, toldReleased, toldReleased}, 3},
		{"release by any holder", weAll, b, out(scsitest.Release, weAll, 2, 0), ": a/1=1 b/1=2 c/1=3", told{toldReleased, 0, toldReleased}, 3},
		{"release by another", we, b, out(scsitest.Release, ea, 2, 0), "write exclusive: a/1=1* b/1=2 c/1=3", told{}, 3},
		{"new key", we, a, out(scsitest.Register, 0, 1, 7), "write exclusive: a/1=7* b/1=2 c/1=3", told{}, 4},
		{"holder leaves", we, a, register(0), ": b/1=2 c/1=3", told{}, 4},
		{"holder leaves registrants", wero, a, register(0), ": b/1=2 c/1=3", told{0, toldReleased, toldReleased}, 4},
		{"one of all leaves", weAll, a, register(0), "write exclusive, all registrants: b/1=2* c/1=3*", told{}, 4},
		{"clear", we, b, out(scsitest.Clear, 0, 2, 0), ":", told{toldCleared, 0, toldCleared}, 4},
		{"preempt a registration", we, b, out(scsitest.Preempt, 0, 2, 3), "write exclusive: a/1=1* b/1=2", told{0, 0, toldPreempted}, 4},
		{"preempt the holder", we, b, out(scsitest.Preempt, we, 2, 1), "write exclusive: b/1=2* c/1=3", told{toldPreempted}, 4},
		{"preempt to a new type", we, b, out(scsitest.Preempt, ea, 2, 1), "exclusive access: b/1=2* c/1=3", told{toldPreempted, 0, toldReleased}, 4},
		{"preempt oneself", we, a, out(scsitest.PreemptAndAbort, ea, 1, 1), "exclusive access: a/1=1* b/1=2 c/1=3", told{0, toldReleased, toldReleased}, 4},
		{"preempt all", weAll, b, out(scsitest.Preempt, ea, 2, 0), "exclusive access: b/1=2*", told{toldPreempted, 0, toldPreempted}, 4},
		{"preempt one of all", weAll, b, out(scsitest.Preempt, ea, 2, 1), "write exclusive, all registrants: b/1=2* c/1=3*", told{toldPreempted}, 4},
		{"move", ea, a, moveTo("b", 1, 8), "exclusive access: a/1=1 b/1=8* c/1=3", told{}, 4},
		{"move and leave", wero, a, patched(moveTo("x", 1, 8), 17, "02"), "write exclusive, registrants only: b/1=2 c/1=3 x/1=8*", told{}, 4},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			hosts := []*scsitest.Conn{r.a, r.b, r.onPort("c", 1)}
			for i, host := range hosts {
				host.Must(register(uint64(i + 1)))
			}
			r.a.Must(reserveAs(c.held, 1))
			hosts[c.from].Must(c.request)
			r.wantHolding(c.want)
			if got := r.disk.Reservations().Generation; got != c.generation {
				t.Errorf("generation %d, want %d", got, c.generation)
			}
			for i, code := range c.told {
				if code == 0 {
					r.wantAttentions(hosts[i])
				} else {
					r.wantAttentions(hosts[i], code)
				}
			}
		})
	}
}

func TestReservationReports(t *testing.T) {
	r := newRig(t)
	r.a.Must(register(0xa1))
	r.onPort("b", 2).Must(register(0xb2))
	r.wantData(r.b, scsitest.ReserveIn(1), "00000002 00000000")
	r.a.Must(reserveAs(scsitest.ExclusiveAccessRegistrants, 0xa1))
	r.wantData(r.b, scsitest.ReserveIn(0), "00000002 00000010 00000000000000a1 00000000000000b2")
	r.wantData(r.b, scsitest.ReserveIn(1), "00000002 00000010 00000000000000a1 00000000 00 06 0000")
	r.wantData(r.b, scsitest.ReserveIn(2), "0008 1c b0 ea01 0000")
	r.wantData(r.b, scsitest.ReserveIn(3), fmt.Sprintf("00000002 00000060"+
		"00000000000000a1 00000000 01 06 00000000 0001 00000018 %x"+
		"00000000000000b2 00000000 00 00 00000000 0002 00000018 %x", scsitest.TransportID("a"), scsitest.TransportID("b")))
}

func TestRegisteringManyNexusesAtOnce(t *testing.T) {
	r := newRig(t)
	second := r.onPort("a", 2)
	r.b.Must(register(2))
	r.want(r.a, registerWith(1, "x", "b"), "052600 list 52")
	r.wantHolding(": b/1=2")
	r.a.Must(patched(registerWith(1, "x"), 20, "0c"))
	r.wantHolding(": b/1=2 a/1=1 x/1=1 a/2=1 x/2=1")
	second.Must(reserveAs(scsitest.WriteExclusive, 1))
	r.want(r.a, sector.Write(0, counted(1)), statusConflict)
	r.a.Must(patched(register(0), 20, "04"))
	r.wantHolding(": b/1=2 x/1=1 x/2=1")
}

func TestRegistrationsAreLimited(t *testing.T) {
	r := newRig(t)
	for port := range 1024 {
		r.Server.AddPort(scsi.PortID(port + 1))
	}
	r.a.Must(patched(register(1), 20, "04"))
	r.want(r.b, register(2), "055504")
	if got := len(r.b.Must(ask("5e 03 0000000000 ffff 00"))); got != 8+1024*48 {
		t.Errorf("the full status has %d bytes", got)
	}
}

func TestPreemptAndAbortFencesAWriter(t *testing.T) {
	r := newRig(t)
	r.a.Must(register(1))
	r.b.Must(register(2))
	r.b.Must(reserveAs(scsitest.WriteExclusiveRegistrants, 2))
	hold := r.store.Hold(faultstore.Changes)
	inStore := r.b.Start(sector.Write(0, counted(1)))
	hold.Remove()
	slow := sector.Write(1, counted(1))
	slow.HoldData, slow.Committed = true, true
	onTheWire := r.b.Start(slow)
	fence := r.a.Start(scsitest.ReserveOut(scsitest.PreemptAndAbort, scsitest.WriteExclusiveRegistrants, 1, 2))
	r.wantPending(fence)
	behind, own := r.b.Start(sector.Write(2, counted(1))), r.a.Start(sector.Read(0, 1))
	r.wantPending(behind, own)

	r.store.ReleaseAll()
	r.wantEnd(fence, statusGood) // although the victim's data has not come
	if !behind.Answered() {
		t.Error("the fence was answered before its victim")
	}
	onTheWire.Deliver()
	r.wantEnd(inStore, statusGood)
	r.wantEnd(onTheWire, statusAborted)
	r.wantEnd(behind, statusAborted)
	r.wantEnd(own, statusGood)
	r.wantAttentions(r.b, toldPreempted)
	r.want(r.b, sector.Write(3, counted(1)), statusConflict)
	r.wantBlocks(r.b, 1, sector.Fill(0, 3))
}

func TestReservationStopsAWriteAdmittedBeforeIt(t *testing.T) {
	r := newRig(t)
	slow := sector.Write(0, counted(1))
	slow.HoldData = true
	write := r.b.Start(slow)
	r.a.Must(ask("16 00000000 00"))
	write.Deliver()
	r.wantEnd(write, statusConflict)
}

func TestWhatEndsAReservation(t *testing.T) {
	for name, event := range map[string]func(*rig){
		"reset":      func(r *rig) { r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await() },
		"nexus loss": func(r *rig) { r.a.Host.Nexus.Lost() },
		"unmapping":  func(r *rig) { r.a.Host.Nexus.SetLUNs(nil, func() {}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.a.Must(ask("16 00000000 00"))
			r.b.Must(ask("17 00000000 00"))
			r.want(r.b, sector.Read(0, 1), statusConflict)
			r.b.Must(ask("1b 000000 01 00"))
			r.b.Must(ask("1e 000000 00 00"))
			if by := r.disk.Reservations().ReservedBy; by == nil || *by != r.a.Host.ID {
				t.Errorf("reserved by %v", by)
			}
			event(r)
			r.b.Attentions(0)
			r.want(r.b, sector.Read(0, 1), statusGood)

			r = newRig(t)
			r.a.Must(register(1))
			r.a.Must(reserveAs(scsitest.ExclusiveAccess, 1))
			event(r)
			r.wantHolding("exclusive access: a/1=1*")
		})
	}
}
