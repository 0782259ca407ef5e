package disk

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/daemon/state"
)

const (
	// recentFailure is how long a failed request keeps a disk degraded if nothing shows that its cause has gone.
	recentFailure = 5 * time.Minute
	// failurePause is the least time between two log lines about failed requests.
	failurePause = 10 * time.Second
)

// failure is a request that the store failed.
type failure struct {
	err       error
	advice    string
	at        time.Time
	recovered atomic.Bool
}

// failureLog keeps a disk's last failure. Pollers call it, so nothing here blocks.
type failureLog struct {
	last atomic.Pointer[failure]
	// following is set while a goroutine follows up on failures.
	following atomic.Bool
	logged    time.Time // belongs to that goroutine
}

func (l *failureLog) reset() { l.last.Store(nil) }

func (l *failureLog) noteRecovery() {
	if last := l.last.Load(); last != nil {
		last.recovered.Store(true)
	}
}

// problem returns "" once the last failure is over.
func (l *failureLog) problem() string {
	last := l.last.Load()
	if last == nil || last.recovered.Load() || time.Since(last.at) >= recentFailure {
		return ""
	}
	return fmt.Sprintf("a request failed: %v; %s", last.err, last.advice)
}

// noteFailure may run on a poller. It has the store looked at now, in case it has vanished.
func (d *Disk) noteFailure(err error) {
	advice := d.view.Load().provider.Advise(d.name, err)
	if advice == "" {
		return
	}
	l := &d.failures
	l.last.Store(&failure{err: err, advice: advice, at: time.Now()})
	if l.following.Swap(true) {
		return
	}
	go func() {
		defer l.following.Store(false)
		if time.Since(l.logged) >= failurePause {
			l.logged = time.Now()
			d.log.WithField("reason", err.Error()).Error("the store failed a request")
		}
		_ = d.do(d.checkup) // What it finds is logged and shown by status.
		time.Sleep(firstRetry)
	}()
}

// flushMark remembers a failed flush until the operator has dealt with it, across restarts.
type flushMark struct {
	dir *state.Dir
	key state.Key
	log logrus.FieldLogger

	failed  atomic.Bool
	unsaved atomic.Bool // failed is not on record yet
	mu      sync.Mutex  // keeps a late save from undoing clear
}

// set is a store's OnFlushFailure. It keeps trying in the background if the record cannot be saved.
func (m *flushMark) set(cause error) {
	m.mu.Lock()
	m.failed.Store(true)
	m.unsaved.Store(true)
	m.mu.Unlock()
	m.log.WithField("reason", cause.Error()).Error("a flush failed; flushes fail until the disk is reopened")
	err := m.save()
	if err == nil {
		return
	}
	m.log.WithField("reason", err.Error()).Error("state not saved")
	go func() {
		for err != nil && !errors.Is(err, state.ErrClosed) {
			time.Sleep(firstRetry)
			err = m.save()
		}
	}()
}

func (m *flushMark) save() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.unsaved.Load() {
		return nil
	}
	if err := m.dir.SetFlushFailed(m.key, true); err != nil {
		return fmt.Errorf("cannot record the failed flush, so a restart would forget it: %w", err)
	}
	m.unsaved.Store(false)
	return nil
}

// clear is for a disk whose store is closed.
func (m *flushMark) clear() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.dir.SetFlushFailed(m.key, false)
	if err == nil {
		m.failed.Store(false)
		m.unsaved.Store(false)
	}
	return err
}
