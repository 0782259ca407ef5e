package pair

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// term is the time from a promotion to the next demotion.
type term struct {
	dir *state.Dir
	// present are the nexuses that were logged in when it began.
	present []scsi.NexusID
	// resumed says that it goes on from another process's, and so is no new promotion.
	resumed bool

	// The rest is under the machine's lock.
	record  state.Pair
	held    bool // the record names this machine
	keepers map[string]*keeper
}

// activeTerm returns nil unless the machine is active.
func (m *Machine) activeTerm() *term {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.role != admin.RoleActive {
		return nil
	}
	return m.term
}

func (m *Machine) recordOf(t *term) state.Pair {
	m.mu.Lock()
	defer m.mu.Unlock()
	return t.record
}

// Dir returns the state directory while the machine is active, and otherwise nil.
func (m *Machine) Dir() *state.Dir {
	if t := m.activeTerm(); t != nil {
		return t.dir
	}
	return nil
}

// beginTerm opens the state directory, if it is the pair's own and up to date. After an error endTerm must follow.
func (m *Machine) beginTerm(request admin.PromoteRequest) (*term, error) {
	m.mu.Lock()
	path, known := m.config.StateDir, m.memory.record()
	if heard := m.peer.last; known.ID == "" || known.ID == heard.PairID {
		known.ID, known.Promotions = heard.PairID, max(known.Promotions, heard.Promotions)
	}
	m.mu.Unlock()

	used, err := state.Used(path)
	switch {
	case err != nil:
		return nil, err
	case !used && known.ID != "" && (!request.Init || !request.Force):
		return nil, fmt.Errorf("the state directory %s is missing or empty, though this pair has been active before; mount its volume", path)
	case !used && !request.Init:
		return nil, fmt.Errorf("the state directory %s is missing or empty; mount its volume or, only for a new pair, add --init", path)
	}
	dir, err := state.Open(path)
	if locked, ok := errors.AsType[*state.LockedError](err); ok {
		return nil, fmt.Errorf("the state directory %s is in use by %s, which may be the active machine; demote or fence that first, and see `srptd status` for the link", path, locked.Holder)
	}
	if err != nil {
		return nil, err
	}
	t := &term{dir: dir, present: m.daemon.Nexuses(), keepers: map[string]*keeper{}}
	record, err := dir.Pair()
	m.mu.Lock()
	m.term, t.record = t, record
	m.mu.Unlock()
	if err := cmp.Or(err, m.open.Err()); err != nil {
		return nil, err
	}
	if !used {
		_, err := dir.ChangePair(func(p *state.Pair) { p.ID = rand.Text() })
		return t, err
	}
	return t, m.checkRecord(path, record, known, request)
}

func (m *Machine) checkRecord(path string, record, known state.Pair, request admin.PromoteRequest) error {
	unfinished := record.ID != "" && record.Promotions == 0 // An earlier --init failed.
	switch {
	case request.Init && !unfinished:
		return fmt.Errorf("the state directory %s is not empty; leave --init out to take it over", path)
	case request.Force:
		return nil
	case known.ID != "" && record.ID != known.ID:
		return fmt.Errorf("the state directory %s is not this pair's; mount the right volume, or add --force to serve it as another target", path)
	case record.Promotions < known.Promotions:
		return fmt.Errorf("the state directory %s has seen %d of the pair's %d promotions, so its volume is an old copy; "+
			"bring it up to date or, to give up what hosts wrote since, reboot them and add --force", path, record.Promotions, known.Promotions)
	}
	return nil
}

// hold records the promotion, with the IDs that the target has from now on.
func (m *Machine) hold(t *term, target config.Target) (record state.Pair, warnings []string, err error) {
	before := m.recordOf(t)
	// An ID that only the other machine's file pins is still the one that hosts know.
	guid, idExt := cmp.Or(uint64(target.GUID), uint64(before.GUID)), uint64(target.IDExt)
	if guid == 0 {
		guid, err = t.dir.TargetGUID()
		if err != nil {
			return before, nil, err
		}
	}
	if idExt == 0 && guid == uint64(before.GUID) {
		idExt = uint64(before.IDExt)
	}
	idExt = cmp.Or(idExt, guid)
	m.mu.Lock()
	known := max(m.memory.record().Promotions, m.peer.last.Promotions)
	m.mu.Unlock()
	record, err = m.changeRecord(t, func(p *state.Pair) {
		p.ID, p.Holder = cmp.Or(p.ID, rand.Text()), m.self.String()
		if !t.resumed {
			p.Promotions = max(p.Promotions, known) + 1
		}
		p.GUID, p.IDExt = state.GUID(guid), state.GUID(idExt)
	})
	// Sparse files can fill the volume, and hosts must still be able to read them and give space back.
	if err != nil && guid == uint64(before.GUID) && idExt == uint64(before.IDExt) {
		return before, []string{fmt.Sprintf("the promotion is not on record: %v", err)}, nil
	}
	return record, nil, err
}

func (m *Machine) changeRecord(t *term, edit func(*state.Pair)) (state.Pair, error) {
	record, err := t.dir.ChangePair(edit)
	if err != nil {
		return record, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t.record, t.held, m.pictured = record, true, m.advanceLocked()
	return record, nil
}

// Pardon tells the standby that the operator has let LUNs pass to the disks that they now lead to.
func (m *Machine) Pardon() (warnings []string) {
	t := m.activeTerm()
	if t == nil {
		return nil
	}
	if _, err := m.changeRecord(t, func(p *state.Pair) { p.Pardons++ }); err != nil {
		return []string{fmt.Sprintf("run `srptd reload --force` on the standby too, since it cannot be told: %v", err)}
	}
	return nil
}

// watchHolder notices another machine that takes the directory although it is locked, as it
// can on a shared file system whose locks hold within one machine only.
func (m *Machine) watchHolder(t *term) {
	const pause = 4 * time.Second
	for m.sleep(pause); m.open.Err() == nil && m.activeTerm() == t; m.sleep(pause) {
		found, err := t.dir.Pair()
		if own := m.recordOf(t); err == nil && found.ID == own.ID && found.Promotions > own.Promotions && found.Holder != m.self.String() && m.activeTerm() == t {
			m.note(directoryTaken, errors.New("ANOTHER MACHINE HAS BEEN PROMOTED on this state directory, and hosts may have written through both; demote this one at once, and check the data"))
		}
	}
}

// endTerm closes the state directory, if it is open.
func (m *Machine) endTerm() error {
	m.mu.Lock()
	t := m.term
	held := t != nil && t.held
	m.mu.Unlock()
	if t == nil {
		return nil
	}
	if held {
		// The mark only decides on a warning, so a full volume does not keep the machine from letting go.
		_, _ = t.dir.ChangePair(func(p *state.Pair) {
			if p.Holder == m.self.String() {
				p.Holder = ""
			}
		})
	}
	err := t.dir.Close()
	m.note(directoryTaken, nil)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.term = nil
	if m.role == admin.RoleActive { // The daemon is stopping, and the link may still be answering a request.
		m.role = admin.RoleDemoting
	}
	return err
}
