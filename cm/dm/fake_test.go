package dm

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// fakeMachine is a sysfs tree and the ports behind it. Like the kernel, it lets
// one agent at a time hold a port.
type fakeMachine struct {
	mu     sync.Mutex
	tree   map[string]string
	agents map[Port]*fakeConn
	reads  int
	// needsGRH refuses an address without one, as the kernel does on an mlx5 virtual function.
	needsGRH bool
	// subnet returns what comes back for a client's query.
	subnet func(to address, mad []byte) *packet
}

func newFakeMachine() *fakeMachine {
	return &fakeMachine{tree: map[string]string{}, agents: map[Port]*fakeConn{}}
}

func (m *fakeMachine) machine() machine { return machine{m, m.open} }

func (m *fakeMachine) addPort(p Port, layer string, pkeys ...uint16) {
	m.set(sysInfiniBand+"/"+p.Device+"/node_type", "1: CA")
	for name, text := range map[string]string{
		"link_layer": layer, "state": "4: ACTIVE", "lid": "0x2", "sm_lid": "0x1", "sm_sl": "3",
	} {
		m.set(p.file(name), text)
	}
	for i, pkey := range pkeys {
		m.set(p.file(fmt.Sprint("pkeys/", i)), fmt.Sprintf("%#04x", pkey))
	}
}

func (m *fakeMachine) set(path, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tree[path] = text + "\n"
}

func (m *fakeMachine) removePort(p Port) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.tree, func(path, _ string) bool { return strings.HasPrefix(path, p.file("")) })
}

func (m *fakeMachine) read(path string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if text, ok := m.tree[path]; ok {
		return text, nil
	}
	return "", fs.ErrNotExist
}

func (m *fakeMachine) list(dir string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reads++
	names := map[string]bool{}
	for path := range m.tree {
		if rest, ok := strings.CutPrefix(path, dir+"/"); ok {
			name, _, _ := strings.Cut(rest, "/")
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (m *fakeMachine) listings() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reads
}

func (m *fakeMachine) agent(p Port) *fakeConn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.agents[p]
}

func (m *fakeMachine) open(p Port, r role) (conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &fakeConn{
		m: m, port: p, role: r,
		in: make(chan *packet, 1024), out: make(chan packet, 16), fail: make(chan error, 2),
	}
	if r == roleAgent {
		if m.agents[p] != nil {
			return nil, ErrClassHeld
		}
		m.agents[p] = c
	}
	return c, nil
}

type fakeConn struct {
	m    *fakeMachine
	port Port
	role role
	in   chan *packet
	out  chan packet // an agent's replies, with the address they went to
	fail chan error
}

func (c *fakeConn) send(to address, mad []byte, _ time.Duration) error {
	if c.m.needsGRH && !to.global {
		return fmt.Errorf("send a MAD: %w", syscall.EINVAL)
	}
	if c.role == roleAgent {
		c.out <- packet{mad: mad, from: to}
	} else if p := c.m.subnet(to, slices.Clone(mad)); p != nil {
		c.in <- p
	}
	return nil
}

func (c *fakeConn) receive(timeout time.Duration) (*packet, error) {
	var timer <-chan time.Time
	if timeout != forever {
		timer = time.After(timeout)
	}
	select {
	case p := <-c.in:
		return p, nil
	case err := <-c.fail:
		return nil, err
	case <-timer:
		return nil, nil
	}
}

func (c *fakeConn) interrupt() { c.fail <- errInterrupted }

func (c *fakeConn) close() {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	if c.role == roleAgent {
		delete(c.m.agents, c.port)
	}
}
