package backing_test

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

// swapInPipe puts a pipe in place of a store's file: reads wait for the returned
// end, and writes and flushes fail. restore brings the file back.
func swapInPipe(t *testing.T, s backing.Store) (writeEnd int, restore func()) {
	return pipeAt(t, backing.Descriptor(s))
}

func pipeAt(t *testing.T, fd int) (writeEnd int, restore func()) {
	var pipe [2]int
	must(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	saved, err := unix.Dup(fd)
	must(t, errors.Join(err, unix.Dup3(pipe[0], fd, unix.O_CLOEXEC), unix.Close(pipe[0])))
	t.Cleanup(func() { must(t, errors.Join(unix.Close(saved), unix.Close(pipe[1]))) })
	return pipe[1], func() { must(t, unix.Dup3(saved, fd, unix.O_CLOEXEC)) }
}

func TestFlushesShareRounds(t *testing.T) {
	s, d := open(t, image(t, diskDir(t), mib), backing.Options{}), driver(t, 3, storeio.Threads)
	started, proceed := make(chan struct{}, 100), make(chan struct{})
	backing.BeforeWork(s, func(bool) {
		started <- struct{}{}
		<-proceed
	})
	requests := make([]backing.Request, 10)
	flush := func(i, queue int) {
		requests[i].Op = backing.OpFlush
		d.Start(s, queue, &requests[i])
	}
	flush(0, 0)
	flush(1, 1) // the round has not begun, so this one is in it
	d.Poll()
	<-started
	for i := 2; i < len(requests); i++ {
		flush(i, i%3)
	}
	d.Poll()
	proceed <- struct{}{}
	d.WaitUntil(len(requests) - 2)
	d.Poll()
	if d.InFlight() != len(requests)-2 {
		t.Errorf("%d flushes wait, but one that began before them cannot serve the last %d", d.InFlight(), len(requests)-2)
	}
	close(proceed)
	d.Wait()
	if len(started) != 1 {
		t.Errorf("the later flushes took %d rounds, want 1", len(started))
	}
}

// Each kind of durable request must end with a flush, and others must not.
func TestDurableRequestsFlush(t *testing.T) {
	for _, direct := range []backing.DirectMode{backing.DirectOff, backing.DirectOn} {
		s, d := open(t, image(t, diskDir(t), mib), backing.Options{Direct: direct}), driver(t, 1, storeio.Threads)
		var flushes atomic.Int32
		backing.BeforeWork(s, func(flush bool) {
			if flush {
				flushes.Add(1)
			}
		})
		for _, op := range []backing.Op{backing.OpRead, backing.OpWrite, backing.OpDiscard, backing.OpZero, backing.OpCopy} {
			for _, durable := range []bool{false, true} {
				must(t, d.Do(s, &backing.Request{Op: op, Durable: durable, Length: page, Data: make([]byte, page), Source: s, SourceOffset: page}))
				want := durable && (op != backing.OpWrite || direct == backing.DirectOff)
				if n := flushes.Swap(0); (n == 1) != want {
					t.Errorf("direct mode %d, op %d, durable %t: %d flushes", direct, op, durable, n)
				}
			}
		}
	}
}

func wantBroken(t *testing.T, d *storeio.Driver, s backing.Store) {
	t.Helper()
	wantError(t, d.Do(s, &backing.Request{Op: backing.OpFlush}), backing.ErrFlushFailed)
	for _, op := range []backing.Op{backing.OpRead, backing.OpWrite, backing.OpZero} {
		wantError(t, d.Do(s, &backing.Request{Op: op, Durable: true, Length: page, Data: make([]byte, page)}), backing.ErrFlushFailed)
		must(t, d.Do(s, &backing.Request{Op: op, Length: page, Data: make([]byte, page)}))
	}
	wantError(t, s.Close(), backing.ErrFlushFailed)
}

func TestFailureIsSavedThenLasts(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		for _, op := range []backing.Op{backing.OpFlush, backing.OpWrite} {
			called, saved := make(chan error, 10), make(chan struct{})
			s := open(t, image(t, diskDir(t), mib), backing.Options{OnFlushFailure: func(err error) {
				called <- err
				<-saved
			}})
			d := driver(t, 2, way)
			_, restore := swapInPipe(t, s)
			requests := make([]backing.Request, 5)
			for i := range requests {
				requests[i] = backing.Request{Op: op, Durable: true, Data: make([]byte, page)}
			}
			for i := range 4 {
				d.Start(s, i%2, &requests[i])
			}
			eventually(t, func() bool { d.Poll(); return len(called) > 0 })
			restore()
			d.Start(s, 1, &requests[4])
			d.Poll()
			if d.InFlight() != len(requests) {
				t.Error("a request ended before the failure was saved")
			}
			close(saved)
			d.Wait()
			for i := range requests {
				wantError(t, requests[i].Err, backing.ErrFlushFailed)
			}
			wantBroken(t, d, s)
			if len(called) != 1 {
				t.Errorf("the failure was saved %d times", len(called))
			}
		}
	})
}

func TestOpenAsFailed(t *testing.T) {
	for _, dir := range []string{diskDir(t), memoryDir(t)} {
		wantBroken(t, driver(t, 1, storeio.Served), open(t, image(t, dir, mib), backing.Options{
			FlushFailed:    true,
			OnFlushFailure: func(error) { t.Error("a known failure was saved again") },
		}))
	}
}

func TestReadOnlyStoreKeepsAFailedFlush(t *testing.T) {
	s, d := open(t, image(t, diskDir(t), mib), backing.Options{ReadOnly: true, FlushFailed: true}), driver(t, 1, storeio.Served)
	wantError(t, d.Do(s, &backing.Request{Op: backing.OpFlush}), backing.ErrFlushFailed)
	must(t, d.Do(s, &backing.Request{Op: backing.OpRead, Data: make([]byte, page)}))
}

func TestRemoteFlushTakesTheErrorOfEitherDescriptor(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		for which := range 2 {
			s, d := open(t, image(t, diskDir(t), mib), backing.Options{}), driver(t, 1, way)
			descriptors := []int{backing.Descriptor(s), backing.AsRemote(s)}
			must(t, d.Do(s, &backing.Request{Op: backing.OpFlush}))
			must(t, d.Do(s, &backing.Request{Op: backing.OpWrite, Data: make([]byte, page)}))
			_, restore := pipeAt(t, descriptors[which])
			wantError(t, d.Do(s, &backing.Request{Op: backing.OpFlush}), backing.ErrFlushFailed)
			restore()
			wantBroken(t, d, s)
		}
	})
}

func TestCloseReportsFailedFlush(t *testing.T) {
	var saved error
	s := open(t, image(t, diskDir(t), mib), backing.Options{OnFlushFailure: func(err error) { saved = err }})
	swapInPipe(t, s)
	wantError(t, s.Close(), backing.ErrFlushFailed)
	wantError(t, saved, backing.ErrFlushFailed)
}

func TestPlainWriteErrorDoesNotLast(t *testing.T) {
	s, d := open(t, image(t, diskDir(t), mib), backing.Options{}), driver(t, 1, storeio.Served)
	_, restore := swapInPipe(t, s)
	wantError(t, d.Do(s, &backing.Request{Op: backing.OpWrite, Data: make([]byte, page)}), syscall.ESPIPE)
	restore()
	must(t, d.Do(s, &backing.Request{Op: backing.OpWrite, Durable: true, Data: make([]byte, page)}))
}

// A failed flush lasts if, and only if, a change was made since the last good one.
func TestFlushFailureLastsOnlyAfterAChange(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		dir, d := diskDir(t), driver(t, 2, way)
		for seed := range uint64(20) {
			s, random := open(t, image(t, dir, 4*page), backing.Options{}), rand.New(rand.NewPCG(seed, 0))
			exposed, lost := true, false // The store's last user may have left changes.
			for step := 0; step < 12 && !lost; step++ {
				r := backing.Request{Op: backing.OpFlush, Length: page, Data: make([]byte, page)}
				switch choice := random.IntN(4); {
				case choice == 0:
					r.Op = []backing.Op{backing.OpWrite, backing.OpZero, backing.OpDiscard}[random.IntN(3)]
					r.Durable = random.IntN(2) == 0
					must(t, d.Do(s, &r))
					exposed = !r.Durable
				case choice == 1 || step == 0:
					must(t, d.Do(s, &r))
					exposed = false
				default:
					_, restore := swapInPipe(t, s)
					follower := r
					d.Start(s, 0, &r)
					d.Start(s, 1, &follower)
					d.Wait()
					restore()
					lost = exposed
					for _, err := range []error{r.Err, follower.Err} {
						if err == nil || errors.Is(err, backing.ErrFlushFailed) != lost {
							t.Fatalf("seed %d, step %d: the flush gave %v, and data was at stake: %t", seed, step, err, lost)
						}
					}
				}
			}
			if err := s.Close(); (err != nil) != lost {
				t.Fatalf("seed %d: Close gave %v, and data was lost: %t", seed, err, lost)
			}
		}
	})
}

// Linux may give a write's error to a flush that ends before the write does.
func TestWriteOvertakenByAFailedFlush(t *testing.T) {
	for _, durable := range []bool{false, true} {
		s, d := open(t, image(t, diskDir(t), mib), backing.Options{}), driver(t, 1, storeio.Threads)
		must(t, d.Do(s, &backing.Request{Op: backing.OpFlush}))
		proceed := make(chan struct{})
		backing.BeforeWork(s, func(flush bool) {
			if !flush {
				<-proceed
			}
		})
		write := backing.Request{Op: backing.OpWrite, Durable: durable, Data: make([]byte, page)}
		d.Start(s, 0, &write)
		_, restore := swapInPipe(t, s)
		wantError(t, d.Do(s, &backing.Request{Op: backing.OpFlush}), syscall.EINVAL)
		restore()
		close(proceed)
		d.Wait()
		if durable {
			wantError(t, write.Err, backing.ErrFlushFailed)
		}
		wantBroken(t, d, s)
	}
}

// A failed durable write may have been a failed flush. Alone it harms nothing, but a
// write that reached the device's cache meanwhile must not be acknowledged.
func TestDirectWriteOvertakenByAFailedOne(t *testing.T) {
	s, d := open(t, image(t, diskDir(t), mib), backing.Options{Direct: backing.DirectOn}), driver(t, 1, storeio.Threads)
	var calls atomic.Int32
	proceed := make(chan struct{})
	backing.BeforeWork(s, func(bool) {
		if calls.Add(1) == 1 {
			<-proceed
		}
	})
	data := storeio.Aligned(t, page)
	cached := backing.Request{Op: backing.OpWrite, Data: data}
	d.Start(s, 0, &cached)
	eventually(t, func() bool { return calls.Load() == 1 })
	_, restore := swapInPipe(t, s)
	err := d.Do(s, &backing.Request{Op: backing.OpWrite, Durable: true, Data: data})
	restore()
	close(proceed)
	d.Wait()
	if err == nil || errors.Is(err, backing.ErrFlushFailed) {
		t.Errorf("the durable write gave %v", err)
	}
	wantError(t, cached.Err, syscall.EIO)
	must(t, s.Close())
}

// Of writers that come back at once, a slow flush would otherwise answer one half and then the other.
func TestSlowRoundsGatherTheirWriters(t *testing.T) {
	s, d := open(t, image(t, diskDir(t), mib), backing.Options{}), driver(t, 1, storeio.Threads)
	backing.SlowFlushes(s)
	var rounds atomic.Int32
	backing.BeforeWork(s, func(bool) {
		rounds.Add(1)
		time.Sleep(80 * time.Millisecond)
	})
	flush := func() { d.Start(s, 0, &backing.Request{Op: backing.OpFlush}) }
	// The first leads alone. It comes back while the second is waiting, and shares its round.
	// A loaded machine can make it too late, so it has several tries.
	eventually(t, func() bool {
		rounds.Store(0)
		flush()
		eventually(t, func() bool { d.Poll(); return rounds.Load() > 0 })
		flush()
		d.WaitUntil(1)
		flush()
		d.Wait()
		return rounds.Load() == 2
	})
	// Nobody comes back for the next round, which must not wait for ever.
	must(t, d.Do(s, &backing.Request{Op: backing.OpFlush}))
}

func TestDurableDirectWriteIsFlushedWhereItsFlagIsIgnored(t *testing.T) {
	s, d := open(t, image(t, diskDir(t), mib), backing.Options{Direct: backing.DirectOn}), driver(t, 1, storeio.Threads)
	backing.SetSyncsDirect(s, false)
	var flushed atomic.Bool
	backing.BeforeWork(s, flushed.Store)
	must(t, d.Do(s, write(storeio.Aligned(t, page), true)))
	if !flushed.Load() {
		t.Error("the write was answered without a flush after it")
	}
}
