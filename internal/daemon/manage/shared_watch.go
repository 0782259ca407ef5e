package manage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

const (
	// pollPause is the time between two readings of a board, and between two beats.
	pollPause = time.Second
	// listWait is how long a listing waits for a board, before it makes do with the last reading.
	listWait = time.Second
	// alignAtOnce bounds the disks of one pool that are aligned side by side.
	alignAtOnce = 8
	// stateShared is that of a disk that only other gateways have in their catalogs.
	stateShared = "shared"
)

// watchShares keeps a watch on each shared pool of the configuration.
func (m *Manager) watchShares(t *term) {
	watches := map[*share]context.CancelFunc{}
	for {
		if c, err := m.target.Catalog(); err == nil {
			shares := m.sharesOf(api.Caller{}, c)
			for _, s := range shares {
				if watches[s] == nil {
					ctx, cancel := context.WithCancel(context.WithValue(t.ctx, termKey{}, t))
					watches[s] = cancel
					t.work.Go(func() { m.watch(ctx, s) })
				}
			}
			for s, cancel := range watches {
				if !slices.Contains(shares, s) {
					cancel()
					delete(watches, s)
				}
			}
		}
		if pause(t.ctx, pollPause) != nil {
			return
		}
	}
}

// watch beats and reads the board. Aligning can take long, and holds up neither.
func (m *Manager) watch(ctx context.Context, s *share) {
	var work sync.WaitGroup
	defer s.board.Disconnect()
	defer work.Wait()
	news := make(chan gateway, 1)
	defer close(news)
	work.Go(func() {
		slots := make(chan struct{}, alignAtOnce)
		for self := range news {
			m.alignAll(ctx, s, self, slots, &work)
		}
	})
	for {
		self, err := m.identify(ctx, s)
		if err == nil {
			err = s.board.Beat(ctx, self.ID)
		}
		if err == nil {
			err = s.read(ctx)
		}
		switch {
		case ctx.Err() != nil:
		case err != nil:
			s.failure.Store(&err)
			s.board.Disconnect()
		default:
			s.failure.Store(nil)
			s.slow.Store(false)
			select {
			case news <- self:
			default:
			}
		}
		if pause(ctx, pollPause) != nil {
			return
		}
	}
}

// alignAll starts to align each disk that seems to need it.
func (m *Manager) alignAll(ctx context.Context, s *share, self gateway, slots chan struct{}, work *sync.WaitGroup) {
	c, err := m.target.Catalog()
	if err != nil {
		return
	}
	entries := s.view.Load().entries
	for _, name := range s.outOfStep(c, self, entries) {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		giveBack, other := s.tryTurn(name)
		if other != nil {
			<-slots
			continue
		}
		work.Go(func() {
			defer func() { <-slots }()
			defer giveBack()
			_, err := m.align(ctx, s, name, wish{})
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.troubles, name)
			if err == nil {
				s.agreed[name] = entries[name]
			} else if ctx.Err() == nil {
				s.troubles[name] = err
			}
		})
	}
}

// outOfStep returns the disks whose entries or maps have changed since they were last aligned, or that are locked for nobody.
func (s *share) outOfStep(c *catalog.Catalog, self gateway, entries map[string]*entry) (names []string) {
	recorded := map[string]bool{}
	c.Disks(func(d *catalog.Disk) bool {
		if d.Volume.Place == s.place {
			recorded[d.Name] = d.Sharing.Unclaimed
		}
		return false
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.agreed, func(name string, _ *entry) bool { return entries[name] == nil })
	due := maps.Clone(s.troubles)
	for name, unclaimed := range recorded {
		e := entries[name]
		if e == nil || e != s.agreed[name] || !e.excludes(self) && unclaimed == (len(c.LinksOfDisk(name)) > 0) {
			due[name] = nil
		}
	}
	for name, e := range entries {
		if _, known := recorded[name]; e.lockedBy(self) || !known && e.claimedBy(self) {
			due[name] = nil
		}
	}
	for name := range due {
		if _, held := s.held[name]; !held || len(c.LinksOfDisk(name)) > 0 && recorded[name] {
			names = append(names, name)
		}
	}
	return names
}

// elsewhere is a disk that is not in this gateway's catalog.
type elsewhere struct {
	catalog.Disk
	wwid string
}

// disksElsewhere lists those that a caller may see, by name. A pool that is not answering gives what it last had.
func (m *Manager) disksElsewhere(ctx context.Context, by api.Caller, c *catalog.Catalog) (disks []elsewhere) {
	shares := m.sharesOf(by, c)
	ctx, cancel := context.WithTimeout(ctx, listWait)
	defer cancel()
	var all sync.WaitGroup
	for _, s := range shares {
		if s.failure.Load() == nil && !s.slow.Load() {
			all.Go(func() { s.slow.Store(s.read(ctx) != nil) })
		}
	}
	all.Wait()
	found := map[string]elsewhere{}
	for _, s := range slices.Backward(shares) {
		for name, e := range s.view.Load().entries {
			if d := s.recordOf(c, e); !c.HasDisk(name) && maySeeDisk(by, &d) {
				found[name] = elsewhere{d, e.WWID}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		disks = append(disks, found[name])
	}
	return disks
}

func (m *Manager) describeElsewhere(by api.Caller, c *catalog.Catalog, d elsewhere) api.Disk {
	info := m.describeManaged(by, c, d.Disk)
	info.WWID = d.wwid
	if d.Served() {
		info.State = stateShared
	}
	return info
}

// showElsewhere is Disk for a name that the catalog lacks.
func (m *Manager) showElsewhere(ctx context.Context, by api.Caller, c *catalog.Catalog, name string) (api.Disk, error) {
	for _, d := range m.disksElsewhere(ctx, by, c) {
		if d.Name == name {
			return m.describeElsewhere(by, c, d), nil
		}
	}
	return api.Disk{}, noDisk(name)
}

// sharedProblems is for status.
func (m *Manager) sharedProblems(c *catalog.Catalog) (problems []string) {
	const most = 8
	for _, s := range m.sharesOf(api.Caller{}, c) {
		if failure := s.failure.Load(); failure != nil {
			problems = append(problems, fmt.Sprintf("%v; until it answers, its disks cannot be changed, and the list of them may be old", *failure))
			continue
		}
		errs := slices.Clone(s.view.Load().damage)
		s.mu.Lock()
		errs = slices.AppendSeq(errs, maps.Values(s.troubles))
		s.mu.Unlock()
		var texts []string
		for _, err := range errs {
			texts = append(texts, err.Error())
		}
		slices.Sort(texts)
		texts = slices.Compact(texts)
		problems = append(problems, texts[:min(len(texts), most)]...)
	}
	return problems
}
