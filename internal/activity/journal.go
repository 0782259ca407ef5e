package activity

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Kind sorts events. Each kind has its own share of the log, so that a flood of one hides no other.
type Kind string

// The kinds of event.
const (
	Fence       Kind = "fence"
	Reservation Kind = "reservation"
	Reset       Kind = "reset"
	Abort       Kind = "abort"
	Mode        Kind = "mode"
)

// Event is something done to a disk that all its hosts may feel.
type Event struct {
	Kind    Kind
	Message string
	// Unusual is set for what a healthy cluster does not do.
	Unusual bool
	Time    time.Time
	Disk    string
	// By is nil if no host did it.
	By     *Source
	Fields map[string]string
	// Victim is the command that an abort names, as far as it has come, if it was found.
	Victim *Command
}

// Share names the events that are limited together. Only fences have a share for each disk,
// since a cluster fences a host from all its disks at once.
type Share struct {
	Kind       Kind
	Host, Disk string
}

const (
	// eventBurst events of one share are logged at once, and then one a second, like the logins of one address.
	eventBurst = 200
	// maxWaiting events of one kind can wait for a log that is slow.
	maxWaiting = 16384
	// countPause is the longest time until events that were left out are counted in the log.
	countPause = 5 * time.Second
)

// Journal takes events from any goroutine to the one that logs them.
type Journal struct {
	log     func(Event)
	leftOut func(Share, int)
	wake    chan struct{}
	stop    func()
	stopped chan struct{}

	mu      sync.Mutex
	waiting []Event
	counts  map[Kind]int // of waiting
	limits  map[Share]*rate.Limiter
	dropped map[Share]int
}

// StartJournal has the feed's events given to log, and the numbers of those beyond the limits
// to leftOut, until Close. Both are called on the journal's own goroutine.
func (f *Feed) StartJournal(log func(Event), leftOut func(Share, int)) *Journal {
	stopping := make(chan struct{})
	j := &Journal{
		log: log, leftOut: leftOut, wake: make(chan struct{}, 1), stop: sync.OnceFunc(func() { close(stopping) }), stopped: make(chan struct{}),
		counts: map[Kind]int{}, limits: map[Share]*rate.Limiter{}, dropped: map[Share]int{},
	}
	f.journal.Store(j)
	go j.run(stopping)
	return j
}

// Close returns a channel that is closed once all events so far have been logged or counted.
func (j *Journal) Close() <-chan struct{} {
	j.stop()
	return j.stopped
}

// Tell has an event logged, if there is a journal. It never waits for the log.
func (f *Feed) Tell(e Event) {
	j := f.journal.Load()
	if j == nil {
		return
	}
	e.Time = time.Now()
	j.add(e)
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

func (j *Journal) add(e Event) {
	share := Share{Kind: e.Kind}
	if e.By != nil {
		share.Host = e.By.Host
	}
	if e.Kind == Fence {
		share.Disk = e.Disk
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.limits[share] == nil {
		j.limits[share] = rate.NewLimiter(1, eventBurst)
	}
	if j.counts[e.Kind] == maxWaiting || !j.limits[share].AllowN(e.Time, 1) {
		j.dropped[share]++
		return
	}
	j.counts[e.Kind]++
	j.waiting = append(j.waiting, e)
}

func (j *Journal) run(stopping <-chan struct{}) {
	defer close(j.stopped)
	var due <-chan time.Time // nil while nothing has happened, so that an idle daemon sleeps
	for {
		select {
		case <-j.wake:
			j.logWaiting()
			if due == nil {
				due = time.After(countPause)
			}
		case <-due:
			due = nil
			j.countDropped()
		case <-stopping:
			j.logWaiting()
			j.countDropped()
			return
		}
	}
}

func (j *Journal) logWaiting() {
	j.mu.Lock()
	events := j.waiting
	j.waiting = nil
	clear(j.counts)
	j.mu.Unlock()
	for _, e := range events {
		j.log(e)
	}
}

// countDropped also forgets the limits that are as good as new, since hosts and disks come and go.
func (j *Journal) countDropped() {
	now := time.Now()
	j.mu.Lock()
	dropped := j.dropped
	j.dropped = map[Share]int{}
	maps.DeleteFunc(j.limits, func(_ Share, limit *rate.Limiter) bool { return limit.TokensAt(now) >= eventBurst })
	j.mu.Unlock()
	for share, n := range dropped {
		j.leftOut(share, n)
	}
}
