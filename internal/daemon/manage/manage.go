// Package manage implements api.Service: it makes and changes disks, snapshots, hosts and maps.
//
// An operation on a disk takes the disk (take), records its intent in the catalog (change), has the
// pool act, and records the result. settle finishes or undoes one that was cut short. No pool and no
// store is waited for inside change, so one that hangs holds up only the disks in it.
package manage

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// Target is the running daemon.
type Target interface {
	// Catalog returns the one in force, or says why there is none. A reload replaces it, so do not keep it.
	Catalog() (*catalog.Catalog, error)
	// Disk returns a disk that is served, of either source, or nil.
	Disk(name string) *disk.Disk
	// Initiators returns those that have ever logged in, as far as they are remembered.
	Initiators(ctx context.Context) ([]Initiator, error)
	// History says what is remembered of the initiators that a host's entry admits now.
	History(host string) History
	// Logins returns the add_target lines.
	Logins() []string
	// Space measures the pools anew, and waits briefly for them.
	Space(ctx context.Context) []admin.Space

	// BeginChange waits for the sole right to change the catalog and the configuration, which the
	// methods below need. EndChange gives it back.
	BeginChange(ctx context.Context) error
	EndChange()
	// SyncDisk makes the running configuration agree with the catalog about a disk. It returns a disk
	// that is no longer served, for the caller to retire. One that is new opens at its first Reconcile.
	SyncDisk(name string) (gone *disk.Disk, err error)
	// SyncHost does so for a host. The channel is closed once no command that it forbids is in a store.
	SyncHost(name string) (drained <-chan struct{})
	// AddLUN is SyncHost for a host that has only gained a LUN. Its cost hardly grows with the number of disks.
	AddLUN(host string, m config.Mapping)
	// ForgetLUN takes the operator's word that a host has deleted the device that it had at a LUN.
	// Pardon, after the SyncHost that follows, saves that and tells a standby.
	ForgetLUN(host string, lun config.LUN)
	Pardon() (warnings []string)
}

// Initiator is one port of a machine that has logged in.
type Initiator struct {
	// Source says where it is, for a message.
	Source string
	// Host is the entry that admits it now, or "".
	Host     string
	LoggedIn bool
	// Matches reports whether an entry would admit it, and Prefers whether that one would win over its Host.
	Matches, Prefers func(config.Allow) bool
}

// History is the past of a host.
type History struct {
	// Known is set if one of its initiators has ever logged in, and Windows if one did so as Windows does.
	Known, Windows bool
	// Had reports whether one was ever shown a disk at a LUN.
	Had func(config.LUN) bool
}

// Options configures a Manager.
type Options struct {
	Target Target
	Log    logrus.FieldLogger
	// OpenPool returns the pool at a place. It must not block.
	OpenPool func(pool.Spec) (pool.Pool, error)
	// OpenStore opens a volume that is not served, for an import. It may block.
	OpenStore func(config.Disk) (backing.Store, error)
	// Step, if set, is called before each step that a kill could come between.
	Step func(description string)
}

// Manager is an api.Service. It takes changes between Start and Stop.
type Manager struct {
	target    Target
	log       logrus.FieldLogger
	openPool  func(pool.Spec) (pool.Pool, error)
	openStore func(config.Disk) (backing.Store, error)
	step      func(string)

	mu    sync.Mutex
	term  *term // nil while it is stopped
	pools map[string]*openPool
	busy  map[string]*holder
	// readings are the exports and clones in progress.
	readings map[*reading]bool
	// shares are the pools that other gateways may use too, by place.
	shares map[string]*share
	// unsettled has, by disk, why its unfinished operation could not be ended at the last try.
	unsettled map[string]error
	// draining has SyncHost's channel for each unmap whose commands may still be in a store.
	draining map[ends]<-chan struct{}

	journeys journeys
}

var _ api.Service = (*Manager)(nil)

// term is the time from a Start to its Stop.
type term struct {
	ctx  context.Context
	end  context.CancelCauseFunc
	work sync.WaitGroup
}

// storeWait is how long an operation waits for a disk's store, or for another operation on the disk.
const storeWait = 10 * time.Second

// New returns a manager that is stopped.
func New(opts Options) *Manager {
	m := &Manager{
		target: opts.Target, log: opts.Log, openPool: opts.OpenPool, step: opts.Step,
		pools: map[string]*openPool{}, busy: map[string]*holder{}, unsettled: map[string]error{},
		openStore: opts.OpenStore, readings: map[*reading]bool{}, shares: map[string]*share{},
		draining: map[ends]<-chan struct{}{},
	}
	if m.step == nil {
		m.step = func(string) {}
	}
	return m
}

// Start takes changes, and ends the unfinished operations in the background.
func (m *Manager) Start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term != nil {
		return
	}
	t := new(term)
	t.ctx, t.end = context.WithCancelCause(context.Background())
	m.term = t
	t.work.Go(func() { m.tend(t) })
	t.work.Go(func() { m.watchShares(t) })
	t.work.Go(func() { m.reviewPools(t) })
}

var errStopped = api.Unavailable.Errorf("srptd is starting, stopping or changing its role; repeat the command once it serves again")

// Stop gives up the operations in progress, whose intents are on record. The channel is closed once
// they have ended, and with them the work that they have left running in pools.
func (m *Manager) Stop() (ended <-chan struct{}) {
	m.mu.Lock()
	t := m.term
	m.term = nil
	clear(m.unsettled)
	m.mu.Unlock()
	done := make(chan struct{})
	if t != nil {
		t.end(errStopped)
	}
	go func() {
		defer close(done)
		if t != nil {
			t.work.Wait()
		}
		m.mu.Lock()
		pools := maps.Clone(m.pools)
		m.mu.Unlock()
		for _, p := range pools {
			pool.AwaitIdle(p.Pool)
		}
	}()
	return done
}

// change runs edit with the sole right to change the catalog. edit must wait for nothing but the state directory.
func (m *Manager) change(ctx context.Context, edit func(*catalog.Catalog) error) error {
	if err := m.target.BeginChange(ctx); err != nil {
		return err
	}
	defer m.target.EndChange()
	c, err := m.target.Catalog()
	if err != nil {
		return err
	}
	return edit(c)
}

// record saves a disk's record after check, if that is set, and serves the disk as the record says.
// A disk that is no longer served is closed when it returns.
func (m *Manager) record(ctx context.Context, d catalog.Disk, check func(*catalog.Catalog) error) error {
	if err := m.publish(ctx, d, check); err != nil {
		return err
	}
	var gone *disk.Disk
	err := m.change(ctx, func(c *catalog.Catalog) (err error) {
		if check != nil {
			if err := check(c); err != nil {
				return err
			}
		}
		m.step("record disk " + d.Name + " " + string(d.Intent.Kind))
		if err := c.PutDisk(d); err != nil {
			return err
		}
		gone, err = m.target.SyncDisk(d.Name)
		return err
	})
	return errors.Join(err, m.retire(ctx, gone))
}

// retire closes a disk that SyncDisk has returned. If its store hangs, that goes on in the background.
func (m *Manager) retire(ctx context.Context, k *disk.Disk) error {
	if k == nil {
		return nil
	}
	return m.awaitStore(ctx, k.Name(), k.Retire)
}

// inTerm starts a call that may hang. Stop waits for it, even if the caller does not.
func inTerm(ctx context.Context, call func() error) <-chan error {
	result := make(chan error, 1)
	run := func() { result <- call() }
	if t, ok := ctx.Value(termKey{}).(*term); ok {
		t.work.Go(run)
	} else {
		go run()
	}
	return result
}

// awaitStore runs a call that may hang on a disk's store, for at most storeWait.
func (m *Manager) awaitStore(ctx context.Context, name string, call func() error) error {
	select {
	case err := <-inTerm(ctx, call):
		return err
	case <-time.After(storeWait):
		return api.Unavailable.Errorf("the store of disk %s is not answering; check the storage, and repeat the command", name)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// changed logs a change with who made it, and returns it as an outcome.
func (m *Manager) changed(by api.Caller, message string, warnings ...string) api.Outcome {
	m.log.WithFields(logrus.Fields{"by": by.Name, "change": message}).Info("changed by command")
	return api.Outcome{Changed: true, Message: message, Warnings: warnings}
}

// unchanged is the outcome of a change that had been made already.
func unchanged(because string) api.Outcome {
	return api.Outcome{Message: because + "; nothing was changed"}
}
