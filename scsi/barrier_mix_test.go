package scsi_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// mix makes random moves on two lanes: commands of every attribute, task management,
// lost sessions, reloads, and single steps of lanes, transfers and stores.
//
// It checks that no write lands after its answer or after an abort of it was
// answered, and that everything ends while new work keeps coming.
type mix struct {
	*twoLanes
	random   *rand.Rand
	commands []*mixCommand
	pending  []answerable // not known to be answered
	delayed  []func()     // deliveries of data and answers
	aborts   []mixAbort
}

type mixCommand struct {
	*scsitest.Command
	conn    *scsitest.Conn
	request scsitest.Request
}

// mixAbort is a function and the commands that must never land once it is answered.
type mixAbort struct {
	*scsitest.Management
	victims func(*mixCommand) bool
	before  int // of mix.commands
}

// mixStamp starts each written block, and is followed by the command's index.
const mixStamp = 0x5354414d

func stampedBlocks(index, blocks int) []byte {
	block := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, mixStamp), uint32(index))
	return slices.Repeat(append(block, make([]byte, 504)...), blocks)
}

func (m *mix) oneIn(n int) bool { return m.random.IntN(n) == 0 }

func (m *mix) someConn() **scsitest.Conn {
	if m.oneIn(2) {
		return &m.a[m.random.IntN(2)]
	}
	return &m.b[m.random.IntN(2)]
}

func (m *mix) someRequest() scsitest.Request {
	const sector = scsitest.Sector
	lba, blocks := m.random.Uint64N(24), 1+m.random.IntN(16)
	data, key := stampedBlocks(len(m.commands), blocks), 1+m.random.Uint64N(2)
	switch m.random.IntN(16) {
	case 0, 1, 2:
		return sector.Read(lba, uint32(blocks))
	case 3:
		return sector.CompareAndWrite(lba, sector.Fill(0, 1), data[:sector])
	case 4:
		return scsitest.Unmap(scsitest.Range{LBA: lba, Blocks: 8}, scsitest.Range{Blocks: uint32(blocks)})
	case 5:
		return scsitest.WriteSame(lba, uint32(blocks), data[:sector], false)
	case 6:
		return sector.ORWrite(lba, sector.Fill(0, blocks))
	case 7:
		from, to := fmt.Sprint("disk", m.random.IntN(2)), fmt.Sprint("disk", m.random.IntN(2))
		return sector.ExtendedCopy(scsitest.NAA(from), scsitest.NAA(to), scsitest.Segment{From: lba, To: m.random.Uint64N(24), Blocks: 8})
	case 8:
		return scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, key)
	case 9:
		action := []scsitest.ReserveAction{scsitest.Reserve, scsitest.Clear, scsitest.PreemptAndAbort}[m.random.IntN(3)]
		return scsitest.ReserveOut(action, scsitest.WriteExclusiveRegistrants, key, 3-key)
	case 10:
		return scsitest.SynchronizeCache()
	default:
		return sector.Write(lba, data)
	}
}

func (m *mix) startCommand() {
	request := m.someRequest().On(scsi.LUN(m.random.IntN(2)))
	if m.oneIn(5) {
		request.Attribute = []scsi.Attribute{scsi.Ordered, scsi.HeadOfQueue}[m.random.IntN(2)]
	}
	request.Immediate, request.HoldData, request.Committed, request.HoldEnd = m.oneIn(3), m.oneIn(3), m.oneIn(2), m.oneIn(4)
	cmd := &mixCommand{conn: *m.someConn(), request: request}
	m.commands = append(m.commands, cmd)
	cmd.Command = cmd.conn.Start(request)
	m.pending = append(m.pending, cmd)
	if request.HoldData {
		m.delayed = append(m.delayed, cmd.Deliver)
	}
	if request.HoldEnd {
		m.delayed = append(m.delayed, cmd.End)
	}
}

func (m *mix) manage() {
	if len(m.commands) == 0 {
		return
	}
	chosen := m.commands[max(0, len(m.commands)-1-m.random.IntN(4))]
	conn, lun, function := *m.someConn(), chosen.request.LUN, scsi.AbortTask+scsi.Function(m.random.IntN(4))
	abort := mixAbort{Management: conn.Manage(function, lun, chosen.Tag), before: len(m.commands)}
	abort.victims = func(c *mixCommand) bool {
		own := c.conn.Host == conn.Host && (function != scsi.AbortTask || c == chosen)
		return c.request.LUN == lun && (own || function == scsi.LogicalUnitReset)
	}
	m.aborts, m.pending = append(m.aborts, abort), append(m.pending, abort)
}

func (m *mix) reconnect() {
	conns, lane := &m.a, m.random.IntN(2)
	if m.oneIn(2) {
		conns = &m.b
	}
	conns[lane].Close()
	conns[lane] = conns[lane].Host.Open(lane)
}

func (m *mix) reload() {
	changed, i := make(signal), m.random.IntN(2)
	m.pending = append(m.pending, changed)
	if m.oneIn(2) {
		luns := scsitest.LUNs(m.disks[:]...)
		luns[scsi.LUN(i)] = scsi.Mapping{Disk: m.disks[i], ReadOnly: m.oneIn(4)}
		(*m.someConn()).Host.Nexus.SetLUNs(luns, changed.done)
		return
	}
	cfg := scsitest.Config(fmt.Sprint("disk", i), m.stores[i])
	cfg.Writeback = m.oneIn(2)
	if err := m.disks[i].Configure(cfg, changed.done); err != nil {
		m.t.Fatal(err)
	}
}

// advance does one thing that is already owed.
func (m *mix) advance() {
	switch choice := m.random.IntN(6); {
	case choice < 3:
		m.Lanes[m.random.IntN(2)].Step()
	case choice < 5:
		m.stores[m.random.IntN(2)].ReleaseRandom()
	case len(m.delayed) > 0:
		i := m.random.IntN(len(m.delayed))
		deliver := m.delayed[i]
		m.delayed = slices.Delete(m.delayed, i, i+1)
		deliver()
	}
}

func (m *mix) move() {
	const busy = 24
	m.pending = slices.DeleteFunc(m.pending, answerable.Answered)
	switch choice := m.random.IntN(400); {
	case len(m.pending) >= busy || choice >= 100:
		m.advance()
	case choice < 3:
		m.manage()
	case choice < 5:
		m.reconnect()
	case choice < 7:
		m.reload()
	default:
		m.startCommand()
	}
}

// landed judges a change as it reaches a store.
func (m *mix) landed(change *backing.Request) {
	if len(change.Data) == 0 {
		return
	}
	if change.Data[0] == scsitest.Poison {
		m.t.Error("a buffer was written that holds nobody's data")
	}
	if binary.BigEndian.Uint32(change.Data) != mixStamp || m.rewriting() {
		return
	}
	index := int(binary.BigEndian.Uint32(change.Data[4:]))
	cmd := m.commands[index]
	if cmd.Command != nil && cmd.Answered() {
		m.t.Errorf("command %d lands after its answer, %v", index, cmd.Await())
	}
	for _, abort := range m.aborts {
		if index < abort.before && abort.victims(cmd) && abort.Answered() {
			m.t.Errorf("command %d lands after its abort was answered", index)
		}
	}
}

// rewriting reports whether a command is running that writes stamps which it has read.
func (m *mix) rewriting() bool {
	const orWrite, extendedCopy = 0x8b, 0x83
	return slices.ContainsFunc(m.commands, func(c *mixCommand) bool {
		opcode := c.request.CDB[0]
		return (opcode == orWrite || opcode == extendedCopy) && (c.Command == nil || !c.Answered())
	})
}

func TestRandomMixNeitherDeadlocksNorStarves(t *testing.T) {
	const moves, patience = 1500, 50_000
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &mix{twoLanes: newTwoLanes(t, scsitest.Options{Pool: 64 << 10}), random: rand.New(rand.NewPCG(seed, 0))}
			for _, store := range m.stores {
				store.Hold(store.Chance(0.7, faultstore.Any))
				store.Observe(m.landed)
			}
			for range moves {
				m.move()
			}
			owed := slices.Clone(m.pending)
			for i := 0; len(owed) > 0; i++ {
				if i == patience {
					t.Fatalf("%d things never end, the first being %+v", len(owed), owed[0])
				}
				m.move()
				owed = slices.DeleteFunc(owed, answerable.Answered)
			}
			if good := m.goodCommands(); good < 20 {
				t.Fatalf("only %d of %d commands succeeded, so little was tested", good, len(m.commands))
			}
		})
	}
}

func (m *mix) goodCommands() (good int) {
	for _, cmd := range m.commands {
		if cmd.Answered() && cmd.Await().Good() {
			good++
		}
	}
	return good
}

// Lanes on their own goroutines write without pause while their store, and then
// their right to write, is taken away.
func TestReloadsUnderLoad(t *testing.T) {
	r := newTwoLanes(t, scsitest.Options{Threads: true})
	var writable atomic.Pointer[faultstore.Store] // the store whose next write is announced on landed
	var forbidden [2]atomic.Bool
	landed := make(chan struct{}, 1)
	stores := [2]*faultstore.Store{r.stores[0], faultstore.New(r.RAM(twoLanesDiskSize), 1)}
	for i, store := range stores {
		store.Observe(func(*backing.Request) {
			if forbidden[i].Load() {
				t.Error("a write landed after the change that forbade it was done")
			}
			if writable.Load() == store && writable.CompareAndSwap(store, nil) {
				landed <- struct{}{}
			}
		})
	}
	defer keepWriting(r.a[0], r.a[0], r.a[1], r.a[1])()
	remap := func(readOnly bool) {
		changed := make(signal)
		r.a[0].Host.Nexus.SetLUNs(scsi.LUNMap{0: {Disk: r.disks[0], ReadOnly: readOnly}}, changed.done)
		r.Await(changed, "SetLUNs")
	}
	for round := range 50 {
		old, next, changed := round%2, 1-round%2, make(signal)
		forbidden[next].Store(false)
		if err := r.disks[0].Configure(scsitest.Config("disk0", stores[next]), changed.done); err != nil {
			t.Fatal(err)
		}
		r.Await(changed, "Configure")
		forbidden[old].Store(true)
		remap(true)
		forbidden[next].Store(true)
		r.a[round%2].Do(writeOf(0, 1))
		forbidden[next].Store(false)
		remap(false)
		writable.Store(stores[next])
		r.Await(landed, "writes to resume")
	}
}

// keepWriting writes through each connection until the function that it returns is called.
func keepWriting(conns ...*scsitest.Conn) (stop func()) {
	var stopping atomic.Bool
	stopped := make(chan struct{})
	for _, c := range conns {
		go func() {
			defer func() { stopped <- struct{}{} }()
			for !stopping.Load() {
				c.Do(writeOf(0, 1))
			}
		}()
	}
	return func() {
		stopping.Store(true)
		for range conns {
			<-stopped
		}
	}
}
