package scsi_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	oldrand "math/rand"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"testing/quick"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const (
	inTransition = "02040a"
	inStandby    = "02040b"
	unavailable  = "02040c"

	toldAccess scsitest.Code = 0x062a06
)

var reportGroups = ask("a3 2a 00000000 00001000 0000")

// startAccess returns a channel that is closed when the change has drained.
func (r *rig) startAccess(state scsi.AccessState) <-chan struct{} {
	done := make(chan struct{})
	r.Server.SetAccess(state, func() { close(done) })
	return done
}

// setAccess also takes the unit attentions of both hosts.
func (r *rig) setAccess(state scsi.AccessState) {
	r.Await(r.startAccess(state), "the new access state")
	r.a.Attentions(0)
	r.b.Attentions(0)
}

func TestEveryCommandInEveryAccessState(t *testing.T) {
	const (
		always    = `INQUIRY|REQUEST SENSE|REPORT LUNS|REPORT TARGET`
		describes = always + `|MODE SENSE|LOG SENSE|READ CAPACITY|REPORT SUPPORTED`
	)
	for state, c := range map[scsi.AccessState]struct{ served, refusal string }{
		scsi.AccessNonOptimized:  {"", ""},
		scsi.AccessStandby:       {describes + `|MODE SELECT|PERSISTENT RESERVE`, inStandby},
		scsi.AccessTransitioning: {describes, inTransition},
		scsi.AccessUnavailable:   {always, unavailable},
	} {
		t.Run(state.String(), func(t *testing.T) {
			forEachCommand(t, func(t *testing.T, row scsi.TableRow, e example) {
				active, r := newRig(t), newRig(t)
				want := summary(active.a.Do(e.Request))
				if !regexp.MustCompile(c.served).MatchString(row.Name) {
					want = c.refusal
				}
				r.setAccess(state)
				touched := r.store.Fail(func(*backing.Request) bool { return c.refusal != "" }, bytes.ErrTooLarge)
				r.want(r.a, e.Request, want)
				if touched.Hits() != 0 {
					t.Error("the command reached the store")
				}
			})
		})
	}
}

func TestPortsThatAreNotActiveSaySo(t *testing.T) {
	r := newRig(t)
	for state, want := range map[scsi.AccessState]struct {
		code      scsitest.Code
		qualifier byte
	}{
		scsi.AccessOptimized: {0, 0}, scsi.AccessStandby: {0x02040b, 0},
		scsi.AccessTransitioning: {0x02040a, 0}, scsi.AccessUnavailable: {0x02040c, 0x20},
	} {
		r.setAccess(state)
		if got := scsitest.ParseSense(r.a.Must(ask("03 000000 ff 00"))).Code; got != want.code {
			t.Errorf("%v: REQUEST SENSE gives %v", state, got)
		}
		for _, inquiry := range []scsitest.Request{ask("12 0000 00ff 00"), scsitest.Inquiry(0), scsitest.Inquiry(0x83)} {
			if got := r.a.Must(inquiry)[0]; got != want.qualifier {
				t.Errorf("%v: %x starts with %#x", state, inquiry.CDB, got)
			}
		}
	}
}

func TestPortGroupsOfAPair(t *testing.T) {
	r := newRig(t)
	r.Server.MarkPorts(map[scsi.PortID]scsi.PortMarks{1: {}})
	r.Server.SetPeerPorts(nil)
	r.Await(r.startAccess(scsi.AccessOptimized), "no change")
	r.wantAttentions(r.a)
	r.wantData(r.a, reportGroups, "00000010 10 00 0000  00 01 0001 00 00 00 01 00000001")

	r.Server.AddPort(2)
	r.Server.MarkPorts(map[scsi.PortID]scsi.PortMarks{1: {Preferred: true}, 2: {NonOptimized: true}})
	r.Server.SetPeerPorts([]scsi.Port{
		{ID: 259, State: scsi.AccessUnavailable}, {ID: 257, State: scsi.AccessStandby, Preferred: true},
		{ID: 258, State: scsi.AccessTransitioning}, {ID: 260, State: scsi.AccessUnknown},
	})
	r.wantAttentions(r.a, toldAccess)
	r.wantAttentions(r.b, toldAccess)
	r.wantData(r.a, reportGroups, "00000040 10 3c 0000"+
		"80 8f 0001 00 02 00 01 00000001  01 8f 0002 00 02 00 01 00000002  82 8f 0101 00 02 00 01 00000101"+
		"0f 8f 0102 00 02 00 01 00000102  03 8f 0103 00 02 00 01 00000103")

	r.setAccess(scsi.AccessStandby)
	if got := r.Server.Ports(); !slices.Equal(got, []scsi.Port{{ID: 1, State: scsi.AccessStandby}, {ID: 2, State: scsi.AccessStandby}}) {
		t.Errorf("a standby keeps its marks: %v", got)
	}
	r.a.Must(patched(register(7), 20, "04"))
	r.wantHolding(": a/1=7 a/2=7 a/257=7 a/258=7 a/259=7 a/260=7")
}

// portModel is what the hosts of a rig must be told.
type portModel struct {
	access scsi.AccessState
	marks  map[scsi.PortID]scsi.PortMarks
	peers  []scsi.Port
}

// groups returns the first byte of each group's descriptor.
func (m portModel) groups() map[uint16]byte {
	codes, preferred := []byte{0, 1, 2, 3, 15}, map[bool]byte{true: 0x80}
	groups := map[uint16]byte{}
	for id := scsi.PortID(1); id <= 3; id++ {
		groups[uint16(id)] = codes[m.access] | preferred[m.marks[id].Preferred && codes[m.access] <= 1]
		if m.access == scsi.AccessOptimized && m.marks[id].NonOptimized {
			groups[uint16(id)]++
		}
	}
	for _, port := range m.peers {
		if port.State != scsi.AccessUnknown {
			groups[uint16(port.ID)] = codes[port.State] | preferred[port.Preferred]
		}
	}
	return groups
}

func (m *portModel) change(r *rig, random *rand.Rand) {
	coin := func() bool { return random.IntN(3) == 0 }
	switch random.IntN(3) {
	case 0:
		m.access = scsi.AccessState(random.IntN(5))
		r.Await(r.startAccess(m.access), "the new access state")
	case 1:
		m.marks = map[scsi.PortID]scsi.PortMarks{scsi.PortID(1 + random.IntN(4)): {NonOptimized: coin(), Preferred: coin()}}
		r.Server.MarkPorts(m.marks)
	default:
		m.peers = []scsi.Port{{ID: 257, State: scsi.AccessState(random.IntN(6)), Preferred: coin()}}
		r.Server.SetPeerPorts(m.peers)
	}
}

func TestHostsHearOfEveryChangeOfAccessAndOfNothingElse(t *testing.T) {
	holds := func(seed uint64) bool {
		r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
		second := r.Disk("e", scsitest.Config("e", r.RAM(1<<20)))
		r.Server.AddPort(2)
		id := scsi.NexusID{Initiator: string(scsitest.TransportID("c")), Port: 3}
		c := r.HostWithID(id, "c", scsitest.LUNs(r.disk, second)).Connect(0, 2)
		var m portModel
		for range 40 {
			before := m.groups()
			m.change(r, random)
			want, got := m.groups(), map[uint16]byte{}
			var news []scsitest.Code
			maps.DeleteFunc(before, func(group uint16, _ byte) bool { _, listed := want[group]; return !listed })
			if !maps.Equal(before, want) {
				news = append(news, toldAccess)
			}
			told := [][]scsitest.Code{r.a.Attentions(0), r.b.Attentions(0), c.Attentions(0), c.Attentions(1)}
			for d := range slices.Chunk(c.Must(reportGroups)[8:], 12) {
				got[binary.BigEndian.Uint16(d[2:])] = d[0]
			}
			if !maps.Equal(got, want) || slices.ContainsFunc(told, func(codes []scsitest.Code) bool { return !slices.Equal(codes, news) }) ||
				c.Do(sector.Read(0, 1)).Good() != (want[3]&0x0f <= 1) {
				t.Logf("%+v: got groups %x and attentions %v, want %x and %v", m, got, told, want, news)
				return false
			}
		}
		return true
	}
	if err := quick.Check(holds, &quick.Config{MaxCount: 20, Rand: oldrand.New(oldrand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}

func TestLeavingTheActiveStateDrains(t *testing.T) {
	r := newRig(t)
	hold := r.store.Hold(faultstore.Changes)
	inStore := r.a.Start(sector.Write(0, counted(1)))
	late := sector.Write(8, counted(1))
	late.HoldData = true
	inTransfer := r.b.Start(late)
	r.Settle()
	drained := r.startAccess(scsi.AccessTransitioning)
	r.Settle()
	if scsitest.Closed(drained) {
		t.Fatal("drained with a write in the store")
	}
	hold.Remove()
	r.store.ReleaseAll()
	r.Await(drained, "the drain, which must not wait for a host's data")
	r.wantEnd(inStore, statusGood)
	inTransfer.Deliver()
	r.wantEnd(inTransfer, inTransition)
	if r.changes != 1 {
		t.Errorf("%d writes landed, want 1", r.changes)
	}
}

func TestDrainAwaitsAChangeOfReservations(t *testing.T) {
	saved := make(chan error)
	file := stableFile{hook: func() error { return <-saved }}
	r := file.open(t)
	first := r.a.Start(persisting(register(1)))
	late := register(2)
	late.HoldData = true
	second := r.b.Start(late)
	r.Settle()
	drained := r.startAccess(scsi.AccessTransitioning)
	r.Settle()
	if scsitest.Closed(drained) {
		t.Error("drained with a registration on its way")
	}
	close(saved)
	r.Await(drained, "the drain")
	second.Deliver()
	r.wantEnd(first, statusGood)
	r.wantEnd(second, inTransition)
	r.wantHolding(": a/1=1")
}

func TestCopyThatATransitionCutsShortIsNotRetried(t *testing.T) {
	r := newRig(t)
	hold := r.store.Hold(faultstore.Changes)
	copying := r.a.Start(copyWithin(scsitest.Segment{From: 0, To: 8, Blocks: 1}, scsitest.Segment{From: 16, To: 0, Blocks: 1}))
	r.Settle()
	drained := r.startAccess(scsi.AccessTransitioning)
	hold.Remove()
	r.store.ReleaseAll()
	r.Await(drained, "the drain")
	r.wantEnd(copying, "0a0000")
	if r.changes != 1 {
		t.Errorf("%d pieces landed, want 1", r.changes)
	}
}

func TestNewsOfAccessOutlastsAReset(t *testing.T) {
	r := newRig(t)
	r.Await(r.startAccess(scsi.AccessStandby), "standby")
	r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
	r.wantAttentions(r.a, 0x062903, toldAccess)
}

func TestAccessStatesAsJSON(t *testing.T) {
	const text = `[{"id":257,"state":"active/non-optimized","preferred":true},{"id":2,"state":"unknown","preferred":false}]`
	var ports []scsi.Port
	err := json.Unmarshal([]byte(text), &ports)
	if want := []scsi.Port{{ID: 257, State: scsi.AccessNonOptimized, Preferred: true}, {ID: 2, State: scsi.AccessUnknown}}; err != nil || !slices.Equal(ports, want) {
		t.Errorf("got %v, %v", ports, err)
	}
	if again, err := json.Marshal(ports); err != nil || string(again) != text {
		t.Errorf("got %s, %v", again, err)
	}
	if json.Unmarshal([]byte(`[{"state":"asleep"}]`), &ports) == nil {
		t.Error("took a state that does not exist")
	}
}
