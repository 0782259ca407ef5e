package manage

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// boardIDKey is no disk's name.
const boardIDKey = "#id"

// share is a pool that other gateways may use too.
type share struct {
	place string
	pool  pool.Pool
	board pool.Board

	reading chan struct{} // has a token while view is being replaced
	view    atomic.Pointer[boardView]
	failure atomic.Pointer[error] // of the last poll, or nil
	slow    atomic.Bool           // a listing has given up on it since the last poll

	mu    sync.Mutex
	self  gateway                  // zero until it is first needed
	turns map[string]chan struct{} // by disk; each is closed when it is given back
	// held has the disks whose locks belong to a running operation, and says whether all others have closed them.
	held map[string]bool
	// agreed has the entries that the records were last aligned with, and troubles why others could not be.
	agreed   map[string]*entry
	troubles map[string]error
}

// boardView is a board as it was last read.
type boardView struct {
	stamp   string
	entries map[string]*entry
	damage  []error
}

// shareAt returns nil for a place that is not shared, or that this build cannot use.
func (m *Manager) shareAt(place string) *share {
	if !strings.HasPrefix(place, string(pool.Ceph)+":") {
		return nil
	}
	p, err := m.poolAt(place)
	if err != nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.shares[place]; s != nil {
		return s
	}
	s := &share{
		place: place, pool: p, board: pool.BoardOf(p.Pool), reading: make(chan struct{}, 1),
		turns: map[string]chan struct{}{}, held: map[string]bool{}, agreed: map[string]*entry{}, troubles: map[string]error{},
	}
	if s.board == nil {
		return nil
	}
	s.view.Store(&boardView{})
	m.shares[place] = s
	return s
}

// sharesOf returns the shared pools that a caller may use.
func (m *Manager) sharesOf(by api.Caller, c *catalog.Catalog) (shares []*share) {
	for _, table := range c.Files().Pools {
		if s := m.shareAt(table.Path); s != nil && mayUsePool(by, table.Name) {
			shares = append(shares, s)
		}
	}
	return shares
}

// table returns the pool's table, which is zero once a reload has removed it.
func (s *share) table(c *catalog.Catalog) config.Pool {
	for _, table := range c.Files().Pools {
		if table.Path == s.place {
			return table
		}
	}
	return config.Pool{}
}

// recordOf returns an entry's disk as this gateway would record it.
func (s *share) recordOf(c *catalog.Catalog, e *entry) catalog.Disk {
	d := e.Disk
	d.Volume.Pool, d.Volume.Place = s.table(c).Name, s.place
	d.Sharing = catalog.Sharing{Board: e.Board, Epoch: e.Epoch, Unclaimed: true}
	return d
}

// identify returns this gateway.
func (m *Manager) identify(ctx context.Context, s *share) (gateway, error) {
	s.mu.Lock()
	self := s.self
	s.mu.Unlock()
	if self.ID != "" {
		return self, nil
	}
	self.Host, _ = os.Hostname() // The name is only shown to people.
	err := m.change(ctx, func(c *catalog.Catalog) error {
		id, err := c.GatewayID()
		self.Number = c.Files().Target.Ceph.Gateway
		self.ID = fmt.Sprintf("%d-%s", self.Number, id)
		return err
	})
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.self = self
	}
	return self, err
}

// takeTurn waits for the sole right, within this process, to change a disk's entry or its record's Sharing.
func (s *share) takeTurn(ctx context.Context, name string) (giveBack func(), err error) {
	for {
		giveBack, other := s.tryTurn(name)
		if other == nil {
			return giveBack, nil
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (s *share) tryTurn(name string) (giveBack func(), other <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.turns[name]; other != nil {
		return nil, other
	}
	mine := make(chan struct{})
	s.turns[name] = mine
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.turns, name)
		close(mine)
	}, nil
}

// holds reports whether a running operation has the disk's lock, and whether no other gateway has the disk open.
func (s *share) holds(name string) (held, alone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	alone, held = s.held[name]
	return held, alone
}

func (s *share) hold(name string, alone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[name] = s.held[name] || alone
}

// letGo reports whether an operation had the lock. The watch then sees to the entry, if nobody else does.
func (s *share) letGo(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, held := s.held[name]
	if held {
		delete(s.held, name)
		delete(s.agreed, name)
	}
	return held
}

// update replaces an entry with what edit makes of it, again if another gateway gets in first, and returns the
// result. nil is no entry. An unchanged one is written only with force, which makes late writes of ours fail.
func (s *share) update(ctx context.Context, name string, force bool, edit func(*entry) (*entry, error)) (*entry, error) {
	const attempts = 100
	for range attempts {
		old, err := s.board.Get(ctx, name)
		if err != nil {
			return nil, coded(err)
		}
		e, err := decodeEntry(name, old)
		if err == nil {
			e, err = edit(e)
		}
		if err != nil {
			return nil, err
		}
		if data, err := e.encode(); err != nil || bytes.Equal(data, old) && (e == nil || !force) {
			return e, err
		}
		if e != nil {
			e.Version++
		}
		value, err := e.encode()
		if err != nil {
			return nil, err
		}
		if swapped, err := s.board.Swap(ctx, name, old, value); swapped || err != nil {
			return e, coded(err)
		}
	}
	return nil, api.Unavailable.Errorf("other gateways keep changing disk %s; repeat the command", name)
}

// boardID gives the board one if it has none.
func (s *share) boardID(ctx context.Context) (string, error) {
	for {
		id, err := s.board.Get(ctx, boardIDKey)
		if err != nil || len(id) > 0 {
			return string(id), coded(err)
		}
		if _, err := s.board.Swap(ctx, boardIDKey, nil, []byte(rand.Text())); err != nil {
			return "", coded(err)
		}
	}
}

// read brings the view up to date. An entry that has not changed keeps its address.
func (s *share) read(ctx context.Context) error {
	select {
	case s.reading <- struct{}{}:
		defer func() { <-s.reading }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	old := s.view.Load()
	stamp, err := s.board.Stamp(ctx)
	if err != nil || stamp == old.stamp {
		return err
	}
	values, err := s.board.All(ctx)
	if err != nil {
		return err
	}
	delete(values, boardIDKey)
	view := &boardView{stamp: stamp, entries: map[string]*entry{}}
	for name, data := range values {
		if e := old.entries[name]; e != nil && bytes.Equal(e.stored, data) {
			view.entries[name] = e
		} else if e, err := decodeEntry(name, data); err != nil {
			view.damage = append(view.damage, err)
		} else if e != nil {
			view.entries[name] = e
		}
	}
	s.view.Store(view)
	return nil
}
