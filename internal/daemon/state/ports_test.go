package state

import (
	"slices"
	"testing"
)

func TestEachMachineNumbersItsPortsFromOne(t *testing.T) {
	path := t.TempDir()
	for _, run := range []struct {
		why, machine string
		adapters     []uint64
		want         []uint16
	}{
		{"the first start", "a", []uint64{10, 11}, []uint16{1, 2}},
		{"a standby", "b", []uint64{20, 21}, []uint16{1, 2}},
		{"a new adapter, while another is late", "a", []uint64{12, 11, 10}, []uint16{3, 2, 1}},
		{"another host name", "c", []uint64{11, 10}, []uint16{2, 1}},
		{"an adapter from the other machine", "b", []uint64{20, 10, 21}, []uint16{1, 3, 2}},
		{"the same again", "b", []uint64{10, 21, 20}, []uint16{3, 2, 1}},
	} {
		d, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		d.machine = run.machine
		var got []uint16
		for _, adapter := range run.adapters {
			id, err := d.PortID(adapter, 1)
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, id)
		}
		if err := d.Close(); err != nil || !slices.Equal(got, run.want) {
			t.Fatalf("%s: IDs %v, want %v (%v)", run.why, got, run.want, err)
		}
	}
}
