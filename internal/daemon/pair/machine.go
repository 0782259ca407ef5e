// Package pair makes a daemon one of two machines that show hosts the same disks: an active one,
// which has the stores and the state directory open, and a standby.
//
// The state directory is the only authority. It is on the volume that the machines take turns at,
// and a cluster manager decides whose turn it is, so nothing here votes and a cut link cannot make
// a promotion stale. The link only lets the standby look like the active machine, and pass its
// hosts' reservation commands on.
//
//	role.go     promote and demote
//	news.go     each machine keeps asking the other for news
//	mirror.go   the standby's disks, made from the active machine's Picture
//	keeper.go   a disk's reservations on the active machine
//	forward.go  the same on the standby
//	handover.go what an upgrade needs
//	memory.go   what a machine keeps in its own directory
package pair

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/httpserve"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// Daemon is what a Machine needs of the daemon that it is part of.
type Daemon interface {
	// BeginChange waits until no reload is running, and keeps the next one out until EndChange.
	BeginChange() error
	EndChange()
	// Nexuses returns those that are logged in.
	Nexuses() []scsi.NexusID
	// OpenDisks opens the configured disks, but shows them to no host yet. After an error CloseDisks must follow.
	OpenDisks(dir *state.Dir, force bool) (warnings []string, err error)
	// ShowDisks gives hosts the disks of OpenDisks.
	ShowDisks(state.Pair) (warnings []string)
	// CheckClose says why CloseDisks would lose data.
	CheckClose() error
	// CloseDisks flushes and closes every store, however long that takes, and stops using the directory.
	CloseDisks() error
	// Picture describes what hosts are shown of the open disks, but for its Record. It gives their units by name.
	Picture() (Picture, map[string]*scsi.Disk)
	// ShowPicture gives hosts these units. With pardon, LUNs may pass to other disks.
	ShowPicture(picture *Picture, units map[string]*scsi.Disk, pardon bool)
}

// Options configures a Machine.
type Options struct {
	Config *config.Config
	Daemon Daemon
	Server *scsi.Server
	// Local is the open local_dir.
	Local *state.Dir
	Log   logrus.FieldLogger
	// Dial may be nil.
	Dial Dial
	// Listener, if set, is that of the process that this one takes over from.
	Listener *net.TCPListener
}

// Machine is one of a pair. Its methods may be called from any goroutine.
type Machine struct {
	// These do not change after Open.
	daemon      Daemon
	server      *scsi.Server
	local       *state.Dir
	log         logrus.FieldLogger
	self, other netip.AddrPort
	side        int
	socket      *net.TCPListener
	listener    net.Listener // with TLS
	// Each kind of call has its own connections, so that none waits behind another kind.
	follower, asker, proposer caller

	open    context.Context // ends at Close
	cancel  context.CancelFunc
	loops   sync.WaitGroup
	httpd   *http.Server
	turning chan struct{} // holds a token while the role is being changed
	saving  sync.Mutex    // keeps saves of the memory in order; taken before mu
	judging sync.RWMutex  // is held for reading while a proposal is judged
	mirror  mirror        // its lock is taken before mu

	mu     sync.Mutex
	config *config.Config
	digest string
	role   admin.Role
	term   *term // set while the state directory is open
	memory memory
	peer   peer
	// now is this machine's moment, and pictured the last at which its picture changed.
	now, pictured moment
	// acknowledged is the last moment that the other machine has heard of and acted on.
	acknowledged moment
	// mirrored is the other machine's moment of the last update that was applied.
	mirrored moment
	// stirred is closed and replaced when now or acknowledged changes.
	stirred chan struct{}
	// unreported is the failure of a demotion that ended after its command had given up.
	unreported error
	troubles   map[trouble]error
}

// Open reads what the machine remembers, and binds its end of the link. It is a standby.
func Open(opts Options) (*Machine, error) {
	secret, err := ReadKey(opts.Config.Pair.KeyFile)
	if err != nil {
		return nil, err
	}
	secure, err := tlsConfig(secret)
	if err != nil {
		return nil, err
	}
	m := &Machine{
		daemon: opts.Daemon, server: opts.Server, local: opts.Local, log: opts.Log, turning: make(chan struct{}, 1),
		config: opts.Config, digest: digestOf(opts.Config), role: admin.RoleStandby, peer: peer{failure: errNotAsked},
		now: moment{Run: rand.Text()}, stirred: make(chan struct{}), troubles: map[trouble]error{},
	}
	if err := state.Standby(m.local, &m.memory, (*memory).validate); err != nil {
		return nil, err
	}
	ends := opts.Config.Pair.Machines
	listener, self := opts.Listener, m.memory.Address
	if listener == nil {
		listener, self, err = listen(ends, self)
	}
	if err != nil {
		return nil, err
	}
	place := slices.Index(ends, self)
	if !m.memory.Address.IsValid() {
		m.memory.Side = place
	}
	m.memory.Address, m.self, m.other, m.side = self, self, ends[1-place], m.memory.Side
	if err := state.SetStandby(m.local, &m.memory); err != nil {
		_ = listener.Close()
		return nil, err
	}
	m.socket, m.listener = listener, tls.NewListener(listener, secure)
	dial := opts.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	m.follower, m.asker, m.proposer = newCaller(m.other, secure, dial), newCaller(m.other, secure, dial), newCaller(m.other, secure, dial)
	m.asker.transport.DisableKeepAlives = true // An old connection may fail although the other machine is up.
	m.open, m.cancel = context.WithCancel(context.Background())
	m.server.SetAccess(scsi.AccessStandby, func() {})
	m.showPeerPortsLocked()
	return m, nil
}

// Start begins to answer and to ask the other machine. Recall or Resume comes first.
func (m *Machine) Start() {
	routes := http.NewServeMux()
	routes.Handle("POST "+routeNews, handler(m.answer))
	routes.Handle("POST "+routeReservations, handler(m.judge))
	m.httpd = httpserve.StartLarge(m.listener, routes, httpserve.MaxConnections, maxRequest, m.log)
	m.loops.Go(m.follow)
	m.loops.Go(m.keepPicture)
	m.log.WithFields(logrus.Fields{"role": m.Role(), "address": m.self.String(), "peer": m.other.String()}).Info("one of a pair")
}

// Close ends the link and lets go of the state directory. The stores must be closed.
func (m *Machine) Close() error {
	m.cancel()
	_ = m.listener.Close() // Neither can fail in a way that leaves anything to do.
	if m.httpd != nil {
		_ = m.httpd.Close()
	}
	m.loops.Wait()
	m.follower.transport.CloseIdleConnections()
	m.proposer.transport.CloseIdleConnections()
	m.rememberOwnPicture()
	return m.endTerm()
}

// Side is 0 on one machine and 1 on the other.
func (m *Machine) Side() int { return m.side }

// ControllerGUID returns the I/O controller GUID that this machine shows for the target's. Linux takes
// two logins to the same IDs from one port only with different initiator port IDs, and so as two
// initiators. With a GUID for each machine a host is the same initiator at both.
func (m *Machine) ControllerGUID(target uint64) uint64 { return target ^ uint64(m.side)<<32 }

// Role returns the machine's role.
func (m *Machine) Role() admin.Role {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.role
}

// Configure tells the machine of a reload.
func (m *Machine) Configure(cfg *config.Config) {
	digest := digestOf(cfg)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.config, m.digest = cfg, digest
	m.advanceLocked()
}

// Changed says that Daemon.Picture may have changed.
func (m *Machine) Changed() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pictured = m.advanceLocked()
}

// advanceLocked starts a new moment, of which the other machine is told at once.
func (m *Machine) advanceLocked() moment {
	m.now.Count++
	m.stirLocked()
	return m.now
}

func (m *Machine) stirLocked() {
	close(m.stirred)
	m.stirred = make(chan struct{})
}

// await returns when ctx ends or done, which it calls under the lock, reports true.
func (m *Machine) await(ctx context.Context, done func() bool) {
	for {
		m.mu.Lock()
		finished, stirred := done(), m.stirred
		m.mu.Unlock()
		if finished {
			return
		}
		select {
		case <-stirred:
		case <-ctx.Done():
			return
		}
	}
}
