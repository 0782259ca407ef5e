package state

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d := must(Open(path))
	t.Cleanup(func() { check(d.Close()) })
	return d
}

func reopen(t *testing.T, d *Dir) *Dir {
	t.Helper()
	check(d.Close())
	return open(t, d.Path())
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

var keyA, keyB = NameKey("a"), NameKey("b")

func TestLockNamesItsHolder(t *testing.T) {
	d := open(t, filepath.Join(t.TempDir(), "var", "state"))
	locked, ok := errors.AsType[*LockedError](errOf(Open(d.Path())))
	if !ok || !strings.Contains(locked.Error(), fmt.Sprintf("process %d on ", os.Getpid())) {
		t.Fatalf("got %v", locked)
	}
	reopen(t, d)
	wantErr(t, d.SetBlocked("h", true), ErrClosed)
}

func TestEverythingSurvivesARestart(t *testing.T) {
	d := open(t, t.TempDir())
	guid := must(d.TargetGUID())
	if guid>>56&3 != 2 || guid == must(open(t, t.TempDir()).TargetGUID()) {
		t.Errorf("%016x is not a random, locally administered GUID", guid)
	}
	must(d.PortID(9, 2))
	must(d.PortID(9, 1))
	check(errors.Join(d.SetBlocked("z", true), d.SetBlocked("y", true), d.SetBlocked("x", true), d.SetBlocked("y", false)))
	first := must(d.Claim(keyA, Pins{}))
	store := Store{Fingerprint: "\xff\x00", Size: 1 << 40, LogicalBlock: 4096}
	must(d.SetStore(keyA, store))
	check(errors.Join(d.SetFlushFailed(keyA, true), d.SetOffline(keyA, true), d.Reservations(keyA).Save([]byte(` {"k": "<"}`))))

	d = reopen(t, d)
	disk := must(d.Claim(keyA, Pins{}))
	check(disk.CheckStore(store))
	want := Disk{
		Identity: Identity{first.Serial, first.NAA, 4096}, saved: Identity{Serial: first.Serial, NAA: first.NAA}, HasStore: true,
		Store: Store{Fingerprint: "hex:ff00", Size: 1 << 40}, CapPhysicalBlock: true, FlushFailed: true, Offline: true,
	}
	if first.HasStore || first.NAA[0]>>4 != 6 || len(first.NAA) != 16 || !reflect.DeepEqual(disk, want) {
		t.Errorf("first %+v, then %+v", first, disk)
	}
	got := fmt.Sprint(must(d.TargetGUID()) == guid, must(d.PortID(8, 1)), must(d.PortID(9, 1)), must(d.PortID(9, 2)),
		must(d.Blocked()), string(must(d.Reservations(keyA).Load())))
	if want := `true 3 2 1 [x z] {"k": "<"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	check(errors.Join(d.Reservations(keyA).Clear(), d.Reservations(keyA).Clear()))
	if must(d.Reservations(keyA).Load()) != nil || d.Reservations(keyA).Save([]byte("{")) == nil {
		t.Error("reservations were not cleared, or need not be JSON")
	}
}

func TestPins(t *testing.T) {
	d := open(t, t.TempDir())
	saved := must(d.Claim(keyA, Pins{Serial: "first"}))
	naa := bytes.Repeat([]byte{0x66}, 16)
	must(d.Claim(keyA, Pins{Serial: "later", NAA: naa, BlockSize: 4096}))
	if got := must(d.SetStore(keyA, Store{Size: 4096})).Identity; !reflect.DeepEqual(got, Identity{"later", naa, 4096}) {
		t.Errorf("pinned: %+v", got)
	}
	if got := must(d.Claim(keyA, Pins{NoNAA: true})); got.NAA != nil {
		t.Errorf("without an NAA: %+v", got)
	}
	if got := must(d.Claim(keyA, Pins{})).Identity; !reflect.DeepEqual(got, Identity{"first", saved.NAA, 4096}) {
		t.Errorf("unpinned: %+v", got)
	}
}

func TestTwoDisksCannotShareAnIdentity(t *testing.T) {
	d := open(t, t.TempDir())
	a := must(d.Claim(keyA, Pins{}))
	for _, pins := range []Pins{{Serial: a.Serial}, {NAA: a.NAA}} {
		if dup, ok := errors.AsType[*DuplicateError](errOf(d.Claim(keyB, pins))); !ok || dup.Other != keyA {
			t.Errorf("got %v", dup)
		}
	}
	if _, found, err := d.Lookup(keyB); found || err != nil {
		t.Errorf("a refused disk was saved: %v", err)
	}
	wantErr(t, d.SetOffline(keyB, true), ErrUnclaimed)

	check(os.Link(filepath.Join(d.path, keyA.fileName(kindDisk)), filepath.Join(d.path, keyB.fileName(kindDisk))))
	if errOf(d.Claim(keyB, Pins{})) == nil {
		t.Error("a copied state file was accepted")
	}
	d.Release(keyA)
	if b := must(d.Claim(keyB, Pins{})); b.Serial != a.Serial {
		t.Errorf("the renamed disk is %+v", b)
	}
}

func TestPinsMayNotTakeOverADiskThatHostsKnew(t *testing.T) {
	naa := bytes.Repeat([]byte{0x66}, 16)
	for _, pins := range []Pins{{Serial: "later"}, {NAA: naa}, {EUI64: naa}, {T10: "VENDOR  1"}} {
		d := open(t, t.TempDir())
		own := must(d.Claim(keyA, Pins{}))
		must(d.Claim(keyA, pins))
		must(d.SetStore(keyA, Store{Size: 4096}))

		d = reopen(t, d)
		refusal, ok := errors.AsType[*PredecessorError](errOf(d.Claim(keyB, pins)))
		if !ok || filepath.Base(refusal.Old) != "name-a" || filepath.Base(refusal.New) != "name-b" {
			t.Fatalf("got %v", refusal)
		}
		must(d.Claim(keyA, Pins{Serial: "reused"}))
		if _, ok := errors.AsType[*PredecessorError](errOf(d.Claim(keyB, pins))); !ok {
			t.Error("it was accepted once another disk had the old name")
		}
		d.Release(keyA)
		if _, found, err := d.Lookup(keyB); found || err != nil {
			t.Errorf("a refused disk was saved: %v", err)
		}
		if pins.Serial != "" {
			must(d.Claim(NameKey("c"), Pins{Serial: own.Serial})) // Hosts were never shown it.
		}
		check(os.Rename(refusal.Old+".disk", refusal.New+".disk"))
		if b := must(d.Claim(keyB, pins)); !b.HasStore {
			t.Errorf("the renamed disk is %+v", b)
		}
	}
}

func TestAnotherStoreMustBeAdopted(t *testing.T) {
	d := open(t, t.TempDir())
	first := must(d.Claim(keyA, Pins{}))
	must(d.SetStore(keyA, Store{Fingerprint: "one", Size: 8192}))
	must(d.SetStore(keyA, Store{Fingerprint: "one", Size: 16384}))
	check(errors.Join(d.Reservations(keyA).Save([]byte("1")), d.SetFlushFailed(keyA, true)))
	other := Store{Fingerprint: "two", Size: 4096}
	wantErr(t, errOf(d.SetStore(keyA, other)), ErrDifferentStore)
	wantErr(t, errOf(d.SetStore(keyA, Store{Fingerprint: "one", Size: 8192})), ErrShrunk)

	kept := must(d.Adopt(keyA, other, KeepIdentity))
	if kept.Serial != first.Serial || kept.CheckStore(other) != nil || !kept.FlushFailed || must(d.Reservations(keyA).Load()) == nil {
		t.Errorf("with its identity kept: %+v", kept)
	}
	fresh := must(d.Adopt(keyA, other, NewIdentity))
	if fresh.Serial == first.Serial || bytes.Equal(fresh.NAA, first.NAA) || fresh.FlushFailed || must(d.Reservations(keyA).Load()) != nil {
		t.Errorf("with a new identity: %+v", fresh)
	}
	must(d.Claim(keyB, Pins{Serial: first.Serial}))
	wantErr(t, errOf(d.Adopt(keyB, other, NewIdentity)), ErrPinned)
}

func TestAnyKeyGetsItsOwnFile(t *testing.T) {
	keys := rapid.Custom(func(t *rapid.T) Key {
		text := strings.Repeat("/é", rapid.IntRange(0, 40).Draw(t, "length")) + rapid.StringMatching(`[aA./%2F\x00]{0,3}`).Draw(t, "text")
		return Key{text, rapid.Bool().Draw(t, "bare")}
	})
	seen := map[string]Key{}
	rapid.Check(t, func(t *rapid.T) {
		for _, key := range rapid.SliceOf(keys).Draw(t, "keys") {
			name := key.fileName(kindReservations)
			other, taken := seen[name]
			if taken && other != key || filepath.Dir(name) != disksDir || len(filepath.Base(name)+".tmp") > 255 || strings.Contains(name, "\x00") {
				t.Fatalf("%s gives %q", key, name)
			}
			seen[name] = key
		}
	})
}

func TestConcurrentUse(t *testing.T) {
	d := open(t, t.TempDir())
	must(d.Claim(keyA, Pins{}))
	ids, claims := make([]uint16, 6), make([]error, 6)
	var wg sync.WaitGroup
	for i := range ids {
		wg.Go(func() {
			ids[i] = must(d.PortID(uint64(i), 1))
			_, claims[i] = d.Claim(NameKey(fmt.Sprint(i)), Pins{Serial: "same"})
			check(d.SetBlocked(fmt.Sprint(i), true))
		})
	}
	wg.Go(func() { check(d.SetOffline(keyA, true)) })
	wg.Go(func() { check(d.SetFlushFailed(keyA, true)) })
	wg.Wait()
	slices.Sort(ids)
	refused := slices.DeleteFunc(claims, func(err error) bool { return err == nil })
	a := must(d.Claim(keyA, Pins{}))
	if got := fmt.Sprint(ids, must(d.Blocked()), len(refused), a.Offline, a.FlushFailed); got != "[1 2 3 4 5 6] [0 1 2 3 4 5] 5 true true" {
		t.Errorf("got %s", got)
	}
}
