package srp_test

import (
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/internal/pages"
	"github.com/srptd/srptd/srp/wire"
)

// spendEveryCredit has all the channels hold as many commands as they may, at
// once. The rig fails if any of them finds no receive buffer.
func spendEveryCredit(r *rig, channels ...*session) {
	r.Helper()
	r.Stores[0].Hold(faultstore.Any)
	tasks := make([][]*initiator.Task, len(channels))
	q := read(0, 0, block)
	q.Overspend = true // Only past the reserve.
	for i, c := range channels {
		for c.Credits() > 0 {
			tasks[i] = append(tasks[i], start(r, c, q))
		}
	}
	r.Settle()
	r.Stores[0].Heal()
	for i, c := range channels {
		for _, task := range tasks[i] {
			r.Must(await(r, c, task).Err())
		}
		wantAllCredits(r, c)
	}
}

var deep = options{Depth: 64}

func TestScarceMemoryGivesFewerCreditsAndThenARefusal(t *testing.T) {
	const limit = pages.SlabSize + 1<<20 + 200<<10
	for _, byDevice := range []bool{false, true} {
		cfg := config{Options: func(o *srp.Options) {
			if !byDevice {
				o.MemoryLimit = limit
			}
		}}
		srptest.Each(t, cfg, func(r *rig) {
			if byDevice {
				r.Device.LimitMemory(limit)
			}
			var channels []*session
			for {
				c, err := dial(r, r.NewHost(), deep)
				if err != nil {
					break
				}
				r.Must(c.Ready(r.Ctx(), 0))
				channels = append(channels, c)
			}
			wantReject(r, r.NewHost(), deep, wire.RejectNoResources)
			if len(channels) < 2 || channels[0].Credits() != 64 || channels[1].Credits() >= 64 || r.Device.Usage().Bytes > limit {
				r.Fatalf("%d channels in %+v", len(channels), r.Device.Usage())
			}
			spendEveryCredit(r, channels...)
			channels[0].Close()
			r.Settle()
			wantWorking(r, login(r))
		})
	}
}

func TestNoLockableMemory(t *testing.T) {
	each(t, func(r *rig) {
		for _, limit := range []int{0, pages.SlabSize, pages.SlabSize + 16<<10} {
			r.Device.LimitMemory(limit)
			wantReject(r, r.NewHost(), options{}, wire.RejectNoResources)
			wantEmpty(r)
		}
		r.Device.LimitMemory(-1)
		wantWorking(r, login(r))
	})
}

func TestCommandsWaitForAnExhaustedPool(t *testing.T) {
	const size = scsi.MaxTransfer
	srptest.Each(t, config{Disks: 3, Options: onePoller.Options}, func(r *rig) {
		channels := []*session{r.Login(r.NewHost(), roomy), r.Login(r.NewHost(), roomy), r.Login(r.NewHost(), roomy)}
		r.Device.LimitMemory(r.Device.Usage().Bytes)
		var tasks []*initiator.Task
		for i, c := range channels {
			r.Stores[i].Hold(faultstore.Any)
			for n := range uint64(3) {
				tasks = append(tasks, start(r, c, write(i, n*size/block, size)))
			}
			r.Settle()
		}
		if stalls := r.Status().Stalls; stalls.PoolFull == 0 {
			r.Errorf("the pool was never full: %+v", stalls)
		}
		// A command that waits for memory can be aborted.
		wantOrder(r, channels[2], tasks[8], abort(r, channels[2], tasks[8]))
		for _, store := range r.Stores {
			store.Heal()
		}
		for i, task := range tasks {
			if i != 8 {
				r.Must(await(r, channels[i/3], task).Err())
				wantData(r, channels[i/3], read(i/3, uint64(i%3)*size/block, size), noise(size, 1))
			}
		}
	})
}

func TestHungDiskCannotHoldThePool(t *testing.T) {
	cfg := config{Disks: 2, Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, 2*pages.SlabSize }}
	srptest.Each(t, cfg, func(r *rig) {
		c := login(r)
		r.Stores[1].Hold(faultstore.Any)
		for range 20 {
			start(r, c, read(1, 0, 512<<10))
		}
		r.Settle()
		wantWorking(r, c)
	})
}

func TestCreditsStayGoodAsReceiveBuffersAreLost(t *testing.T) {
	const rounds = 12
	cfg := onePoller
	cfg.Policy.Credits = 4
	srptest.Each(t, cfg, func(r *rig) {
		steady, host := login(r), r.NewHost()
		for i := range rounds {
			c := r.Login(host, options{})
			spendEveryCredit(r, steady, c)
			host.CutNextMessage()
			wantBroken(r, c)
			if i%3 != 0 { // Otherwise the next login overlaps the teardown.
				r.Settle()
			}
		}
		spendEveryCredit(r, steady, r.Login(host, options{}))
		if lost := r.Fabric.Stats().LostReceives; r.Device.Model().LosesReceives && lost != rounds {
			r.Errorf("%d buffers were lost", lost)
		}
	})
}

func TestRepeatedLoginsLeaveMemoryFlat(t *testing.T) {
	for _, traffic := range []bool{true, false} {
		srptest.Each(t, onePoller, func(r *rig) {
			steady, host := login(r), r.NewHost()
			cycle := func() memfabric.Usage {
				for range 40 {
					c, err := dial(r, host, options{})
					r.Must(err)
					if traffic {
						r.Must(c.Ready(r.Ctx(), 0))
					}
					c.Close()
					r.Settle()
				}
				return r.Device.Usage()
			}
			if before, after := cycle(), cycle(); before != after {
				r.Errorf("with traffic %t, grew from %+v to %+v", traffic, before, after)
			}
			wantWorking(r, steady)
		})
	}
}

// A shared queue cannot give buffers back, so it holds those of its busiest moment.
func TestLaterLoginsReuseTheReceiveBuffersOfACrowd(t *testing.T) {
	srptest.Each(t, onePoller, func(r *rig) {
		steady := login(r)
		crowd := func(size int) memfabric.Usage {
			var channels []*session
			for range size {
				channels = append(channels, login(r))
			}
			for _, c := range channels {
				c.Close()
			}
			r.Settle()
			wantWorking(r, steady)
			return r.Device.Usage()
		}
		const most = 3
		peak := crowd(most)
		for i := range 40 {
			// Each channel that has just left may also have taken a buffer with it.
			size := 1 + i%most
			if after := crowd(size); after.Receives > peak.Receives+most {
				r.Fatalf("%d more logins went from %+v to %+v", size, peak, after)
			}
		}
	})
}

func TestMoreChannelsThanOneQueueHolds(t *testing.T) {
	for _, model := range []memfabric.Model{memfabric.Mthca(), memfabric.NoSRQ()} {
		srptest.Run(t, model, onePoller, func(r *rig) {
			var channels []*session
			for range 24 {
				channels = append(channels, r.Login(r.NewHost(), deep))
			}
			if usage := r.Device.Usage(); usage.CQs < 2 {
				r.Errorf("%+v", usage)
			}
			spendEveryCredit(r, channels...)
			for _, c := range channels {
				c.Close()
			}
			wantEmpty(r)
		})
	}
}
