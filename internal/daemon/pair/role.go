package pair

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
)

// A machine's role changes along these arrows. Hosts are told "transitioning" from just
// before the first store opens or the last command is admitted.
//
//	standby ──promote──▶ promoting ───────▶ active
//	   ▲                     │ it fails        │ demote
//	   │                     ▼                 │
//	   └── all is closed ── demoting ◀─────────┘
//
// A machine whose store hangs stays demoting, and the other is not promoted.

// turnWait is how long Promote and Demote wait. Hosts are told that a transition takes up to twice that.
const turnWait = 30 * time.Second

func (m *Machine) setRole(role admin.Role) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.role, m.mirrored = role, moment{}
	m.pictured = m.advanceLocked()
	m.log.WithField("role", role).Info("role changed")
	m.compareLocked()
}

// result is that of a change of role.
type result struct {
	report admin.Report
	err    error
}

// turn runs one change of role at a time, and waits for it until ctx ends. The change hands over
// its result with deliver, which reports false if nobody waits for it any more.
func (m *Machine) turn(ctx context.Context, change func(deliver func(result) bool)) (admin.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, turnWait)
	defer cancel()
	results := make(chan result)
	deliver := func(r result) bool {
		select {
		case results <- r:
			return true
		case <-ctx.Done():
			return false
		}
	}
	select {
	case m.turning <- struct{}{}:
	case <-ctx.Done():
		return admin.Report{}, m.lateError()
	}
	go func() {
		defer func() { <-m.turning }()
		if err := m.daemon.BeginChange(); err != nil {
			deliver(result{err: err})
			return
		}
		defer m.daemon.EndChange()
		if ctx.Err() == nil {
			change(deliver)
		}
	}()
	select {
	case r := <-results:
		return r.report, r.err
	case <-ctx.Done():
		return admin.Report{}, m.lateError()
	}
}

func (m *Machine) lateError() error {
	role := m.Role()
	if role == admin.RoleActive || role == admin.RoleStandby {
		return fmt.Errorf("this machine is still %s, since a reload or a store has kept the command waiting; try again", role)
	}
	return fmt.Errorf("a store or the state directory is not answering, so this machine is still %s, and writes may yet land; "+
		"it becomes standby once they answer, and until then the other must not be promoted unless this one is fenced", role)
}

// Promote makes the machine active, or leaves it standby with nothing open.
func (m *Machine) Promote(ctx context.Context, request admin.PromoteRequest) (admin.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, turnWait-silence) // leaves time to report a success
	defer cancel()
	return m.turn(context.WithoutCancel(ctx), func(deliver func(result) bool) {
		if m.Role() == admin.RoleActive {
			deliver(result{report: admin.Report{Changes: []string{"this machine is active already"}}})
			return
		}
		m.setRole(admin.RolePromoting) // before the question, so that of two machines at least one hears of the other
		warnings, unanswered, err := m.checkPeer(request.Force)
		if err != nil {
			m.setRole(admin.RoleStandby)
		} else {
			var more []string
			more, err = m.promote(ctx, request, unanswered)
			warnings = append(warnings, more...)
		}
		if err != nil {
			m.log.WithField("reason", err.Error()).Error("not promoted")
			deliver(result{err: fmt.Errorf("not promoted: %w", err)})
			return
		}
		for _, warning := range warnings {
			m.log.WithField("reason", warning).Warn("promoted with a warning")
		}
		deliver(result{report: admin.Report{Changes: []string{"this machine is active"}, Warnings: warnings}})
	})
}

var errSilent = errors.New("its srptd takes connections, but does not answer")

// checkPeer asks the other machine for its role. One that cannot be reached is taken to be fenced.
func (m *Machine) checkPeer(force bool) (warnings []string, unanswered, err error) {
	patience := silence
	m.mu.Lock()
	if m.peer.failure != nil && !errors.Is(m.peer.failure, errNotAsked) {
		patience /= 2
	}
	heard := m.peer.heard
	m.mu.Unlock()
	beat, cancel := context.WithTimeout(m.open, 2*newsPause)
	defer cancel()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{TLSHandshakeStart: func() { connected.Store(true) }}
	n, err := m.ask(httptrace.WithClientTrace(m.open, trace), m.asker, &question{}, patience)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && connected.Load() {
		err = errSilent
	}
	if err == nil {
		m.hear(n)
	} else {
		n = m.newsSince(beat, heard)
	}
	if n == nil {
		m.lose(err)
		return []string{fmt.Sprintf("the other machine could not be asked whether it is active: %v", err)}, err, nil
	}
	switch {
	case n.Role == admin.RoleStandby:
		return nil, nil, nil
	case force:
		return []string{fmt.Sprintf("forced: the other machine is %s", n.Role)}, nil, nil
	}
	return nil, nil, fmt.Errorf("the other machine (%s) is %s; demote or fence it first", m.other, n.Role)
}

// newsSince waits for news on the link's standing connection, which may work where a new one fails.
func (m *Machine) newsSince(ctx context.Context, heard uint64) (n *news) {
	m.await(ctx, func() bool {
		if m.peer.failure == nil && m.peer.heard != heard {
			n = new(m.peer.last)
		}
		return n != nil || m.peer.failure != nil
	})
	return n
}

func (m *Machine) promote(ctx context.Context, request admin.PromoteRequest, unanswered error) (warnings []string, err error) {
	m.mirror.Lock() // An update that is being applied ends first. The role keeps later ones out.
	shown := m.picture()
	m.mirror.Unlock()

	t, err := m.beginTerm(request)
	if err == nil {
		warnings, err = m.checkHolder(t, request.Force, unanswered)
	}
	if err != nil {
		err = errors.Join(err, m.endTerm())
		m.setRole(admin.RoleStandby)
		return nil, err
	}
	m.server.SetAccess(scsi.AccessTransitioning, func() {})
	m.announce()
	more, err := m.serve(ctx, t, request.Force)
	if err != nil {
		m.setRole(admin.RoleDemoting)
		return nil, errors.Join(err, m.standBy(shown, nil))
	}
	return append(warnings, more...), nil
}

// checkHolder looks at the mark of a machine that has not let go of the directory, and cannot say its role.
func (m *Machine) checkHolder(t *term, force bool, failure error) (warnings []string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	holder := t.record.Holder
	switch {
	case holder == "" || holder == m.self.String() || failure == nil:
		return nil, nil
	case !force && (errors.Is(failure, errOtherKey) || errors.Is(failure, errNotUnderstood) || errors.Is(failure, errSilent)):
		return nil, fmt.Errorf("the other machine is running and was never demoted, and cannot be asked whether it is active: %w", failure)
	}
	return []string{fmt.Sprintf("the machine at %q was never demoted; it must be off, or cut off from the storage", holder)}, nil
}

var errGivenUp = errors.New("the command was interrupted, or the storage took too long")

// serve opens the disks and, unless it fails, makes the machine active.
func (m *Machine) serve(ctx context.Context, t *term, force bool) (warnings []string, err error) {
	m.mu.Lock()
	target := m.config.Target
	m.mu.Unlock()
	warnings, err = m.daemon.OpenDisks(t.dir, force)
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, errGivenUp
	}
	record, unsaved, err := m.hold(t, target)
	if err != nil {
		return nil, err
	}
	warnings = slices.Concat(warnings, unsaved, m.daemon.ShowDisks(record))
	if ctx.Err() != nil { // The operator has been told that it failed.
		return nil, errGivenUp
	}

	m.mirror.Lock()
	m.mirror.units = nil
	m.mirror.Unlock()
	m.server.SetAccess(scsi.AccessOptimized, func() {})
	m.setRole(admin.RoleActive)
	m.rememberOwnPicture()
	go m.watchHolder(t)
	m.announce()
	return warnings, nil
}

// Demote makes the machine standby. It succeeds only if all that hosts wrote is on stable media, and all is closed.
func (m *Machine) Demote(ctx context.Context) (admin.Report, error) {
	return m.turn(ctx, func(deliver func(result) bool) {
		m.mu.Lock()
		role, t, err := m.role, m.term, m.unreported
		m.unreported = nil
		m.mu.Unlock()
		change := "this machine is standby already"
		if role == admin.RoleActive {
			change, err = "this machine is standby", m.demote(t)
		}
		if err == nil {
			deliver(result{report: admin.Report{Changes: []string{change}}})
			return
		}
		m.log.WithField("reason", err.Error()).Error("not demoted cleanly")
		if !deliver(result{err: err}) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.unreported = err
		}
	})
}

func (m *Machine) demote(t *term) error {
	if err := m.daemon.CheckClose(); err != nil {
		return fmt.Errorf("this machine stays active: %w", err)
	}
	m.setRole(admin.RoleDemoting)
	drained := make(chan struct{})
	m.server.SetAccess(scsi.AccessTransitioning, func() { close(drained) })
	m.announce()
	select {
	case <-drained:
	case <-m.open.Done():
		return errors.New("srptd is stopping")
	}

	picture, units := m.daemon.Picture()
	picture.Record = m.recordOf(t)
	m.mirror.Lock()
	m.mirror.units = map[string]*unit{}
	for _, disk := range picture.Disks {
		m.mirror.units[disk.Name] = &unit{Disk: units[disk.Name], shown: disk}
	}
	m.remember(func(k *memory) { k.Picture = &picture })
	m.mirror.Unlock()
	if err := m.standBy(&picture, m.revisionsSince(t, moment{})); err != nil {
		return fmt.Errorf("this machine is standby, but did not close cleanly: %w", err)
	}
	return nil
}

// standBy closes all that is open, and shows hosts a picture in its place.
func (m *Machine) standBy(picture *Picture, reservations map[string]revision) error {
	err := m.daemon.CloseDisks()
	err = errors.Join(err, m.endTerm())
	m.mirror.Lock()
	err = errors.Join(err, m.reflectLocked(picture, reservations, false))
	m.mirror.Unlock()
	m.server.SetAccess(scsi.AccessStandby, func() {})
	m.setRole(admin.RoleStandby)
	m.announce()
	return err
}
