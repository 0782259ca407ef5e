package blockdev

import (
	"errors"
	"os"
	"testing"
)

func TestWhichDevicesDiscard(t *testing.T) {
	for _, c := range []struct {
		maxDiscard, maxZero    string
		loop, discards, zeroes bool
	}{
		{"0", "4096", true, false, false},
		{"4096", "0", true, true, false},
		{"4096", "4096", false, true, false},
		{"4096", "4096", true, true, true},
	} {
		dir := t.TempDir()
		if err := errors.Join(os.Mkdir(dir+"/queue", 0o700),
			os.WriteFile(dir+"/queue/discard_max_bytes", []byte(c.maxDiscard+"\n"), 0o600),
			os.WriteFile(dir+"/queue/write_zeroes_max_bytes", []byte(c.maxZero+"\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
		if g := Dir(dir).geometry(c.loop); (g.MaxDiscard > 0) != c.discards || g.DiscardZeroes != c.zeroes {
			t.Errorf("%+v gives %+v", c, g)
		}
	}
}
