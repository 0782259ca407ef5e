package state

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"
)

func TestCheckStore(t *testing.T) {
	const file = "file:inode=2:born=1.0"
	for name, c := range map[string]struct {
		was, now Store
		want     error
	}{
		"same":                         {Store{Fingerprint: file, Path: "/a"}, Store{Fingerprint: file, Path: "/b"}, nil},
		"fingerprint lost":             {Store{Fingerprint: "dm:x"}, Store{}, ErrDifferentStore},
		"fingerprint gained":           {Store{}, Store{Fingerprint: "dm:x"}, ErrDifferentStore},
		"none, same path":              {Store{Path: "/a"}, Store{Path: "/a"}, nil},
		"none, other path":             {Store{Path: "/a"}, Store{Path: "/b"}, ErrDifferentStore},
		"none, path not on record":     {Store{}, Store{Path: "/b"}, nil},
		"none, was displaced":          {Store{Standing: Displaced}, Store{}, ErrDifferentStore},
		"none, displaced and back":     {Store{Standing: Displaced}, Store{Standing: InPlace}, nil},
		"displaced and found again":    {Store{Fingerprint: file, Standing: Displaced}, Store{Fingerprint: file}, nil},
		"twin in another dataset":      {Store{Fingerprint: file, Volume: "zfs:1"}, Store{Fingerprint: file, Volume: "zfs:2"}, ErrDifferentStore},
		"dataset not on record before": {Store{Fingerprint: file}, Store{Fingerprint: file, Volume: "zfs:2"}, nil},
	} {
		d := open(t, t.TempDir())
		must(d.Claim(keyA, Pins{}))
		must(d.SetStore(keyA, c.was))
		if err := must(reopen(t, d).Claim(keyA, Pins{})).CheckStore(c.now); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestPlanChecksAllClaimsAndChangesNothing(t *testing.T) {
	d := open(t, t.TempDir())
	must(d.Claim(keyA, Pins{Serial: "one"}))
	must(d.Claim(keyB, Pins{Serial: "two"}))
	must(d.SetStore(keyA, Store{}))
	keyC := NameKey("c")
	if _, ok := errors.AsType[*DuplicateError](errOf(d.Plan([]Wish{{keyA, Pins{}}, {keyC, Pins{Serial: "one"}}}))); !ok {
		t.Error("two disks may have one serial")
	}
	if _, ok := errors.AsType[*PredecessorError](errOf(d.Plan([]Wish{{keyC, Pins{Serial: "one"}}}))); !ok {
		t.Error("a disk may take the serial of one that hosts knew")
	}
	plan := must(d.Plan([]Wish{{keyA, Pins{}}, {keyC, Pins{Serial: "two"}}})) // Hosts never saw b.
	if errOf(d.Claim(keyC, Pins{Serial: "two"})) == nil || len(must(os.ReadDir(filepath.Join(d.path, disksDir)))) != 2 {
		t.Error("a plan that was not applied has changed something")
	}
	plan.Apply()
	must(d.Claim(keyC, Pins{Serial: "two"}))
	wantErr(t, d.SetOffline(keyB, true), ErrUnclaimed)
}

// The first start with pinned serials must not look at every disk for each. Allocations stand in for time.
func TestClaimingPinnedDisksIsLinear(t *testing.T) {
	fsync = func(*os.File) error { return nil }
	t.Cleanup(func() { fsync = (*os.File).Sync })
	cost := func(disks int) float64 {
		var wishes []Wish
		for i := range disks {
			wishes = append(wishes, Wish{NameKey(fmt.Sprint(i)), Pins{Serial: fmt.Sprint("s", i)}})
		}
		return testing.AllocsPerRun(1, func() {
			d := open(t, t.TempDir())
			must(d.Plan(wishes)).Apply()
			for _, wish := range wishes {
				must(d.Claim(wish.Key, wish.Pins))
			}
		})
	}
	if few, many := cost(50), cost(400); many > 10*few {
		t.Errorf("50 disks take %v allocations and 400 take %v", few, many)
	}
}

func TestFormat1OfTheLUNs(t *testing.T) {
	luns := map[uint16]SeenDisk{0: {"0123456789abcdef0123", "vm-store"}, 300: {"s", "b"}}
	want := []Initiator{
		{PortID: [16]byte{15: 1}, GUID: 1, Source: netip.MustParseAddr("192.0.2.11"), LastLogin: time.Unix(1e9, 0).UTC(), LUNs: luns},
		{PortID: [16]byte{15: 2}, GUID: 2, SourceGID: [16]byte{0xfe, 0x80, 15: 2}, LastLogin: time.Unix(2e9, 0).UTC(), LUNs: luns},
	}
	written := open(t, t.TempDir())
	check(written.SetInitiators(want))
	for _, d := range []*Dir{openSample(t), reopen(t, written)} {
		if got := must(d.Initiators()); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
	}
}
