package srp

import "sync"

// queueSet is a completion queue and, where the device has them, a shared receive
// queue. Adapters cannot resize either, so a poller gets another set when one is
// fully promised. A set is closed with its last channel.
type queueSet struct {
	// These do not change once the poller has the set.
	adapterCQ CQ
	cq        CQ         // what the poller polls: guard if there is one, else adapterCQ
	guard     *guardedCQ // only where there is no SRQ
	srq       SRQ        // may be nil

	// These belong to the control loop.
	capacity promise
	promised promise
	slabs    []memory
	buffers  int // in slabs
	missing  int // buffers that dying queue pairs may have taken for good; see receiver
	users    int // connections
	broken   bool

	// These belong to the poller.
	receiver *receiver // of srq
	armed    bool
}

// missingNow is the poller's count of the buffers that the SRQ has lost.
func (s *queueSet) missingNow() int {
	if s.receiver == nil {
		return 0
	}
	return s.receiver.missing()
}

// promise is what channels may count on from a queue set.
type promise struct {
	buffers     int // posted to the SRQ, or held by a command
	completions int // room in the CQ, beyond that kept for the SRQ's buffers
}

// guardedCQ keeps a poller out of a completion queue while one of its queue pairs is being
// destroyed, which the drivers of iWARP adapters do not all guard against. The poller never
// waits: it finds the queue empty, and goes on with its other work.
type guardedCQ struct {
	CQ
	mu      sync.Mutex
	skipped bool // the last Poll did not look; this belongs to the poller
}

func (g *guardedCQ) Poll(into []Completion) int {
	g.skipped = !g.mu.TryLock()
	if g.skipped {
		return 0
	}
	n := g.CQ.Poll(into)
	g.mu.Unlock()
	return n
}

// withoutPolling calls f under the guard, if there is one. The poller must then be woken.
func (s *queueSet) withoutPolling(f func()) {
	if s.guard != nil {
		s.guard.mu.Lock()
		defer s.guard.mu.Unlock()
	}
	f()
}
