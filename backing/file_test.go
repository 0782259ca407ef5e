package backing_test

import (
	"bytes"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/allocs"
	"github.com/srptd/srptd/internal/testing/storeio"
)

func eventually(tb testing.TB, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatal("gave up waiting")
		}
	}
}

// eachFile runs test on every kind of file and queue.
func eachFile(t *testing.T, test func(t *testing.T, d *storeio.Driver, s backing.Store, path string)) {
	for name, dir := range map[string]func(testing.TB) string{"tmpfs": memoryDir, "buffered": diskDir, "direct": diskDir} {
		t.Run(name, func(t *testing.T) {
			engines(t, func(t *testing.T, way storeio.Way) {
				path, opts := image(t, dir(t), mib), backing.Options{}
				if name == "direct" {
					opts.Direct = backing.DirectOn
				}
				test(t, driver(t, 1, way), open(t, path, opts), path)
			})
		})
	}
}

func TestTruncatedFile(t *testing.T) {
	const cut = mib / 2
	for name, first := range map[string]backing.Request{
		"read":      {Op: backing.OpRead, Offset: cut - page},
		"write":     {Op: backing.OpWrite, Offset: mib - 2*page, Durable: true},
		"zero":      {Op: backing.OpZero, Offset: cut},
		"extent":    {Op: backing.OpExtent, Offset: cut},
		"copy to":   {Op: backing.OpCopy, Offset: cut},
		"copy from": {Op: backing.OpCopy, SourceOffset: cut},
	} {
		t.Run(name, func(t *testing.T) {
			eachFile(t, func(t *testing.T, d *storeio.Driver, s backing.Store, path string) {
				must(t, os.Truncate(path, cut))
				r := first
				r.Length, r.Data, r.Source = 2*page, storeio.Aligned(t, 2*page), s
				wantError(t, d.Do(s, &r), backing.ErrTruncated)
				if size := fileSize(t, path); size != cut {
					t.Fatalf("the file grew back to %d bytes", size)
				}
				must(t, d.Do(s, &backing.Request{Op: backing.OpWrite, Offset: cut - 2*page, Data: r.Data, Durable: true}))

				must(t, os.Truncate(path, mib))
				wantError(t, d.Do(s, &backing.Request{Op: backing.OpRead, Offset: cut, Data: r.Data}), backing.ErrTruncated)
				_, err := backing.Grow(s, 2*mib)
				wantError(t, err, backing.ErrTruncated)
			})
		})
	}
}

func TestDiscardFreesAndZeroKeeps(t *testing.T) {
	eachFile(t, func(t *testing.T, d *storeio.Driver, s backing.Store, path string) {
		must(t, d.Do(s, &backing.Request{Op: backing.OpDiscard, Length: mib, Durable: true}))
		if n := allocated(t, path); n >= mib/4 {
			t.Errorf("%d bytes are allocated after a discard", n)
		}
		must(t, d.Do(s, &backing.Request{Op: backing.OpZero, Length: mib, Durable: true}))
		if n := allocated(t, path); n < mib {
			t.Errorf("%d bytes are allocated after zeroing", n)
		}
	})
}

func TestCopyBetweenStores(t *testing.T) {
	d, dir, data := driver(t, 1, storeio.Served), diskDir(t), storeio.Pattern(9, 2*page)
	stores := []backing.Store{
		open(t, image(t, dir, mib), backing.Options{}), open(t, image(t, dir, mib), backing.Options{}),
		openRAM(t, mib), openRAM(t, mib),
		open(t, image(t, memoryDir(t), mib), backing.Options{}),
	}
	for i, from := range stores {
		for j, to := range stores {
			got := make([]byte, len(data))
			must(t, d.Do(to, &backing.Request{Op: backing.OpWrite, Offset: 8 * page, Data: got}))
			must(t, d.Do(from, &backing.Request{Op: backing.OpWrite, Offset: 512, Data: data}))
			err := d.Do(to, &backing.Request{Op: backing.OpCopy, Offset: 8 * page, Length: 2 * page, Source: from, SourceOffset: 512})
			want := data
			if errors.Is(err, errors.ErrUnsupported) && i/2 != j/2 {
				want, err = make([]byte, len(data)), nil
			}
			must(t, errors.Join(err, d.Do(to, &backing.Request{Op: backing.OpRead, Offset: 8 * page, Data: got})))
			if !bytes.Equal(got, want) {
				t.Errorf("wrong data after a copy from store %d to %d", i, j)
			}
		}
	}
	must(t, errors.Join(stores[2].Close(), stores[3].Close()))
}

func TestReadOfPartlyCachedFile(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		s, d := open(t, image(t, diskDir(t), mib), backing.Options{}), driver(t, 1, way)
		must(t, d.Do(s, &backing.Request{Op: backing.OpFlush}))
		must(t, unix.Fadvise(backing.Descriptor(s), 0, 0, unix.FADV_DONTNEED))
		want, got := storeio.Pattern(0, mib), make([]byte, mib)
		must(t, d.Do(s, &backing.Request{Op: backing.OpWrite, Data: want[:2*page]}))
		must(t, d.Do(s, &backing.Request{Op: backing.OpRead, Data: got}))
		if !bytes.Equal(got, want) {
			t.Error("wrong data")
		}
	})
}

func TestHungStoreOnThreads(t *testing.T) {
	dir, d := diskDir(t), driver(t, 1, storeio.Threads)
	hung, healthy := open(t, image(t, dir, mib), backing.Options{}), open(t, image(t, dir, mib), backing.Options{})
	var busy atomic.Int32
	proceed := make(chan struct{})
	backing.BeforeWork(hung, func(bool) {
		busy.Add(1)
		<-proceed
	})
	for range 2 * backing.TransferThreads {
		d.Start(hung, 0, &backing.Request{Op: backing.OpWrite, Data: make([]byte, page)})
	}
	eventually(t, func() bool { return busy.Load() >= backing.TransferThreads })
	must(t, d.Do(healthy, &backing.Request{Op: backing.OpWrite, Durable: true, Data: make([]byte, page)}))
	if n := busy.Load(); n != backing.TransferThreads {
		t.Errorf("the hung store has %d I/O threads", n)
	}
	close(proceed)
	d.Wait()
}

// startAllThreads leaves a file store no I/O thread to start later, which would allocate.
func startAllThreads(t *testing.T, d *storeio.Driver, s backing.Store, data []byte) {
	proceed := make(chan struct{})
	backing.BeforeWork(s, func(bool) { <-proceed })
	requests := make([]backing.Request, backing.TransferThreads)
	for i := range requests {
		requests[i] = backing.Request{Op: backing.OpWrite, Data: data}
		d.Start(s, 0, &requests[i])
	}
	close(proceed)
	d.Wait()
	must(t, requests[0].Err)
}

// warmUpCalls is lower in a guest, where each flush takes long.
var warmUpCalls = 50

func TestNoAllocations(t *testing.T) {
	for name, subject := range subjects {
		t.Run(name, func(t *testing.T) {
			engines(t, func(t *testing.T, way storeio.Way) {
				s, d, data := subject.Open(t, mib), driver(t, 2, way), storeio.Aligned(t, page)
				if way == storeio.Threads && (name == "buffered" || name == "direct") {
					startAllThreads(t, d, s, data)
				}
				requests := []backing.Request{
					{Op: backing.OpWrite, Data: data},
					{Op: backing.OpWrite, Data: data, Durable: true},
					{Op: backing.OpWrite, Data: data, Durable: true},
					{Op: backing.OpRead, Data: data, Offset: page},
					{Op: backing.OpFlush},
				}
				if n := allocs.Steady(warmUpCalls, func() {
					for i := range requests {
						d.Start(s, i%2, &requests[i])
					}
					d.Wait()
				}); n != 0 {
					t.Errorf("%v allocations for %d requests", n, len(requests))
				}
				for i := range requests {
					must(t, requests[i].Err)
				}
				must(t, s.Close())
			})
		})
	}
}
