package scsi_test

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// appearance returns that of the rig's disk, after a trip over a link.
func (r *rig) appearance() *scsi.Appearance {
	r.t.Helper()
	sent, ok := r.disk.Appearance()
	data, err := json.Marshal(sent)
	var received scsi.Appearance
	if !ok || err != nil || json.Unmarshal(data, &received) != nil || !reflect.DeepEqual(received, sent) {
		r.t.Fatalf("%+v came back as %+v: %t, %v", sent, received, ok, err)
	}
	return &received
}

// standingIn leaves nothing of the configuration but the appearance and the reservations.
func standingIn(a *scsi.Appearance) func(*scsi.DiskConfig) {
	return func(c *scsi.DiskConfig) { *c = scsi.DiskConfig{Appearance: a, Reservations: c.Reservations} }
}

// descriptions returns all that a host can ask about the disk.
func descriptions(c *scsitest.Conn) (all [][]byte) {
	requests := []scsitest.Request{
		ask("12 0000 00ff 00"), ask("25 0000000000000000 00"), ask("9e 10 0000000000000000 000000ff 0000"),
		ask("1a 00 3f00 ff 00"), ask("5a 10 7f00 000000 00ff 00"), ask("a3 0c 00000000 00001000 0000"), scsitest.ReserveIn(2),
	}
	for _, page := range c.Must(scsitest.Inquiry(0))[4:] {
		requests = append(requests, scsitest.Inquiry(page))
	}
	for _, request := range requests {
		all = append(all, c.Must(request))
	}
	return all
}

func memoryReservations(t *testing.T, data []byte) scsi.ReservationStore {
	store, err := scsi.NewLocalReservations(func() ([]byte, error) { return data, nil }, func([]byte) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestStandbyShowsTheActiveMachinesDisk(t *testing.T) {
	for name, option := range map[string]func(*scsi.DiskConfig){
		"plain":     func(*scsi.DiskConfig) {},
		"watched":   withThresholds,
		"cached":    func(c *scsi.DiskConfig) { c.Writeback, c.KeepReservations = true, true },
		"protected": func(c *scsi.DiskConfig) { c.ReadOnly, c.Thick, c.BlockSize, c.PhysicalBlock = true, true, 4096, 8192 },
		"shared":    func(c *scsi.DiskConfig) { c.Store, c.MaxAge = sharedStore{c.Store}, time.Minute },
		"array": withInfo(func(i *backing.Info) {
			i.PhysicalBlock, i.AlignmentOffset, i.MinimumIO, i.OptimalIO = 4096, 3584, 64<<10, 256<<10
			i.DiscardUnit, i.DiscardAlignment, i.Rotational, i.ReadOnly, i.Volume = 1<<20, 512, true, true, 7
		}),
	} {
		t.Run(name, func(t *testing.T) {
			active := newRig(t, withReservations(memoryReservations(t, nil)), option)
			standby := newRig(t, withReservations(memoryReservations(t, nil)), standingIn(active.appearance()))
			standby.setAccess(scsi.AccessStandby)
			want := descriptions(active.a)
			if got := descriptions(standby.a); !reflect.DeepEqual(got, want) {
				t.Errorf("got\n%x\nwant\n%x", got, want)
			}
			if !reflect.DeepEqual(standby.appearance(), active.appearance()) {
				t.Error("the standby would pass on another appearance")
			}
			kept := standby.config.Reservations
			for _, next := range []scsi.DiskConfig{active.config, standby.config, active.config} {
				standby.reconfigure(func(c *scsi.DiskConfig) { *c = next; c.Reservations = kept })
				standby.wantAttentions(standby.a)
			}
		})
	}
}

func TestStandbyTellsOfAGrownOrProtectedDisk(t *testing.T) {
	a := newRig(t).appearance()
	r := newRig(t, standingIn(a))
	r.setAccess(scsi.AccessStandby)
	grown := *a
	grown.Store.Size *= 2
	r.reconfigure(standingIn(&grown))
	r.wantAttentions(r.a, 0x062a09)
	r.wantData(r.a, ask("25 0000000000000000 00"), "0003ffff 00000200")
	protected := grown
	protected.ReadOnly = true
	r.reconfigure(standingIn(&protected))
	r.wantAttentions(r.a, 0x062a01)
}

func TestHostThatAskedTooEarlyIsToldOfAnAppearance(t *testing.T) {
	r := newRig(t, func(c *scsi.DiskConfig) { c.Store, c.Expected = nil, true })
	r.setAccess(scsi.AccessStandby)
	if _, ok := r.disk.Appearance(); ok {
		t.Error("a disk that was never described has an appearance")
	}
	r.want(r.a, ask("25 0000000000000000 00"), "020401")
	r.reconfigure(standingIn(newRig(t).appearance()))
	r.wantAttentions(r.a, 0x062a09, 0x063f03)
}

func TestAppearanceAloneServesNoBlocks(t *testing.T) {
	a := newRig(t).appearance()
	forEachCommand(t, func(t *testing.T, row scsi.TableRow, e example) {
		bare, r := newRig(t, func(c *scsi.DiskConfig) { c.Store = nil }), newRig(t, standingIn(a))
		want := summary(bare.a.Do(e.Request))
		if strings.HasPrefix(row.Name, "READ CAPACITY") {
			want = statusGood
		}
		r.want(r.a, e.Request, want)
	})
}

func TestReservationsOnAStandby(t *testing.T) {
	store := memoryReservations(t, nil)
	r := newRig(t, withReservations(store))
	serving := r.config
	r.setAccess(scsi.AccessStandby)
	r.reconfigure(standingIn(r.appearance()))
	r.a.Must(register(1))
	r.a.Must(reserveAs(scsitest.WriteExclusive, 1))
	r.want(r.a, ask("1d 00 000000 00"), statusGood)
	if got := r.a.Manage(scsi.LogicalUnitReset, 0, 0).Await(); got != scsi.FunctionComplete {
		t.Errorf("a reset got %d", got)
	}
	r.wantAttentions(r.a, 0x062903)
	r.wantAttentions(r.b, 0x062903)

	r.reconfigure(func(c *scsi.DiskConfig) { c.ReservationsUnknown, c.Expected = true, true })
	r.want(r.b, register(2), "020401")
	r.want(r.b, scsitest.ReserveIn(0), "020401")

	r.reconfigure(func(c *scsi.DiskConfig) { *c = serving; c.Reservations = memoryReservations(t, store.Load().Data) })
	r.wantAttentions(r.a)
	r.setAccess(scsi.AccessOptimized)
	r.want(r.a, sector.Write(0, counted(1)), statusGood)
	r.want(r.b, sector.Write(0, counted(1)), statusConflict)

	a := r.appearance()
	r.reconfigure(func(c *scsi.DiskConfig) {
		*c = scsi.DiskConfig{Appearance: a, Reservations: memoryReservations(t, nil)}
	})
	r.wantAttentions(r.a, 0x062900)
}

func TestStandbyCannotTurnOffACacheThatItCannotFlush(t *testing.T) {
	r := newRig(t, withWriteback)
	r.setAccess(scsi.AccessStandby)
	r.reconfigure(standingIn(r.appearance()))
	r.want(r.a, selecting(cachingOff), inStandby)
	r.want(r.a, selecting(controlProtected), inStandby)
	r.want(r.a, selecting(cachingOn), statusGood)
}

func TestCacheOnAPathThatHasOnlyBeenStandby(t *testing.T) {
	for name, c := range map[string]struct {
		access              scsi.AccessState
		shown, asks, cached bool
	}{
		"it read WCE":           {scsi.AccessStandby, true, true, true},
		"it never asked":        {scsi.AccessStandby, true, false, false},
		"it was shown no cache": {scsi.AccessStandby, false, true, false},
		"it was refused":        {scsi.AccessUnavailable, true, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withWriteback)
			serving, a := r.config, r.appearance()
			a.Writeback = c.shown
			r.setAccess(c.access)
			r.reconfigure(standingIn(a))
			host := r.onPort("c", 1)
			if c.asks {
				host.Do(senseCaching)
			}
			r.reconfigure(func(cfg *scsi.DiskConfig) { *cfg = serving })
			r.setAccess(scsi.AccessOptimized)
			host.Attentions(0)
			if c.asks { // as any program on the host may
				host.Must(senseCaching)
			}
			host.Must(sector.Write(0, counted(1)))
			if cached := r.store.Unflushed() != 0; cached != c.cached {
				t.Errorf("a write is cached: %t", cached)
			}
		})
	}
}

const storedAppearance = "testdata/appearance-v1.json"

func TestStoredAppearanceIsReadAndWrittenAlike(t *testing.T) {
	sample, err := os.ReadFile(storedAppearance)
	var a scsi.Appearance
	if err != nil || json.Unmarshal(sample, &a) != nil {
		t.Fatal("the sample does not open: ", err)
	}
	r := newRig(t, standingIn(&a))
	r.wantData(r.a, ask("25 0000000000000000 00"), "0003ffff 00001000")
	if again, err := json.Marshal(r.appearance()); err != nil || !bytes.Equal(again, bytes.TrimSpace(sample)) {
		t.Errorf("got %s, %v", again, err)
	}
	a.Version++
	if err := r.disk.Configure(scsi.DiskConfig{Appearance: &a}, nil); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gave %v", err)
	}
}

// FuzzAppearance has a disk answer every question about any appearance that it accepts.
func FuzzAppearance(f *testing.F) {
	sample, err := os.ReadFile(storedAppearance)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add(bytes.Replace(sample, []byte(`"DiscardUnit":4096`), []byte(`"DiscardUnit":17592186044416`), 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		var a scsi.Appearance
		if json.Unmarshal(data, &a) != nil || (scsi.DiskConfig{Appearance: &a}).Validate() != nil {
			return
		}
		r := newRig(t, standingIn(&a))
		r.a.Must(ask("9e 10 0000000000000000 000000ff 0000"))
		for _, page := range r.a.Must(scsitest.Inquiry(0))[4:] {
			r.a.Do(scsitest.Inquiry(page))
		}
	})
}
