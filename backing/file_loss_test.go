package backing

import (
	"errors"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing/internal/blockdev"
)

// volatileDevice drops its cache whenever a flush fails. Each flush takes its result from results.
type volatileDevice struct {
	results chan error

	mu              sync.Mutex
	cached, durable int
}

func (*volatileDevice) Size() (int64, error)     { return 1 << 20, nil }
func (*volatileDevice) Discard(_, _ int64) error { return nil }

func (v *volatileDevice) Zero(_, _ int64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.cached++
	return nil
}

func (v *volatileDevice) Flush() error {
	err := <-v.results
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil {
		v.durable += v.cached
	}
	v.cached = 0
	return err
}

func TestDurableChangeThatAFailedFlushOvertakesIsMadeAgain(t *testing.T) {
	store, err := Open(filepath.Join(t.TempDir(), "d"), Options{CreateSize: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	f, device, q := store.(*file), &volatileDevice{results: make(chan error, 1)}, NewQueue(QueueOptions{NoRing: true})
	defer q.Close()
	f.regular, f.device, f.engine, f.direct, f.inMemory = nil, &blockdev.Device{}, device, true, false
	device.results <- nil
	if err := f.flushNow(); err != nil {
		t.Fatal(err)
	}
	pollUntil := func(done func() bool) {
		for q.Poll(); !done(); q.Poll() {
			time.Sleep(time.Millisecond)
		}
	}

	ended := 0
	flush := &Request{Op: OpFlush, Done: func() { ended++ }}
	zero := &Request{Op: OpZero, Length: 4096, Durable: true, Done: flush.Done}
	f.Submit(q, flush)
	q.Poll()
	f.Submit(q, zero)
	pollUntil(func() bool { return !f.flusher.waiting.Empty() })
	device.results <- syscall.EIO
	close(device.results)
	pollUntil(func() bool { return ended == 2 })
	if err := f.Close(); err != nil || !errors.Is(flush.Err, syscall.EIO) || zero.Err != nil || device.durable != 1 {
		t.Errorf("flush: %v; zero: %v; Close: %v; %d changes are durable", flush.Err, zero.Err, err, device.durable)
	}
}
