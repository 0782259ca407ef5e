package dm

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
)

// ErrClassHeld says that something else answers discovery on a port.
var ErrClassHeld = errors.New("ib_srpt or another target already answers discovery on this port; " +
	"once its hosts have logged out, unload it (modprobe -r ib_srpt) or stop it, " +
	"and see that no file in /etc/rdma/modules loads it at the next boot")

// ErrDropped says that a port's driver lets no request through.
var ErrDropped = errors.New("mlx4 drops discovery requests while SR-IOV is on")

// Config says what an Agent answers, and where.
type Config struct {
	Profile Profile
	// UsesPort confines the agent to the ports that it accepts, given each
	// one's name and port GUID. Nil means all. It runs on the agent's goroutine.
	UsesPort func(port Port, guid uint64) bool
	// PKeys confines the agent to these partitions, whatever the membership
	// bit. Empty means all. Requests from others get no reply.
	PKeys []uint16
}

// PortStatus is the state of an Agent on one port.
type PortStatus struct {
	Port     Port
	Active   bool   // the link is up and a subnet manager has configured it
	Err      error  // why the agent does not answer here; nil if it does
	Answered uint64 // replies sent since the port appeared
}

const (
	// The kernel logs every refused registration, so retries grow rare. The
	// usual remedies all cause a hotplug event, which starts them over.
	firstRetry = time.Second
	lastRetry  = 10 * time.Minute

	blindScan = 10 * time.Second // the time between scans where hotplug events are not available
)

// An Agent answers Device Management queries on the machine's InfiniBand ports,
// following them as they come and go. A port is held while its link is down, so
// link, LID and subnet manager changes need no action. Its methods may be
// called from any goroutine.
type Agent struct {
	machine machine
	log     logrus.FieldLogger
	config  atomic.Pointer[Config]

	hotplug *os.File      // nil where events cannot be had
	changed chan struct{} // ports, modules or the config may differ
	failed  chan struct{} // a port stopped answering
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	ports map[Port]*agentPort
}

// An agentPort either has a conn, with a goroutine serving it, or an error.
// Agent.mu guards both.
type agentPort struct {
	conn     conn
	done     chan struct{} // closed once the goroutine has closed conn
	err      error
	answered atomic.Uint64
}

// Start returns an agent that already answers on the ports that it could open.
// It cannot fail: a port's trouble is logged once, shown by [Agent.Status] and
// retried, and a machine without InfiniBand leaves the agent asleep.
func Start(config Config, log logrus.FieldLogger) *Agent {
	return start(withPortBit(thisMachine(), log), openHotplug(), config, log)
}

func start(m machine, hotplug *os.File, config Config, log logrus.FieldLogger) *Agent {
	ctx, stop := context.WithCancel(context.Background())
	a := &Agent{
		machine: m, log: log, hotplug: hotplug, stop: stop, ports: map[Port]*agentPort{},
		changed: make(chan struct{}, 1), failed: make(chan struct{}, 1),
	}
	a.setConfig(config)
	healthy := a.scan()
	a.running.Go(func() { a.follow(ctx, healthy) })
	if hotplug != nil {
		a.running.Go(func() { watchHotplug(hotplug, func() { signal(a.changed) }) })
	}
	return a
}

// Update replaces the config. The next reply carries the new profile; ports are
// opened and closed shortly after.
func (a *Agent) Update(config Config) {
	a.setConfig(config)
	signal(a.changed)
}

// Status returns the state of each selected InfiniBand port, in order.
func (a *Agent) Status() []PortStatus {
	var all []PortStatus
	a.mu.Lock()
	for p, state := range a.ports {
		all = append(all, PortStatus{Port: p, Err: state.err, Answered: state.answered.Load()})
	}
	a.mu.Unlock()
	for i := range all {
		all[i].Active = a.machine.isActive(all[i].Port)
	}
	slices.SortFunc(all, func(x, y PortStatus) int { return strings.Compare(x.Port.String(), y.Port.String()) })
	return all
}

// Close stops the agent and returns once it has released every port.
func (a *Agent) Close() {
	a.stop()
	if a.hotplug != nil {
		_ = a.hotplug.Close()
	}
	a.running.Wait()
}

func (a *Agent) setConfig(config Config) {
	config.PKeys = slices.Clone(config.PKeys)
	a.config.Store(&config)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// follow scans the ports when something may have changed. While all of them
// answer, no timer runs.
func (a *Agent) follow(ctx context.Context, healthy bool) {
	defer a.releaseAllBut(nil)
	for retry := firstRetry; ; {
		var timer <-chan time.Time
		if !healthy {
			timer = time.After(retry)
		} else if a.hotplug == nil {
			timer = time.After(blindScan)
		}
		select {
		case <-ctx.Done():
			return
		case <-a.failed:
			healthy, retry = false, firstRetry
			continue
		case <-a.changed:
			retry = firstRetry
		case <-timer:
			retry = min(2*retry, lastRetry)
		}
		healthy = a.scan()
	}
}

// scan brings the open ports in line with the machine's and reports whether all
// of them answer.
func (a *Agent) scan() (healthy bool) {
	present := a.machine.ports(nil)
	if uses := a.config.Load().UsesPort; uses != nil {
		present = slices.DeleteFunc(present, func(p Port) bool { return !uses(p, a.machine.guid(p)) })
	}
	a.releaseAllBut(present) // first, since a renamed device is still registered under its old name
	healthy = true
	for _, p := range present {
		healthy = a.hold(p) && healthy
	}
	return healthy
}

func (a *Agent) hold(p Port) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	state := a.ports[p]
	if state == nil {
		state = &agentPort{}
		a.ports[p] = state
	}
	if state.conn != nil {
		return true
	}
	if a.machine.dropsRequests(p) {
		if state.err == nil {
			a.log.WithField("port", p.String()).WithError(ErrDropped).Warn("hosts cannot discover the target on this port")
		}
		state.err = ErrDropped
		return true // Only loading the driver again can change it, which is a hotplug event.
	}
	c, err := a.machine.open(p, roleAgent)
	if err != nil {
		a.failLocked(p, state, err)
		return false
	}
	state.conn, state.err, state.done = c, nil, make(chan struct{})
	go a.serve(p, state, c)
	a.log.WithField("port", p.String()).Info("answering InfiniBand discovery")
	return true
}

func (a *Agent) failLocked(p Port, state *agentPort, err error) {
	if state.err == nil || state.err.Error() != err.Error() {
		a.log.WithField("port", p.String()).WithError(err).
			Warn("hosts cannot discover the target on this port; still trying")
	}
	state.err = err
}

func (a *Agent) releaseAllBut(keep []Port) {
	var closing []chan struct{}
	a.mu.Lock()
	maps.DeleteFunc(a.ports, func(p Port, state *agentPort) bool {
		if slices.Contains(keep, p) {
			return false
		}
		if state.conn != nil {
			state.conn.interrupt()
			closing = append(closing, state.done)
		}
		return true
	})
	a.mu.Unlock()
	for _, done := range closing {
		<-done
	}
}

func (a *Agent) serve(p Port, state *agentPort, c conn) {
	err := a.answer(p, c, &state.answered)
	a.mu.Lock()
	defer a.mu.Unlock()
	c.close()
	state.conn = nil
	close(state.done)
	if !errors.Is(err, errInterrupted) {
		a.failLocked(p, state, err)
		signal(a.failed)
	}
}

// answer replies to requests until the conn fails.
func (a *Agent) answer(p Port, c conn, answered *atomic.Uint64) error {
	for {
		request, err := c.receive(forever)
		if err != nil {
			return err
		}
		config := a.config.Load()
		if request == nil || request.unanswered || !a.admits(config.PKeys, p, request.from.pkeyIndex) {
			continue
		}
		// A reply that cannot be sent is like one that is lost: hosts ask again.
		if reply := config.Profile.respond(request.mad); reply != nil && c.send(request.from, reply, 0) == nil {
			answered.Add(1)
		}
	}
}

// admits looks the index up each time, since the subnet manager may rewrite the
// P_Key table at any moment.
func (a *Agent) admits(pkeys []uint16, p Port, index uint16) bool {
	if len(pkeys) == 0 {
		return true
	}
	pkey, err := a.machine.pkey(p, index)
	return err == nil && slices.ContainsFunc(pkeys, func(k uint16) bool { return samePartition(k, pkey) })
}
