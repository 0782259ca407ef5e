package backing_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/internal/sys"
	"github.com/srptd/srptd/internal/testing/storeio"
)

func write(data []byte, durable bool) *backing.Request {
	return &backing.Request{Op: backing.OpWrite, Data: data, Durable: durable}
}

// hang makes a store's calls of one kind, in place, wait in the kernel until the returned function is called.
func hang(t *testing.T, s backing.Store, kind sys.Kind) (hung *atomic.Int32, resume func()) {
	var pipe [2]int
	must(t, syscall.Pipe(pipe[:]))
	t.Cleanup(func() { must(t, syscall.Close(pipe[0])) })
	hung = new(atomic.Int32)
	backing.AroundCalls(s, func(call sys.Call) sys.Result {
		if call.Kind == kind {
			hung.Add(1)
			_ = sys.Uninterrupted(func() error { _, err := syscall.Read(pipe[0], make([]byte, 1)); return err })
		}
		return call.Make()
	})
	return hung, func() { must(t, syscall.Close(pipe[1])) }
}

func TestLoopGoesOnWithoutAThreadThatHangs(t *testing.T) {
	for name, kind := range map[string]sys.Kind{"read": sys.Read, "write": sys.Write, "flush": sys.Flush} {
		for _, procs := range []int{1, 4} {
			t.Run(name, func(t *testing.T) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
				dir, d, want := diskDir(t), driver(t, 1, storeio.Served), storeio.Pattern(3, page)
				s, healthy := open(t, image(t, dir, mib), backing.Options{}), open(t, image(t, dir, mib), backing.Options{})
				hung, resume := hang(t, s, kind)
				r := write(want, true)
				if kind == sys.Read {
					r.Op, r.Data, r.Durable, want = backing.OpRead, make([]byte, page), false, storeio.Pattern(0, page)
				}
				d.Start(s, 0, r)
				eventually(t, func() bool { d.Poll(); return hung.Load() == 1 })
				runtime.GC()
				must(t, d.Do(healthy, write(want, true)))
				if kind != sys.Flush { // Flushes wait for each other.
					must(t, d.Do(s, &backing.Request{Op: r.Op, Offset: page, Data: make([]byte, page)}))
				}
				if n := hung.Load(); n != 1 || d.InFlight() != 1 {
					t.Errorf("%d calls were made in place on the hung store, and %d requests wait; want 1 and 1", n, d.InFlight())
				}
				resume()
				d.Wait()
				got := make([]byte, page)
				must(t, d.Do(s, &backing.Request{Op: backing.OpRead, Data: got}))
				if r.Err != nil || !bytes.Equal(r.Data, want) || !bytes.Equal(got, want) {
					t.Errorf("wrong data after the hang (%v)", r.Err)
				}
			})
		}
	}
}

// Calls that end just as they are taken over, and transfers cut short, must lose and repeat nothing.
func TestRandomStallsAndShortTransfers(t *testing.T) {
	const stores, depth, rounds = 3, 8, 40
	random, d := rand.New(rand.NewPCG(1, 2)), driver(t, 2, storeio.Served)
	var all [stores]backing.Store
	for i := range all {
		all[i] = open(t, image(t, memoryDir(t), mib), backing.Options{})
		backing.AroundCalls(all[i], func(call sys.Call) sys.Result {
			switch n := call.Data[0]; {
			case n < 24:
				for until := time.Now().Add(time.Duration(n) * time.Millisecond / 2); time.Now().Before(until); {
					continue // Spinning does not make the store slow, so its calls stay in place.
				}
			case n < 64:
				call.Data = call.Data[:min(len(call.Data), 1000)]
			}
			return call.Make()
		})
	}
	for range rounds {
		var want [stores * depth][]byte
		for _, op := range []backing.Op{backing.OpWrite, backing.OpRead} {
			var requests [stores * depth]backing.Request
			for i := range requests {
				data := make([]byte, page)
				if op == backing.OpWrite {
					want[i] = storeio.Pattern(random.Uint64(), page)
					want[i][0] = byte(random.Uint32())
					copy(data, want[i])
				} else {
					data[0] = byte(random.Uint32() | 32)
				}
				requests[i] = backing.Request{Op: op, Offset: int64(i * page), Data: data}
				d.Start(all[i%stores], random.IntN(2), &requests[i])
			}
			d.Wait()
			for i := range requests {
				if r := &requests[i]; r.Err != nil || !bytes.Equal(r.Data, want[i]) {
					t.Fatalf("request %d of kind %d has wrong data (%v)", i, op, r.Err)
				}
			}
		}
	}
}

func TestCallsThatSleepGoToWorkersAndBack(t *testing.T) {
	s, d, data := open(t, image(t, memoryDir(t), mib), backing.Options{}), driver(t, 1, storeio.Served), make([]byte, page)
	var inPlace, slow atomic.Int32
	backing.AroundCalls(s, func(call sys.Call) sys.Result {
		inPlace.Add(1)
		if slow.Load() != 0 {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 300e3}, nil) // An early end only puts off the verdict.
		}
		return call.Make()
	})
	goesInPlace := func() bool {
		before := inPlace.Load()
		must(t, d.Do(s, write(data, false)))
		return inPlace.Load() != before
	}
	if !goesInPlace() || backing.Workers(s) != 0 {
		t.Fatal("a new store's first write went to a worker")
	}
	slow.Store(1)
	for calls := 0; goesInPlace(); calls++ {
		if calls == 32 {
			t.Fatal("writes that sleep are still made in place")
		}
	}
	slow.Store(0)
	eventually(t, goesInPlace)
}

func TestDirectTransfersUseAIO(t *testing.T) {
	s, d := open(t, image(t, diskDir(t), mib), backing.Options{Direct: backing.DirectOn}), driver(t, 1, storeio.Served)
	got := storeio.Aligned(t, page)
	must(t, d.Do(s, &backing.Request{Op: backing.OpRead, Data: got}))
	if backing.Workers(s) != 0 || !bytes.Equal(got, storeio.Pattern(0, page)) {
		t.Error("the read went to a worker, or is wrong; is fs.aio-max-nr used up?")
	}
	if fd := d.Queues[0].FD(); fd != -1 {
		t.Errorf("an idle queue offers descriptor %d", fd)
	}
}
