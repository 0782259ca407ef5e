package pair

import (
	"net"
	"os"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Listener returns the machine's end of the link, for a process that is to take over. It stays the machine's.
func (m *Machine) Listener() *net.TCPListener { return m.socket }

// Pause waits for the standby's proposals that are being judged, and has later ones tried again until resume is called.
func (m *Machine) Pause() (resume func()) {
	m.judging.Lock()
	return m.judging.Unlock
}

// Disown makes Close leave the state directory locked, and marked as this machine's, since another process goes on with it.
func (m *Machine) Disown() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term != nil {
		m.term.held = false
		m.term.dir.Disown()
	}
}

// Check returns what Open would find wrong with the key, and with the machine's own directory.
func Check(cfg *config.Config, local *state.Dir) error {
	if err := CheckKey(cfg); err != nil {
		return err
	}
	return state.Standby(local, new(memory), (*memory).validate)
}

// Resume is Promote for a process that takes over from an active one, and has been given the lock of
// the state directory. It comes before Start, and its caller keeps reloads out.
func (m *Machine) Resume(lock *os.File) error {
	m.setRole(admin.RolePromoting)
	m.mu.Lock()
	t := &term{dir: state.Inherit(m.config.StateDir, lock), keepers: map[string]*keeper{}, resumed: true}
	m.term = t
	m.mu.Unlock()
	record, err := t.dir.Pair()
	if err != nil {
		return err
	}
	m.mu.Lock()
	t.record = record
	m.mu.Unlock()
	_, err = m.serve(m.open, t, true) // Status shows what it warns of.
	return err
}
