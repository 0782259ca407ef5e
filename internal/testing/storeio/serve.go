package storeio

import "github.com/srptd/srptd/backing"

// Way is one way in which a queue gets its system calls made.
type Way string

// The ways. A poller uses Served.
const (
	Served  Way = "served"
	Workers Way = "workers"
	Threads Way = "threads"
)

// Ways lists them all.
func Ways() []Way { return []Way{Served, Workers, Threads} }

// Driver returns a driver of that many queues.
func (w Way) Driver(queues int) *Driver {
	d := NewDriver(queues, w == Threads)
	for i := 0; w == Served && i < queues; i++ {
		d.loops = append(d.loops, startLoop(d.Queues[i]))
	}
	return d
}

// loop polls a queue under Serve, each time that the driver asks. The driver waits
// for the answer, so the queue has one owner at a time.
type loop struct {
	queue   *backing.Queue
	asks    chan struct{}
	answers chan int
	asked   bool // outlasts a goroutine that is stuck in Poll
}

func startLoop(q *backing.Queue) *loop {
	l := &loop{queue: q, asks: make(chan struct{}), answers: make(chan int)}
	go func() {
		q.Serve(l.run)
		close(l.answers)
	}()
	l.poll() // Serve must come before any Submit.
	return l
}

func (l *loop) run() {
	for {
		if !l.asked {
			_, l.asked = <-l.asks
		}
		if !l.asked {
			return
		}
		n := l.queue.Poll()
		l.asked = false
		l.answers <- n
	}
}

func (l *loop) poll() int {
	l.asks <- struct{}{}
	return <-l.answers
}

func (l *loop) end() {
	close(l.asks)
	<-l.answers
}
