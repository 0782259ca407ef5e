package scsi_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

var (
	ready         = scsitest.TestUnitReady()
	eject, load   = tell("1b 000000 02 00", ""), tell("1b 000000 03 00", "")
	lock, unlock  = tell("1e 000000 01 00", ""), tell("1e 000000 00 00", "")
	pollEvent     = ask("4a 01 0000 10 0000 0008 00")
	mediumChanged = scsitest.Code(0x062800)
)

func asOptical(c *scsi.DiskConfig)   { c.Drive, c.BlockSize = scsi.Optical, 2048 }
func asRemovable(c *scsi.DiskConfig) { c.Drive = scsi.Removable }

func TestDriveDescribesACD(t *testing.T) {
	r := newRig(t, asOptical) // of 0x8000 blocks, which end at 7:18:68
	for cdb, want := range map[string]string{
		"12 0000 0008 00":                  "05 80 06 12 5b 10 10 02",
		"12 0100 00ff 00":                  "05 00 0005 00 80 83 86 d5",
		"25 0000000000000000 00":           "00007fff 00000800",
		"43 00 00 000000 00 00ff 00":       "0012 0101 00140100 00000000 0014aa00 00008000",
		"43 02 00 000000 aa 00ff 00":       "000a 0101 0014aa00 00071244",
		"43 00 00 000000 00 000c 40":       "000a 0101 00140100 00000000",
		"46 02 0010 000000 00ff 00":        "00000010 0000 0008 0010 01 08 00000800 0001 0100",
		"46 00 0000 000000 0014 00":        "00000050 0000 0008 0000 03 08 00100000 00080100",
		"51 00 0000000000 0008 00":         "0020 0e 01 01 01 01 20",
		"52 01 00000001 00 001c 00":        "0022 01 01 00 04 01 00 00000000 00000000 00000000 00000000 00008000",
		"5a 00 2a00 000000 0010 00":        "0026 000000000000 2a1e 0b 00 00 00 29 00",
		"4a 01 0000 02 0000 0008 00":       "0002 80 10",
		"23 000000000000 00ff 00":          "00000008 00008000 02000800",
		"be 00 00000001 000001 00 00 00":   "",
		"a3 0c 01 2a 0000 000000ff 00 00":  "00 01 0000",
		"ac 00 00000000 0000 0001 03 00":   "00000004 00000000",
		"42 00 40 02 0000 00 0006 00":      "0015 0014 0200",
		"bd 00000000000000 00ff 00 00":     "00000000 00000000",
		"ad 00 00000000 00 ff 0008 00 00 ": "000e 0000 00400804",
	} {
		r.wantData(r.a, ask(cdb), want)
	}
	for cdb, want := range map[string]string{
		"2a 00 00000000 00 0000 00":       "052000 cdb 0",
		"28 00 00008000 00 0001 00":       "052100",
		"2b 00 00008000 000000 00":        "052100",
		"43 00 00 000000 02 00ff 00":      "052400 cdb 6",
		"4a 00 0000 10 0000 0008 00":      "052400 cdb 1.0",
		"ad 00 00000000 00 00 00ff 00 00": "053002",
		"be 04 00000000 000001 10 00 00":  "056400",
		"be 00 00000000 000001 f8 00 00":  "052400 cdb 9.7",
	} {
		r.want(r.a, ask(cdb), want)
	}
	r.want(r.a, tell("15 10 0000 0c 00", "00000008 00000000 00000800"), statusGood)
	r.want(r.a, tell("15 10 0000 0c 00", "00000008 00000000 00000930"), "052600 list 9")
}

func TestDriveReadsItsImage(t *testing.T) {
	r := newRig(t)
	data := counted(16)
	r.a.Must(sector.Write(0, data))
	cfg := r.config
	asOptical(&cfg)
	c := r.Host("c", r.Disk("cd", cfg)).Connect(0, 1)
	for _, cdb := range []string{"28 00 00000001 00 0002 00", "a8 00 00000001 00000002 00 00", "be 08 00000001 000002 10 00 00"} {
		if !bytes.Equal(c.Must(ask(cdb)), data[2048:3*2048]) {
			t.Errorf("%s reads other data", cdb)
		}
	}
}

func TestAnotherDiscIsOneAttentionAndOneEvent(t *testing.T) {
	r := newRig(t, asOptical)
	r.reconfigure(func(c *scsi.DiskConfig) { c.Store = nil })
	r.want(r.a, ready, "023a01")
	r.want(r.a, ask("25 0000000000000000 00"), "023a01")
	r.wantData(r.a, pollEvent, "0006 0410 03 00 0000")
	r.wantData(r.a, ask("46 00 0000 000000 0008 00"), "00000050 0000 0000")

	r.reconfigure(func(c *scsi.DiskConfig) { c.Store = backing.NewNull(4 << 30) })
	for _, c := range []*scsitest.Conn{r.a, r.b} {
		r.wantData(c, ask("4a 01 0000 10 0000 0004 00"), "0006 0410") // too short to take the event
		r.wantData(c, pollEvent, "0006 0410 02 02 0000")
		r.wantData(c, pollEvent, "0006 0410 00 02 0000")
		r.wantData(c, ask("46 00 0000 000000 0008 00"), "00000050 0000 0010")
		r.wantAttentions(c, mediumChanged)
	}
	r.wantData(r.a, ask("ad 00 00000000 00 00 0010 00 00"), "0802 0000 010f0100 00030000 0022ffff")
	r.wantData(r.a, ask("43 02 00 000000 aa 00ff 00"), "000a 0101 0014aa00 00ff3b4a")
}

func TestHostEjectsAndLoads(t *testing.T) {
	for out, kind := range map[string]func(*scsi.DiskConfig){"023a02": asOptical, "023a00": asRemovable} {
		r := newRig(t, kind)
		r.a.Must(eject)
		for _, cdb := range []string{"00 00000000 00", "28 00 00000000 00 0001 00", "25 0000000000000000 00", "1b 000000 01 00"} {
			r.want(r.b, ask(cdb), out)
		}
		if got := scsitest.ParseSense(r.b.Must(ask("03 000000 ff 00"))).Code; fmt.Sprintf("%06x", uint32(got)) != out {
			t.Errorf("REQUEST SENSE says %v", got)
		}
		r.a.Must(load)
		r.wantAttentions(r.a)
		r.wantAttentions(r.b, mediumChanged)

		// What the operator has taken out, no host can load.
		r.disk.EmptyTray()
		r.a.Must(eject)
		r.a.Must(load)
		if got := summary(r.a.Do(ready)); !strings.HasPrefix(got, "023a") {
			t.Errorf("the empty drive answers %s", got)
		}
	}
}

func TestOwnLoadHidesNoOtherDisc(t *testing.T) {
	for name, change := range map[string]func(r *rig, swap func()){
		"before the eject": func(r *rig, swap func()) {
			swap()
			r.b.Attentions(0)
			r.b.Must(eject)
		},
		"in the open tray": func(r *rig, swap func()) {
			r.a.Must(eject)
			swap()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, asOptical)
			change(r, func() { r.reconfigure(func(c *scsi.DiskConfig) { c.Store = backing.NewNull(c.Store.Info().Size) }) })
			r.a.Must(load)
			r.wantAttentions(r.a, mediumChanged)
			r.a.Must(eject)
			r.a.Must(load)
			r.wantAttentions(r.a)
		})
	}
}

func TestLockIsEachNexusOwn(t *testing.T) {
	for name, end := range map[string]func(*rig, *scsitest.Host, *scsitest.Conn){
		"allow":      func(_ *rig, _ *scsitest.Host, c *scsitest.Conn) { c.Must(unlock) },
		"nexus loss": func(_ *rig, h *scsitest.Host, _ *scsitest.Conn) { h.Nexus.Lost() },
		"a fence": func(r *rig, _ *scsitest.Host, c *scsitest.Conn) {
			c.Must(register(2))
			r.a.Must(register(1))
			r.a.Must(scsitest.ReserveOut(scsitest.PreemptAndAbort, scsitest.WriteExclusive, 1, 2))
		},
		"reset": func(r *rig, _ *scsitest.Host, _ *scsitest.Conn) {
			r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await()
			r.a.Attentions(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, asOptical)
			h := r.Host("c", r.disk)
			c := h.Connect(1, 1)
			c.Must(lock)
			r.a.Must(unlock)
			r.want(r.a, eject, "055302")
			r.want(c, eject, "055302")
			if hosts := r.disk.EmptyTray(); !slices.Equal(hosts, []string{"c"}) {
				t.Errorf("it is locked by %q", hosts)
			}
			r.a.Must(ready)
			end(r, h, c)
			r.a.Must(eject)
		})
	}
}

func TestEjectThatCannotBeSavedOrIsForbiddenChangesNothing(t *testing.T) {
	var failure error
	r := newRig(t, asRemovable, func(c *scsi.DiskConfig) { c.SaveTray = func(_ bool, done func(error)) { done(failure) } })
	failure = errors.New("no space")
	r.want(r.a, eject, "045300")
	failure = nil
	reader := r.HostWithID(scsi.NexusID{Initiator: string(scsitest.TransportID("c")), Port: 1}, "c", scsi.LUNMap{0: {Disk: r.disk, ReadOnly: true}})
	r.want(reader.Connect(0, 1), eject, "072700")
	r.a.Must(register(1))
	r.a.Must(reserveAs(scsitest.WriteExclusive, 1))
	r.want(r.b, eject, statusConflict)
	r.want(r.b, lock, statusConflict)
	r.b.Must(ready)
	r.a.Must(eject)
}

// opLog notes the requests that reach a store, which has atomic writes from 1 to 16 KiB.
type opLog struct {
	backing.Store
	seen []string
}

func (s *opLog) Info() backing.Info {
	info := s.Store.Info()
	info.Features, info.AtomicMin, info.AtomicMax = backing.CanWriteAtomic, 1<<10, 16<<10
	return info
}

func (s *opLog) Submit(q *backing.Queue, r *backing.Request) bool {
	name := map[backing.Op]string{backing.OpWrite: "write", backing.OpWriteAtomic: "atomic", backing.OpFlush: "flush", backing.OpRead: "read"}[r.Op]
	s.seen = append(s.seen, fmt.Sprint(name, " ", r.Offset, " ", len(r.Data), " ", r.Durable))
	if r.Op == backing.OpWriteAtomic {
		r.Op = backing.OpWrite
	}
	return s.Store.Submit(q, r)
}

func (s *opLog) around(c *scsi.DiskConfig) { s.Store, c.Store = c.Store, s }

func (s *opLog) want(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(s.seen, want) {
		t.Errorf("the store has seen %q, want %q", s.seen, want)
	}
	s.seen = nil
}

func TestEjectFlushes(t *testing.T) {
	var store opLog
	r := newRig(t, asRemovable, withWriteback, store.around)
	r.a.Must(sector.Write(0, counted(1)))
	r.b.Must(tell("1b 000000 06 00", "")) // even with NO_FLUSH
	r.want(r.a, sector.Write(0, counted(1)), "023a00")
	store.want(t, "write 0 512 false", "flush 0 0 false")
}

func TestTheManualListsEveryCommandOfADrive(t *testing.T) {
	manual, err := os.ReadFile("../docs/media.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range scsi.OpticalTable() {
		if name, _, _ := strings.Cut(row.Name, "("); !strings.Contains(name, "RESERVE") && name != "RELEASE" && !bytes.Contains(manual, []byte("`"+name)) {
			t.Errorf("the manual lacks %s", row.Name)
		}
	}
}

// FuzzDriveCommand sends any CDB to a CD-ROM drive, with its disc in or out. None changes the image.
func FuzzDriveCommand(f *testing.F) {
	for _, row := range scsi.OpticalTable() {
		f.Add(row.Usage, []byte{}, false)
		f.Add(append(row.Usage[:1:1], 0, 0, 0, 0, 0, 0, 0, 8), make([]byte, 8), true)
	}
	f.Fuzz(func(t *testing.T, cdb, out []byte, open bool) {
		r := newRig(t, asOptical)
		r.disk.SetTray(scsi.Tray{Open: open})
		got := r.a.Do(scsitest.Request{CDB: cdb[:min(len(cdb), 16)], Out: out, In: 4096})
		if summary(got) == "" || len(got.Data) > 4096 || r.changes != 0 {
			t.Errorf("got %s with %d bytes, and %d changes", summary(got), len(got.Data), r.changes)
		}
	})
}
