package scsi_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/explain"
	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// journal returns a function that ends the record of a target's events, and gives them as lines.
func journal(target *scsitest.Target) func() []string {
	var lines []string
	j := target.Server.Activity().StartJournal(func(e activity.Event) {
		line := e.Message + " " + e.Disk
		if e.By != nil {
			line += " by " + e.By.Host
		}
		delete(e.Fields, "victim_initiator")
		for _, name := range slices.Sorted(maps.Keys(e.Fields)) {
			line += fmt.Sprintf("; %s=%s", name, e.Fields[name])
		}
		lines = append(lines, line)
	}, func(activity.Share, int) {})
	return func() []string {
		<-j.Close()
		return lines
	}
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestEveryChangeIsAnEvent(t *testing.T) {
	const kind = scsitest.WriteExclusiveRegistrants
	r := newRig(t, withWriteback)
	events := journal(r.Target)
	r.a.Must(ask("16 00000000 00"))
	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	r.a.Attentions(0)
	r.b.Attentions(0)
	r.a.Must(register(0xa))
	r.b.Must(register(0xb))
	r.a.Must(reserveAs(kind, 0xa))
	r.a.Must(reserveAs(kind, 0xa))                    // changes nothing
	r.want(r.b, reserveAs(kind, 0xb), statusConflict) // nor does this
	r.a.Must(scsitest.ReserveOut(scsitest.PreemptAndAbort, kind, 0xa, 0xb))
	r.a.Must(selecting(cachingOff))
	r.a.Must(selecting("0a0a 2610 0040 0000 ffff 0000"))
	r.b.Manage(scsi.AbortTask, 0, 0x77).Await()
	r.b.Manage(scsi.AbortTaskSet, 0, 0).Await()
	r.disk.ClearReservations(func(error) {})
	r.Settle()
	wantLines(t, events(),
		"reservation changed d by a; action=RESERVE(6); registrations=0; reservation=RESERVE",
		"reset d by b; lun=0",
		"reservation changed d by b; action=LOGICAL UNIT RESET; registrations=0; reservation=none",
		"reservation changed d by a; action=REGISTER AND IGNORE EXISTING KEY; new_key=0xa; registrations=1; reservation=none",
		"reservation changed d by b; action=REGISTER AND IGNORE EXISTING KEY; new_key=0xb; registrations=2; reservation=none",
		"reservation changed d by a; action=RESERVE; key=0xa; registrations=2; reservation=write exclusive, registrants only",
		"host fenced d by a; action=PREEMPT AND ABORT; key=0xa; registrations=1; reservation=write exclusive, registrants only; victim=b; victim_key=0xb",
		"mode changed d by a; action=MODE SELECT(6); cache_off=true; write_protect=false",
		"mode changed d by a; action=MODE SELECT(6); descriptor_sense=true",
		"abort d by b; action=ABORT TASK; lun=0; tag=0x77",
		"abort d by b; action=ABORT TASK SET; lun=0",
		"reservations cleared d; action=cleared by the operator; registrations=0; reservation=none; victim=a; victim_key=0xa",
	)
}

func TestVictimThatIsLongGoneIsNamed(t *testing.T) {
	r := newRig(t)
	gone := r.Host("dead", r.disk)
	c := gone.Connect(0, 1)
	c.Must(register(0xd))
	r.Await(c.Close(), "the logout")
	gone.Nexus.Close()
	r.a.Must(register(0xa))
	events := journal(r.Target)
	r.a.Must(scsitest.ReserveOut(scsitest.Preempt, scsitest.WriteExclusiveRegistrants, 0xa, 0xd))
	wantLines(t, events(),
		"host preempted, but not fenced: there is no reservation d by a; action=PREEMPT; key=0xa; registrations=1; reservation=none; victim=dead; victim_key=0xd")
}

// lateStore is a second gateway's view of a reservation store, which hears of changes only when it is told.
type lateStore struct {
	scsi.ReservationStore
	apply func(scsi.ReservationDocument, func(error))
}

func (s *lateStore) Watch(_ uint64, apply func(scsi.ReservationDocument, func(error))) {
	s.apply = apply
}

func TestOtherGatewayLogsTheFenceToo(t *testing.T) {
	const kind = scsitest.WriteExclusiveRegistrants
	store, err := scsi.NewLocalReservations(func() ([]byte, error) { return nil, nil }, func([]byte) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	r, late, other := newRig(t, withReservations(store)), &lateStore{ReservationStore: store}, scsitest.New(t, scsitest.Options{})
	cfg := scsitest.Config("d", other.RAM(1<<20))
	cfg.Reservations = late
	other.Disk("d", cfg)
	events := journal(other)
	catchUp := func() {
		late.apply(store.Load(), func(error) {})
		other.Settle()
	}
	r.a.Must(register(0xa))
	r.b.Must(register(0xb))
	r.a.Must(reserveAs(kind, 0xa))
	r.a.Must(scsitest.ReserveOut(scsitest.PreemptAndAbort, kind, 0xa, 0xb))
	r.a.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	catchUp()
	catchUp()
	for range 10 {
		r.a.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	}
	catchUp()
	wantLines(t, events()[3:7],
		"host fenced d by a; action=PREEMPT AND ABORT; key=0xa; registrations=1; reservation=write exclusive, registrants only; victim=b; victim_key=0xb",
		"reset d by a",
		"changes were missed; the logs of the other targets have them d; changes=2; keys=0xa; registrations=1; reservation=write exclusive, registrants only",
		"reset d by a",
	)
}

func TestFailuresOutlastRoutineAnswersAndMistakes(t *testing.T) {
	r := newRig(t)
	broken := r.store.Fail(faultstore.Ops(backing.OpRead), syscall.EIO)
	r.want(r.a, sector.Read(3, 1), "031100 at 3")
	r.want(r.a, sector.Read(9, 1), "031100 at 9")
	broken.Remove()
	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	r.wantAttentions(r.a, 0x062903)
	r.want(r.a, scsitest.Inquiry(0x89), "052400 cdb 2")
	if list := r.disk.Failures(); len(list) != 1 {
		t.Fatalf("routine answers are listed: %+v", list)
	}
	for opcode := range 20 {
		r.a.Do(scsitest.Request{CDB: []byte{0xc0 + byte(opcode), 5: 0}})
	}
	list := r.disk.Failures()
	if f := list[len(list)-1]; len(list) != 6 || list[0].CDB[0] != 0xd3 || f.Count != 2 || f.Sense != 0x031100 || f.From.Host != "a" || !slices.Contains(f.CDB[2:10], 9) {
		t.Errorf("the failures are %+v", list)
	}
}

func TestEveryCommandIsTracedByItsName(t *testing.T) {
	for device, rows := range map[activity.Device][]scsi.TableRow{activity.Disk: scsi.Table(), activity.Optical: scsi.OpticalTable()} {
		for _, row := range rows {
			var cdb [16]byte
			copy(cdb[:], row.Usage)
			if name, _ := explain.CDB(device, &cdb); name != row.Name {
				t.Errorf("%s is traced as %s", row.Name, name)
			}
		}
	}
}

func TestLogCountsTheBytesOfAllLanes(t *testing.T) {
	r := newRig(t)
	r.a.Must(sector.Write(0, sector.Fill(1, 2)))
	r.b.Must(sector.Write(0, sector.Fill(1, 1)))
	r.b.Must(sector.Read(0, 8))
	r.want(r.b, sector.Read(rigBlocks, 1), "052100")
	gone := r.Host("gone", r.disk)
	c := gone.Connect(1, 1)
	c.Must(sector.Read(0, 8))
	r.Await(c.Close(), "the logout")
	gone.Nexus.Close()
	for range 2 {
		r.wantData(r.a, ask("4d 00 4200 00 0000 0010 00"), "0200 0018 0005 20 08 0000000000000600")
		r.wantData(r.a, ask("4d 00 4300 00 0000 0010 00"), "0300 0018 0005 20 08 0000000000002000")
	}
	r.wantData(r.a, ask("4d 00 4300 00 0006 00ff 00"), "0300 000c 0006 20 08 0000000000000000")
}

func TestHealthPages(t *testing.T) {
	ailment, health := scsi.NoAilment, ask("4d 00 6f00 00 0000 00ff 00")
	r := newRig(t, func(c *scsi.DiskConfig) { c.Ailment = func() scsi.Ailment { return ailment } })
	r.wantData(r.a, ask("4d 00 5000 00 0000 0008 00"), "9000 0190 0001 23 10")
	r.wantData(r.a, ask("4d 00 5500 00 0000 0008 00"), "9500 0010 0000 23 0c")
	r.wantData(r.a, health, "af00 0008 0000 23 04 0000 ffff")
	ailment = scsi.FlushFailed
	r.wantData(r.a, health, "af00 0008 0000 23 04 5d01 ffff")
	r.wantData(r.a, ask("03 01 0000 04 00"), "72 00 5d01")

	r.reconfigure(func(c *scsi.DiskConfig) { c.Store = nil })
	r.a.Attentions(0)
	ailment = scsi.StoreLost
	r.wantData(r.a, health, "af00 0008 0000 23 04 5d02 ffff")
	ailment = scsi.NoAilment
	r.want(r.a, health, "020403")
}

func TestTapeIsTracedAsATape(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	events := journal(r.Target)
	trace, err := r.Server.Activity().Trace(activity.Filter{})
	if err != nil {
		t.Fatal(err)
	}
	r.drive.says(fixedSense(0x20, 0, 0), []byte("short"))
	r.a.Do(tapeRead(4096))
	r.a.Must(tell("15 10 0000 0c 00", "00001008 0000000000000200"))
	commands, _ := trace.Take()
	if c := commands[0]; len(commands) != 2 || c.Device != activity.Tape || c.Sense != activity.WrongLength || c.Bytes != 5 {
		t.Errorf("the trace has %+v", commands)
	}
	if list := r.disk.Failures(); len(list) != 0 {
		t.Errorf("a short block is a failure: %+v", list)
	}
	if got := events(); len(got) != 1 || !strings.HasPrefix(got[0], "mode changed tape by a; action=MODE SELECT") {
		t.Errorf("the events are %q", got)
	}
}
