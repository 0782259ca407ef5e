package daemon_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// The answers of a port that carries no data, and of a standby that cannot reach the active machine.
const (
	inStandby, inTransition, noLink = "2/040b", "2/040a", "2/0401"
)

const pairSecret = "a secret of at least thirty-two characters"

// machine is a rig that is one of a pair. The shared volume is "mounted" while $D/vol is a link to it.
type machine struct {
	*rig
	volume string
	ends   [2]string
	cable  *cable
	// more, if set, changes the options of each start.
	more func(*daemon.Options)
}

// cable carries the link. While it is cut it loses all that is sent, as a dead switch does.
type cable struct {
	mu  sync.Mutex
	cut bool
}

func (c *cable) setCut(cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cut = cut
}

func (c *cable) isCut() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cut
}

func (c *cable) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if c.isCut() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return cableConn{conn, c}, err
}

type cableConn struct {
	net.Conn
	cable *cable
}

func (c cableConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.cable.isCut() || err != nil {
			return n, err
		}
	}
}

func (c cableConn) Write(p []byte) (int, error) {
	if c.cable.isCut() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func sharedDisk(name, extra string) string {
	return fmt.Sprintf("[[disk]]\nname = '%s'\npath = '$D/vol/%[1]s.img'\n%s\n", name, extra)
}

var pairDisk = sharedDisk("a", small) + hostTable("all", "any", "0 = 'a'")

// newMachines configures two machines, and starts neither. The first to start is side 0.
func newMachines(t *testing.T, toml string) (a, b *machine) {
	t.Helper()
	first := newRig(t, "")
	dir := first.path("other")
	second := &rig{T: t, ctx: first.ctx, dir: dir, client: admin.NewClient(filepath.Join(dir, "admin.sock"))}
	t.Cleanup(second.stop)
	// All of 127/8 is loopback, so tests that run at once need not share an address.
	network := fmt.Sprintf("127.%d.%d.", 1+rand.N(250), rand.N(256))
	ends, link := [2]string{network + "1:5560", network + "2:5560"}, new(cable)
	a, b = &machine{rig: first, ends: ends}, &machine{rig: second, ends: [2]string{ends[1], ends[0]}}
	for _, m := range []*machine{a, b} {
		m.volume, m.cable = first.path("volume"), link
		m.must(os.MkdirAll(m.volume, 0o700))
		m.must(os.MkdirAll(m.dir, 0o700))
		m.must(os.WriteFile(m.path("pair.key"), []byte(pairSecret), 0o600))
		m.configure(toml)
		m.options = func(opts *daemon.Options) {
			opts.DialPeer = m.cable.dial
			if m.more != nil {
				m.more(opts)
			}
		}
	}
	return a, b
}

// newPair returns an active machine and its standby, in touch.
func newPair(t *testing.T, toml string) (a, b *machine) {
	t.Helper()
	a, b = newMachines(t, toml)
	a.startPair(b)
	return a, b
}

func (m *machine) startPair(standby *machine) {
	m.Helper()
	m.start()
	standby.start()
	m.mount()
	m.must(m.promote(admin.PromoteRequest{Init: true}))
	m.awaitHealth()
	standby.awaitHealth()
}

func (m *machine) configure(toml string) {
	head := fmt.Sprintf("state_dir = '$D/vol/state'\nsocket = '$D/admin.sock'\n[pair]\nmachines = ['%s', '%s']\nkey_file = '$D/pair.key'\nlocal_dir = '$D/local'\n",
		m.ends[0], m.ends[1])
	m.must(os.WriteFile(m.path("srptd.toml"), []byte(strings.ReplaceAll(head+toml, "$D", m.dir)), 0o600))
}

func (m *machine) reload(toml string, force bool) {
	m.Helper()
	m.configure(toml)
	_, err := m.client.Reload(m.ctx, admin.ReloadRequest{Force: force})
	m.must(err)
}

func (m *machine) mount() {
	m.Helper()
	m.must(os.Symlink(m.volume, m.path("vol")))
}

// unmount fails, as umount would, while the process has anything on the volume open.
func (m *machine) unmount() {
	m.Helper()
	m.equal("what is open on the volume", m.openOnVolume(), "")
	m.must(os.Remove(m.path("vol")))
}

func (m *machine) openOnVolume() (open string) {
	links, err := filepath.Glob("/proc/self/fd/*")
	m.must(err)
	for _, link := range links {
		if path, _ := os.Readlink(link); strings.HasPrefix(path, m.volume) {
			open += path + " "
		}
	}
	return open
}

func (m *machine) promote(request admin.PromoteRequest) error {
	_, err := m.client.Promote(m.ctx, request)
	return err
}

func (m *machine) demote() error {
	_, err := m.client.Demote(m.ctx, admin.DemoteRequest{})
	return err
}

func (m *machine) takeOver() {
	m.Helper()
	m.mount()
	m.must(m.promote(admin.PromoteRequest{}))
}

// switchTo is a planned switch.
func (m *machine) switchTo(other *machine) {
	m.Helper()
	m.must(m.demote())
	m.unmount()
	other.takeOver()
}

// losePower leaves both directories as they were while the daemon ran.
func (m *machine) losePower() {
	m.Helper()
	m.cable.setCut(true)
	// A file that is being replaced may vanish under cp.
	const copyAll = "copy() { cp -aT $1 $2 || cp -aT $1 $2 || cp -aT $1 $2; }; copy vol/state state.crashed; copy local local.crashed"
	m.shell(copyAll)
	m.stop()
	m.shell("rm -r vol/state local; mv state.crashed vol/state; mv local.crashed local")
	m.unmount()
	m.cable.setCut(false)
}

func (m *machine) pair() admin.Pair { return *m.status().Pair }

func (m *machine) awaitHealth() {
	m.Helper()
	m.await("health", func() bool { return m.problems() == "" })
}

func (m *machine) awaitTrouble(part string) {
	m.Helper()
	m.await(part, func() bool { return strings.Contains(m.problems(), part) })
}

func (m *machine) expectRole(role admin.Role) {
	m.Helper()
	m.equal("the role", string(m.pair().Role), string(role))
}

// tryLogin uses the IDs that the machine's status gives.
func (m *machine) tryLogin(n byte) (host, error) {
	status := m.status()
	idExt, _ := strconv.ParseUint(status.IDExt, 16, 64)
	controller, _ := strconv.ParseUint(status.IOCGUID, 16, 64)
	return m.loginTo(n, wire.NewPortID(idExt, controller))
}

func (m *machine) loginTo(n byte, target wire.PortID) (host, error) {
	from := m.memory.NewHost(memfabric.HostConfig{IP: netip.AddrFrom4([4]byte{192, 0, 2, n}), GUID: srp.GUID(n) << 8})
	c, err := initiator.Login(m.ctx, from.Dialer(m.device, 1), initiator.Options{Target: target, Profile: initiator.Linux()})
	if err == nil {
		m.channels = append(m.channels, c)
	}
	return host{c, m.rig}, err
}

func (m *machine) login(n byte) host {
	m.Helper()
	h, err := m.tryLogin(n)
	m.must(err)
	h.attentions(0)
	return h
}

// ask returns the outcome of a command to LUN 0 that has met no unit attention, and its data.
func (h host) ask(r scsitest.Request) (outcome string, data []byte) {
	h.r.Helper()
	request, data := initiator.Request{Direction: initiator.DataIn, Length: r.In}, make([]byte, r.In)
	if r.Out != nil {
		request, data = initiator.Write16(0, 0, 1, len(r.Out)), r.Out
	} else if r.In == 0 {
		request.Direction = initiator.NoData
	}
	request.CDB = [16]byte{}
	copy(request.CDB[:], r.CDB)
	for {
		outcome = h.do(request, data)
		if !strings.HasPrefix(outcome, "6/") && outcome != "BUSY" {
			return outcome, data
		}
	}
}

func (h host) answers(what string, r scsitest.Request, want string) {
	h.r.Helper()
	got, _ := h.ask(r)
	h.r.equal(what, got, want)
}

func (h host) writes(fill byte, want string) {
	h.r.Helper()
	h.answers("a write", scsitest.BlockSize(512).Write(0, scsitest.BlockSize(512).Fill(fill, 1)), want)
}

func (h host) register(key uint64) {
	h.r.Helper()
	h.answers("REGISTER", scsitest.ReserveOut(scsitest.Register, 0, 0, key), "good")
}

func (h host) keys() string {
	h.r.Helper()
	outcome, data := h.ask(scsitest.ReserveIn(0))
	if outcome != "good" {
		return outcome
	}
	var keys []uint64
	for list := data[8 : 8+binary.BigEndian.Uint32(data[4:])]; len(list) > 0; list = list[8:] {
		keys = append(keys, binary.BigEndian.Uint64(list))
	}
	return fmt.Sprint(keys)
}

// groups lists the target port groups as "port:state".
func (h host) groups() string {
	h.r.Helper()
	outcome, data := h.ask(scsitest.Request{CDB: []byte{0xa3, 0x0a, 8: 1, 11: 0}, In: 256})
	h.r.equal("REPORT TARGET PORT GROUPS", outcome, "good")
	var groups []string
	for list := data[4 : 4+binary.BigEndian.Uint32(data)]; len(list) > 0; list = list[12:] {
		groups = append(groups, fmt.Sprintf("%d:%s", binary.BigEndian.Uint16(list[2:]), map[byte]string{0: "active", 2: "standby", 0xf: "transitioning"}[list[0]&0xf]))
	}
	return strings.Join(groups, " ")
}

// look is all by which a host knows the disk at a LUN.
func (h host) look(lun int) string {
	h.r.Helper()
	h.attentions(lun)
	serial, err := h.Serial(h.r.ctx, initiator.LUN(lun))
	if err != nil {
		return "none"
	}
	capacity, err := h.Capacity(h.r.ctx, initiator.LUN(lun))
	if err != nil {
		return "none"
	}
	return fmt.Sprint(serial, capacity)
}
