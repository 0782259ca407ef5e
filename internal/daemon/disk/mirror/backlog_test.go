package mirror

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/srptd/srptd/backing"
)

// A Wake may poll its queue, whose next change then needs the backlog's lock.
func TestAnswersAreGivenWithoutTheLock(t *testing.T) {
	written := change{span{0, 512}, backing.OpWrite}
	for name, give := range map[string]func(*backlog){
		"copied":  func(b *backlog) { b.finish(written) },
		"overdue": func(*backlog) { time.Sleep(2 * longestGap) },
		"closed":  (*backlog).close,
	} {
		synctest.Test(t, func(t *testing.T) {
			b := &backlog{horizon: piece, tight: true}
			b.init(t.Context())
			free := make(chan bool, 1)
			queue := backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() {
				got := b.mu.TryLock()
				if got {
					b.mu.Unlock()
				}
				free <- got
			}})
			if putOff, err := b.add(written, answer{queue: queue, request: &backing.Request{}}); !putOff || err != nil {
				t.Fatalf("%s: the answer is not put off: %v", name, err)
			}
			give(b)
			if !<-free {
				t.Errorf("%s: the queue is woken under the lock", name)
			}
		})
	}
}

func TestHostsAreSlowedByAStallAndNotByAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &backlog{horizon: piece, tight: true}
		b.init(t.Context())
		answered := make(chan struct{}, 1)
		queue := backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() { answered <- struct{}{} }})
		write := func() time.Duration {
			began := time.Now()
			if putOff, _ := b.add(change{span{0, 512}, backing.OpWrite}, answer{queue: queue, request: &backing.Request{Done: func() {}}}); putOff {
				<-answered
				queue.Poll()
			}
			return time.Since(began)
		}
		for range 10 {
			if took := write(); took < longestGap || took > 2*longestGap {
				t.Fatalf("during a stall a write takes %s", took)
			}
		}
		time.Sleep(longestDelay)
		if took := write(); took != 0 {
			t.Errorf("after a stop a write takes %s", took)
		}
	})
}
