package srp_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/testing/allocs"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const (
	loadSize   = 4096
	loadDepth  = 32
	loadBlocks = 1 << 21
)

// traffic is a kind of 4 KiB command.
type traffic struct {
	name    string
	command wire.Command
}

func traffics() []traffic {
	direct := wire.Buffer{Format: wire.FormatDirect, List: wire.Descriptors{}.Append(wire.Descriptor{Addr: 1 << 20, Key: 1, Length: loadSize})}
	immediate := wire.Buffer{Format: wire.FormatImmediate, Data: make([]byte, loadSize)}
	cdb := func(opcode byte) []byte { return []byte{0: opcode, 8: loadSize / block, 9: 0} }
	return []traffic{
		{"read", wire.Command{CDB: cdb(0x28), In: direct}},
		{"write", wire.Command{CDB: cdb(0x2A), Out: direct}},
		{"write-immediate", wire.Command{CDB: cdb(0x2A), Out: immediate}},
	}
}

// layout shapes a driver. The zero value is one channel on one poller, at loadDepth.
type layout struct {
	pollers, channels int // Each host has up to four channels.
	depth             int // On each poller.
	reserved, limited bool
	// traced has a reader as fast as the daemon's, which loses what it cannot encode. With recorded, none is lost or encoded.
	traced, recorded bool
}

// driver steps a target that has no adapter.
type driver struct {
	tb      testing.TB
	target  *srp.Target
	device  *instantDevice
	loops   []func() srp.Progress // The control loop, then the pollers.
	logins  int
	feeders []*feeder
	trace   *activity.Trace // of a layout that is recorded
}

// newDriver serves a null disk.
func newDriver(tb testing.TB, kind traffic, shape layout) *driver {
	tb.Helper()
	server := scsi.NewServer()
	disk, err := server.NewDisk("null", scsi.DiskConfig{
		Identity: scsi.Identity{Vendor: "srptd", Model: "null", Serial: "1"}, Store: backing.NewNull(loadBlocks * block), BlockSize: block,
	})
	if err != nil {
		tb.Fatal(err)
	}
	if shape.limited {
		farAbove := scsi.Rate{CommandsPerSecond: 100e6, BytesPerSecond: 1 << 40}
		disk.SetRate(farAbove)
		server.SetHostRate("any", farAbove)
	}
	d := startDriver(tb, server, scsi.LUNMap{0: {Disk: disk}}, shape)
	for _, f := range d.feeders { // Takes the unit attentions, and touches every buffer.
		f.iu = kind.command.Append(nil, 68)
		_ = f.exchange(256 * len(f.conns))
	}
	if shape.traced || shape.recorded {
		d.startTrace(server, shape)
	}
	if shape.reserved {
		d.command(scsitest.ReserveOut(scsitest.Register, 0, 0, 1))
		d.command(scsitest.ReserveOut(scsitest.Reserve, scsitest.ExclusiveAccess, 1, 0))
	}
	return d
}

// startDriver starts a target and logs its hosts in.
func startDriver(tb testing.TB, server *scsi.Server, luns scsi.LUNMap, shape layout) *driver {
	tb.Helper()
	d, log := &driver{tb: tb, device: &instantDevice{tb: tb}}, logrus.New()
	log.SetOutput(io.Discard)
	d.target = srp.New(srp.Options{
		Server: server, Log: log, ID: srptest.TargetID, Pollers: shape.pollers,
		PortID: func(srp.GUID, int) (scsi.PortID, error) { return 1, nil },
		Drive:  func(step func() srp.Progress) { d.loops = append(d.loops, step) },
	})
	hosts := []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}, LUNs: luns}}
	d.target.SetPolicy(srp.Policy{Hosts: hosts, Credits: 128, LoginRate: 1000}, func() {}) // The daemon's defaults.
	d.target.Deliver(srp.Event{Kind: srp.EventDeviceAdded, Device: d.device})
	d.login(max(shape.channels, 1))
	for i, w := range d.device.waiters {
		d.feeders = append(d.feeders, &feeder{instantWaiter: w, step: d.loops[i+1], depth: cmp.Or(shape.depth, loadDepth)})
	}
	if len(d.feeders) != max(shape.pollers, 1) {
		tb.Fatalf("the target has %d pollers", len(d.feeders))
	}
	return d
}

func (d *driver) login(channels int) {
	for range channels {
		conn := &instantConn{device: d.device, host: uint64(1 + d.logins/4), number: srp.QPNumber(d.logins)}
		d.logins++
		d.target.Deliver(srp.Event{Kind: srp.EventConnect, Conn: conn})
		d.settle()
		if !conn.accepted {
			d.tb.Fatal("the login failed")
		}
	}
}

func (d *driver) settle() {
	for worked := true; worked; {
		worked = false
		for _, step := range slices.Clone(d.loops) {
			worked = step() == srp.Worked || worked
		}
	}
}

// command runs a request with data for the target, which must succeed.
func (d *driver) command(r scsitest.Request) {
	f := d.feeders[0]
	command := wire.Command{CDB: r.CDB, Out: wire.Buffer{Format: wire.FormatImmediate, Data: r.Out}}
	iu := command.Append(nil, 68)
	f.answered, f.failed = 0, 0
	f.conns[0].arrive(iu, len(iu))
	for d.settle(); f.answered == 0; d.settle() {
		time.Sleep(time.Millisecond) // A reservation is stored by another goroutine.
	}
	if f.failed > 0 {
		d.tb.Fatalf("command %x failed", r.CDB)
	}
}

// rate runs n commands on each poller, all at once, and returns the commands per second.
func (d *driver) rate(n int) float64 {
	var wg sync.WaitGroup
	run := func(f *feeder) {
		if err := d.exchange(f, n); err != nil {
			d.tb.Error(err)
		}
	}
	start := time.Now()
	for _, f := range d.feeders[1:] {
		wg.Go(func() { run(f) })
	}
	run(d.feeders[0])
	wg.Wait()
	elapsed := time.Since(start)
	if d.tb.Failed() {
		d.tb.FailNow()
	}
	return float64(n*len(d.feeders)) / elapsed.Seconds()
}

// allocations is the mean for a command on the first poller.
func (d *driver) allocations() float64 {
	const commands = 1000
	run := func() {
		if err := d.exchange(d.feeders[0], commands); err != nil {
			d.tb.Fatal(err)
		}
	}
	for range 30 { // The poller's lists grow to the most that is ever in flight.
		run()
	}
	return allocs.Steady(5, run) / commands
}

// feeder plays the hosts of one poller, and steps it.
type feeder struct {
	*instantWaiter
	step  func() srp.Progress
	iu    []byte
	depth int
}

// exchange has n commands at scattered blocks answered, dealt to the channels in
// turn. It fails unless all were good and asked for their RDMA.
func (f *feeder) exchange(n int) error {
	var space [68]byte
	header := space[:copy(space[:], f.iu)]
	f.answered, f.failed, f.moved = 0, 0, 0
	for sent, turn := 0, 0; f.answered < n; {
		for ; sent < min(n, f.answered+f.depth); sent++ {
			binary.BigEndian.PutUint64(header[8:], uint64(sent))
			binary.BigEndian.PutUint32(header[34:], uint32(sent)*7919*(loadSize/block)%loadBlocks)
			f.conns[turn].arrive(header, len(f.iu))
			turn++
			if turn == len(f.conns) {
				turn = 0
			}
		}
		if f.step() != srp.Worked {
			return fmt.Errorf("the poller is idle with %d commands outstanding", sent-f.answered)
		}
	}
	if len(f.iu) > loadSize {
		n = 0
	}
	if f.failed > 0 || f.moved != n*loadSize {
		return fmt.Errorf("%d commands failed, and RDMA moved %d bytes rather than %d", f.failed, f.moved, n*loadSize)
	}
	return nil
}

// BenchmarkPoller measures 4 KiB commands on one poller, at depth 32, with a null
// store and no adapter. It is the one to profile.
func BenchmarkPoller(b *testing.B) {
	for _, kind := range traffics() {
		b.Run(kind.name, func(b *testing.B) {
			d := newDriver(b, kind, layout{})
			b.ReportAllocs()
			b.ResetTimer()
			b.ReportMetric(d.rate(b.N), "commands/s")
		})
	}
}

func TestCommandsDoNotAllocate(t *testing.T) {
	for _, kind := range traffics() {
		for _, shape := range []layout{{}, {reserved: true}, {limited: true}, {recorded: true}, {pollers: 2, channels: 8}} {
			if n := newDriver(t, kind, shape).allocations(); n != 0 {
				t.Errorf("%s, %+v: %v allocations for each command", kind.name, shape, n)
			}
		}
	}
}
