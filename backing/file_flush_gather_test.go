package backing

import (
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// A flush on behalf of no command is on a queue whose Wake polls it. The timer that ends a gathering calls that Wake.
func TestGatheringEndsOnAQueueThatPollsWhenWoken(t *testing.T) {
	store, err := Open(filepath.Join(t.TempDir(), "disk"), Options{CreateSize: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	f := store.(*file)
	f.inMemory = false
	f.flusher.led, f.flusher.expected, f.flusher.gap, f.flusher.until = true, 2, time.Millisecond, now()+time.Hour

	var owner sync.Mutex
	var queue *Queue
	poll := func() {
		owner.Lock()
		defer owner.Unlock()
		queue.Poll()
	}
	queue = NewQueue(QueueOptions{NoRing: true, Wake: poll})
	done := make(chan struct{})
	r := &Request{Op: OpFlush, Done: func() { close(done) }}
	owner.Lock()
	if store.Submit(queue, r) {
		t.Fatal("the flush did not wait for the round")
	}
	owner.Unlock()
	select {
	case <-done:
	case <-time.After(10 * time.Second):
		t.Fatal("the flush never ends")
	}
	queue.Close()
	if err := store.Close(); err != nil || r.Err != nil {
		t.Error(err, r.Err)
	}
}
