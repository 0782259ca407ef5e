package backing_test

import (
	"math"
	"testing"

	"github.com/srptd/srptd/backing"
)

func TestRAMSizes(t *testing.T) {
	for _, size := range []int64{-1, 0, 511, math.MaxInt64} {
		if _, err := backing.NewRAM(size); err == nil {
			t.Errorf("made a store of %d bytes", size)
		}
	}
}

func TestRAMCompletesInline(t *testing.T) {
	s := openRAM(t, mib)
	for _, r := range []backing.Request{{Op: backing.OpWrite, Data: make([]byte, mib)}, {Op: backing.OpDiscard, Length: mib}} {
		if !s.Submit(nil, &r) || r.Err != nil {
			t.Errorf("op %d was not done inline (%v)", r.Op, r.Err)
		}
	}
	must(t, s.Close())
}
