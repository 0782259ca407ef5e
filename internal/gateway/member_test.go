package gateway_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/scsi"
)

var seeds = flag.Int("seeds", 20, "how many histories of faults to try")

const lease = 3 * time.Second

// write is a host's command.
type write struct {
	through        *client
	sent, admitted time.Time
	revision       uint64
}

func newWorld(t *testing.T, seed uint64, gateways int) *world {
	w := &world{T: t, over: make(chan struct{}), random: rand.New(rand.NewPCG(seed, 0)), beats: map[string][]byte{}, inForce: map[*client]uint64{}}
	t.Cleanup(func() {
		close(w.over)
		w.running.Wait()
	})
	for number := range gateways {
		w.running.Go(func() {
			for w.sleep(w.upTo(lease)) {
				w.serve(number)
			}
		})
	}
	return w
}

// serve is one run of a gateway. It need not wait for the last one's end, as after a kill.
func (w *world) serve(number int) {
	w.mu.Lock()
	c := &client{world: w, address: fmt.Sprint(number, "/", len(w.clients)), nudged: make(chan struct{}, 1), writing: map[uint64]int{}}
	w.clients = append(w.clients, c)
	w.mu.Unlock()
	log := logrus.New()
	log.SetOutput(io.Discard)
	m, err := gateway.Join(w.Context(), c, gateway.Options{
		Number: number, Lease: lease, Log: log,
		Ports: func() []scsi.PortID { return []scsi.PortID{scsi.PortID(number + 1)} },
		Pulse: func() { c.outwait(&c.wakes) },
	})
	defer w.running.Go(func() {
		c.drain(^uint64(0))
		_ = m.Resign() // The others fence one that cannot.
	})
	if err != nil {
		return
	}
	loaded := m.Load().Revision
	c.adopt(loaded)
	w.sleep(w.upTo(lease / 3))
	m.Watch(loaded, func(doc scsi.ReservationDocument, applied func(error)) {
		w.running.Go(func() {
			c.outwait(&c.wakes)
			c.adopt(doc.Revision)
			c.drain(doc.Revision)
			applied(nil)
		})
	})
	for m.Err() == nil && w.sleep(w.upTo(lease/4)) {
		if w.chance(8) == 0 {
			c.change(m)
		} else {
			w.running.Go(func() { c.write(m.Gate()) })
		}
	}
}

func (c *client) adopt(revision uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.revision = max(c.revision, revision)
}

// drain waits for the writes that were admitted under older revisions.
func (c *client) drain(revision uint64) {
	for older := true; older; older = older && c.sleep(lease/20) {
		older = false
		c.mu.Lock()
		for under, count := range c.writing {
			older = older || under < revision && count != 0
		}
		c.mu.Unlock()
	}
}

func (c *client) change(m *gateway.Member) {
	c.mu.Lock()
	from, next := c.revision, &scsi.ReservationDocument{Revision: c.revision + 1}
	if c.random.IntN(3) == 0 {
		next = nil
	}
	c.mu.Unlock()
	c.running.Add(1)
	m.CompareAndSet(from, next, func(current scsi.ReservationDocument, err error) {
		defer c.running.Done()
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case err == nil:
			c.inForce[c], c.revision = max(c.inForce[c], current.Revision), max(c.revision, current.Revision)
			c.changes++
		case !errors.Is(err, scsi.ErrStaleRevision) && !errors.Is(err, syscall.EAGAIN):
			c.Errorf("a change failed for good: %v", err)
		}
	})
}

// write takes a command through the three stages, each of which can be slow.
func (c *client) write(gate gateway.Gate) {
	cmd := write{through: c, sent: time.Now()}
	c.outwait(&c.wakes)
	seen := time.Now()
	if c.chance(4) == 0 {
		c.sleep(c.upTo(lease))
	}
	c.outwait(&c.wakes)
	if time.Since(seen) > lease {
		return
	}
	c.mu.Lock()
	ticket, err := gate.Enter(true)
	cmd.admitted, cmd.revision = time.Now(), c.revision
	if err == nil {
		c.writing[cmd.revision]++
	}
	c.mu.Unlock()
	if err != nil {
		return
	}
	if c.chance(150) == 0 {
		c.sleep(c.upTo(6 * lease))
	}
	_ = c.call(&c.osdBack, func() { c.landLocked(cmd) })
	gate.Leave(ticket)
	c.mu.Lock()
	c.writing[cmd.revision]--
	c.mu.Unlock()
}

func (w *world) landLocked(cmd write) {
	select {
	case <-w.over: // Every delay has been cut short.
		return
	default:
	}
	for _, earlier := range w.landed {
		if earlier.through != cmd.through && earlier.admitted.Sub(cmd.sent) >= 3*lease {
			w.Errorf("a write through %s lands after one that %s admitted %s after it was sent",
				cmd.through.address, earlier.through.address, earlier.admitted.Sub(cmd.sent))
			break
		}
	}
	for origin, revision := range w.inForce {
		if origin != cmd.through && cmd.revision < revision {
			w.Errorf("a write under revision %d lands through %s after %s has answered for %d", cmd.revision, cmd.through.address, origin.address, revision)
		}
	}
	w.landed = append(w.landed, cmd)
}

// fault stalls or cuts off a recent client, or stops a service, for a time around one of the limits.
func (w *world) fault() {
	w.mu.Lock()
	c := w.clients[len(w.clients)-1-w.random.IntN(min(4, len(w.clients)))]
	w.mu.Unlock()
	ends := []*time.Time{&c.wakes, &c.wakes, &c.reachable, &w.osdBack, &w.monBack}
	w.prolong(ends[w.chance(len(ends))], w.upTo([]time.Duration{lease, 2 * lease, 5 * lease, 14 * lease}[w.chance(4)]))
}

// expectService waits for writes through that many gateways, and for a change of the reservations.
func (w *world) expectService(gateways int) {
	w.Helper()
	w.mu.Lock()
	from, changes := len(w.landed), w.changes
	w.mu.Unlock()
	for range 40 {
		w.sleep(lease)
		through := map[byte]bool{}
		w.mu.Lock()
		for _, cmd := range w.landed[from:] {
			through[cmd.through.address[0]] = true
		}
		changed := w.changes > changes
		w.mu.Unlock()
		if len(through) == gateways && changed {
			return
		}
	}
	w.Error("the gateways do not all serve")
}

func TestNoWriteIsStaleOrOutlivesAReservationChange(t *testing.T) {
	fences := 0
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gateways := 2 + int(seed%2)
				w := newWorld(t, seed, gateways)
				w.sleep(lease)
				for range 12 {
					w.fault()
					w.sleep(w.upTo(4 * lease))
				}
				w.sleep(15 * lease)
				w.expectService(gateways)
				w.mu.Lock()
				defer w.mu.Unlock()
				fences += w.fences
			})
		})
	}
	t.Log(fences, "fences")
}

func TestLossOfAnOSDFencesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, 3)
		w.expectService(3)
		w.prolong(&w.osdBack, 7*lease)
		w.sleep(7 * lease)
		w.expectService(3)
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.fences != 0 || len(w.clients) != 3 {
			t.Errorf("%d fences and %d clients", w.fences, len(w.clients))
		}
	})
}

// Commands that waited out such a stall may have been retried through a gateway that has yet to join.
func TestStallBeyondALeaseEndsEvenALoneMember(t *testing.T) {
	for stall, want := range map[time.Duration]error{lease / 2: nil, lease + lease/5: gateway.ErrStalled} {
		synctest.Test(t, func(t *testing.T) {
			c := &client{world: newWorld(t, 1, 0)}
			m, err := gateway.Join(t.Context(), c, gateway.Options{
				Lease: lease, Ports: func() []scsi.PortID { return nil }, Pulse: func() { c.outwait(&c.wakes) },
			})
			c.prolong(&c.wakes, stall)
			c.sleep(3 * lease)
			if _, refusal := m.Gate().Enter(false); err != nil || !errors.Is(m.Err(), want) || (refusal == nil) != (want == nil) {
				t.Errorf("after %s: joined with %v, ended with %v, and refuses with %v", stall, err, m.Err(), refusal)
			}
			if err := m.Resign(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestUnusableRecordIsLeftAlone(t *testing.T) {
	for _, text := range []string{"", "{}", "junk", `{"format":3,"version":1}`, `{"format":2,"version":1}`, `{"format":1,"version":1,"members":7}`} {
		w := &world{T: t, random: rand.New(rand.NewPCG(0, 0)), record: []byte(text), version: 1}
		m, err := gateway.Join(t.Context(), &client{world: w}, gateway.Options{Lease: lease})
		if !errors.Is(err, gateway.ErrRecord) || !errors.Is(m.Resign(), gateway.ErrRecord) || w.version != 1 {
			t.Errorf("%q: %v, and version %d", text, err, w.version)
		}
	}
}
