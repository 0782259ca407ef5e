package srp_test

import (
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp/wire"
)

// FuzzRequest flips bits in a good request, whose keys are real, and cuts it short.
// The target must answer it or end its channel, and serve its other host.
func FuzzRequest(f *testing.F) {
	requests := []request{
		read(0, 0, 4096), write(0, 0, 4096), shaped(write(0, 0, 4096), initiator.Indirect, 1024, 0),
		shaped(read(0, 0, 4096), initiator.Partial, 1024, 1), {Function: wire.AbortTask},
	}
	for kind := range requests {
		f.Add(uint8(kind), []byte{}, uint8(0))
		f.Add(uint8(kind), []byte{5: 0x03, 31: 0x04}, uint8(3))
	}
	f.Fuzz(func(t *testing.T, kind uint8, flips []byte, cut uint8) {
		q := requests[int(kind)%len(requests)]
		q.Edit = func(iu []byte) []byte {
			for i := range min(len(iu), len(flips)) {
				iu[i] ^= flips[i]
			}
			return iu[:max(0, len(iu)-int(cut))]
		}
		srptest.Run(t, memfabric.Mthca(), onePoller, func(r *rig) {
			c, bystander := login(r), login(r)
			task := start(r, c, q)
			r.Settle()
			if c.Poll() != task {
				r.Fatal("the request was ignored")
			}
			c.Close()
			_, err := bystander.Inquiry(r.Ctx(), 0) // No reservation or stopped unit can fail it.
			r.Must(err)
			wantChannels(r, 1)
		})
	})
}

// FuzzLogin requires that any private data is accepted or rejected, and leaks nothing.
func FuzzLogin(f *testing.F) {
	good := wire.LoginRequest{Target: srptest.TargetID, MaxRequest: 8260, Immediate: true, ImmediateOffset: 68}
	f.Add(good.Append(nil, wire.LayoutRDMACM), false)
	f.Add(good.Append(nil, wire.LayoutNative), true)
	f.Add([]byte{0, 0x40}, true)
	f.Fuzz(func(t *testing.T, private []byte, native bool) {
		room := 56
		if native {
			room = 92
		}
		srptest.Run(t, memfabric.Mthca(), config{}, func(r *rig) {
			opts := options{EditLogin: func([]byte) []byte { return private[:min(len(private), room)] }}
			if c, err := dial(r, r.Fabric.NewHost(memfabric.HostConfig{Native: native}), opts); err == nil {
				c.Close()
			}
			if status := r.Status(); int(status.Logins)+len(status.Refusals) != 1 {
				r.Errorf("%d logins and refusals %+v", status.Logins, status.Refusals)
			}
			wantEmpty(r)
		})
	})
}
