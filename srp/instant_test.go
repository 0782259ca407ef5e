package srp_test

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// instantDevice is an adapter that checks nothing and moves no data, as a real one
// does that at no cost to the CPU. Its pollers share nothing that is written.
type instantDevice struct {
	tb      testing.TB
	regions [][]byte // by key
	waiters []*instantWaiter
	srqs    []*instantSRQ
}

const instantSRQSize = 1 << 12

func (d *instantDevice) Info() srp.DeviceInfo {
	return srp.DeviceInfo{Name: "instant", Depths: srp.Depths{Outgoing: 16}, MaxWork: 1 << 14, MaxCQ: 1 << 16, MaxSRQ: instantSRQSize - 1, Vectors: 1}
}

func (d *instantDevice) Register(size int, _ srp.Access) (srp.Region, error) {
	region := instantRegion{storeio.Aligned(d.tb, size), srp.Key(len(d.regions))}
	d.regions = append(d.regions, region.bytes)
	return region, nil
}

func (d *instantDevice) NewWaiter(int) (srp.Waiter, error) {
	d.waiters = append(d.waiters, &instantWaiter{})
	return d.waiters[len(d.waiters)-1], nil
}

func (d *instantDevice) NewSRQ(int) (srp.SRQ, error) {
	d.srqs = append(d.srqs, &instantSRQ{})
	return d.srqs[len(d.srqs)-1], nil
}

func (d *instantDevice) Close() {}

// otherBytes is the size of the regions that hold no posted receive buffer.
func (d *instantDevice) otherBytes() (bytes int) {
	receiving := map[srp.Key]bool{}
	for _, q := range d.srqs {
		for i := q.taken; i < q.posted; i++ {
			receiving[q.receives[i%instantSRQSize].Buffer.Key] = true
		}
	}
	for key, region := range d.regions {
		if !receiving[srp.Key(key)] {
			bytes += len(region)
		}
	}
	return bytes
}

// instantRegion has addresses from 0, and its index for a key.
type instantRegion struct {
	bytes []byte
	key   srp.Key
}

func (r instantRegion) Bytes() []byte      { return r.bytes }
func (r instantRegion) Addr() uint64       { return 0 }
func (r instantRegion) LocalKey() srp.Key  { return r.key }
func (r instantRegion) RemoteKey() srp.Key { return r.key }
func (r instantRegion) Close()             {}

// instantWaiter stands for one poller, and counts what it has sent.
type instantWaiter struct {
	conns            []*instantConn
	answered, failed int
	moved            int // Bytes of RDMA.
	_                cpu.CacheLinePad
}

func (w *instantWaiter) NewCQ(int) (srp.CQ, error)    { return &instantCQ{waiter: w}, nil }
func (w *instantWaiter) Wait(int, time.Duration) bool { return false }
func (w *instantWaiter) Wake()                        {}
func (w *instantWaiter) Close()                       {}

type instantCQ struct {
	waiter      *instantWaiter
	completions []srp.Completion
	_           cpu.CacheLinePad
}

func (q *instantCQ) Poll(into []srp.Completion) int {
	n := copy(into, q.completions)
	q.completions = q.completions[:copy(q.completions, q.completions[n:])]
	return n
}

func (q *instantCQ) Arm()   {}
func (q *instantCQ) Close() {}

type instantSRQ struct {
	receives      [instantSRQSize]srp.Receive
	posted, taken uint
}

func (q *instantSRQ) PostReceives(batch []srp.Receive) error {
	for _, receive := range batch {
		q.receives[q.posted%instantSRQSize] = receive
		q.posted++
	}
	return nil
}

func (q *instantSRQ) Close() {}

// instantConn is a connection and its queue pair.
type instantConn struct {
	srp.ReceiveQueue // Never used, since there is an SRQ.

	device   *instantDevice
	host     uint64
	number   srp.QPNumber
	cq       *instantCQ
	srq      *instantSRQ
	accepted bool
}

func (c *instantConn) Request() srp.ConnRequest {
	login := wire.LoginRequest{
		Initiator: wire.NewPortID(0, c.host), Target: srptest.TargetID, MaxRequest: 8260, Immediate: true, ImmediateOffset: 68, Action: wire.KeepChannels,
	}
	return srp.ConnRequest{
		Device: c.device, Port: 1, Source: netip.IPv6Loopback(), Asked: srp.Depths{Outgoing: 4}, Private: login.Append(nil, wire.LayoutRDMACM),
	}
}

func (c *instantConn) Prepare(cfg srp.QPConfig) (srp.QP, error) {
	c.cq, c.srq = cfg.CQ.(*instantCQ), cfg.SRQ.(*instantSRQ)
	c.cq.waiter.conns = append(c.cq.waiter.conns, c)
	return c, nil
}

func (c *instantConn) Accept([]byte) error  { c.accepted = true; return nil }
func (c *instantConn) Reject([]byte) error  { return nil }
func (c *instantConn) Number() srp.QPNumber { return c.number }
func (c *instantConn) Disconnect()          {}
func (c *instantConn) Close()               {}

// arrive completes a message of the given length, of which only the start is copied.
func (c *instantConn) arrive(start []byte, length int) {
	receive := &c.srq.receives[c.srq.taken%instantSRQSize]
	c.srq.taken++
	copy(c.device.regions[receive.Buffer.Key][receive.Buffer.Addr:], start)
	c.cq.completions = append(c.cq.completions, srp.Completion{ID: receive.ID, QP: c.number, Length: uint32(length)})
}

func (c *instantConn) Post(batch []srp.Work) error {
	const statusOffset = 19
	w := c.cq.waiter
	for i := range batch {
		work := &batch[i]
		if work.Op != srp.OpSend {
			w.moved += int(work.Local.Length)
		} else {
			w.answered++
			if iu := c.device.regions[work.Local.Key][work.Local.Addr:]; wire.Type(iu[0]) != wire.TypeResponse || iu[statusOffset] != 0 {
				w.failed++
			}
		}
		if work.Signaled {
			c.cq.completions = append(c.cq.completions, srp.Completion{ID: work.ID, QP: c.number})
		}
	}
	return nil
}
