package backing_test

import (
	"fmt"
	"log"
	"sync"

	"github.com/srptd/srptd/backing"
)

// sliceStore keeps its blocks in a slice. It does only what every store must:
// read, write and flush.
type sliceStore struct {
	mu   sync.Mutex
	data []byte
}

func (s *sliceStore) Info() backing.Info {
	return backing.Info{Size: int64(len(s.data)), LogicalBlock: 512, PhysicalBlock: 512}
}

func (s *sliceStore) Refresh() (backing.Info, error) { return s.Info(), nil }

func (s *sliceStore) Close() error { return nil }

// Submit must not block, so the work is done on a goroutine, as it would be for a
// store across a network. A store that needs no time may do it at once and return true.
func (s *sliceStore) Submit(q *backing.Queue, r *backing.Request) bool {
	r.Err = backing.Check(s, r)
	if r.Err != nil {
		return true
	}
	go func() {
		s.mu.Lock()
		switch r.Op {
		case backing.OpRead:
			copy(r.Data, s.data[r.Offset:])
		case backing.OpWrite:
			copy(s.data[r.Offset:], r.Data)
		}
		s.mu.Unlock()
		q.Complete(r)
	}()
	return false
}

// do performs one request and waits for it. In srptd a poller does this, for many requests at once.
func do(s backing.Store, r backing.Request) error {
	woken := make(chan struct{}, 1)
	q := backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}})
	defer q.Close()
	r.Done = func() {}
	if !s.Submit(q, &r) {
		for q.Poll() == 0 {
			<-woken
		}
	}
	return r.Err
}

// A store of your own needs four methods. To test it, pass it to storetest.Run.
func ExampleStore() {
	store := &sliceStore{data: make([]byte, 1<<20)}

	block := make([]byte, 512)
	copy(block, "hello")
	if err := do(store, backing.Request{Op: backing.OpWrite, Offset: 4096, Data: block}); err != nil {
		log.Fatal(err)
	}
	got := make([]byte, 512)
	if err := do(store, backing.Request{Op: backing.OpRead, Offset: 4096, Data: got}); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", got[:5])
	fmt.Println(do(store, backing.Request{Op: backing.OpDiscard, Length: 512}))
	// Output:
	// hello
	// unsupported operation
}
