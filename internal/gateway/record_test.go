package gateway

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"testing"
	"time"
)

// sample returns what the first release stored, which every later one must read.
func sample(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + "-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimSpace(data)
}

func TestStoredFormatsStay(t *testing.T) {
	r, err := decodeRecord(sample(t, "record"))
	if err != nil || !bytes.Equal(encode(r), sample(t, "record")) {
		t.Fatalf("read %+v, %v", r, err)
	}
	if !r.admits("192.0.2.1:0/3500690771") || r.admits("192.0.2.2:0/81726354") || r.document().Revision != 4 {
		t.Errorf("read %+v", r)
	}
	if b := decodeBeat(sample(t, "beat")); !reflect.DeepEqual(b, beat{Epoch: 41, Settled: 40, Applied: 4}) {
		t.Errorf("read %+v", b)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(sample(f, "record"))
	f.Add([]byte(`{"format":2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decodeRecord(append([]byte{}, data...))
		if err != nil {
			if !errors.Is(err, ErrRecord) {
				t.Fatal(err)
			}
			return
		}
		if again, err := decodeRecord(encode(r)); err != nil || !bytes.Equal(encode(again), encode(r)) {
			t.Fatalf("%s reads back as %+v, %v", encode(r), again, err)
		}
	})
}

// FuzzBeat sees that one heartbeat, whatever it says, vouches for nothing.
func FuzzBeat(f *testing.F) {
	f.Add(sample(f, "beat"))
	f.Add([]byte(`{"epoch":1,"settled":9}`))
	f.Add([]byte(`{"epoch":18446744073709551615,"settled":1}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var p peer
		for range 3 {
			p.observe(decodeBeat(data), time.Now(), time.Now())
		}
		if !p.vouched.IsZero() {
			t.Fatal("a gateway that sends no new beat has vouched")
		}
	})
}
