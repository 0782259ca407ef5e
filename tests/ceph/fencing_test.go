//go:build rbd

package ceph

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
)

const (
	heldBlocks = 8
	stale      = 0x51
	fresh      = 0xf5
)

// throttled makes librbd send one write a second, so that a test can stop a
// gateway whose writes are past all its own checks.
func throttled(t *testing.T) string { return cluster.ConfigWith(t, "rbd_qos_write_iops_limit = 1") }

// holdWrites returns once writes of the first blocks wait within a throttled gateway's librbd.
func holdWrites(g *gateway, n byte) (writers *sync.WaitGroup) {
	g.Helper()
	for i := range byte(heldBlocks) {
		host{g, Path{n, i}}.expect(good, scsitest.TestUnitReady())
	}
	writers, first := new(sync.WaitGroup), make(chan string, heldBlocks)
	for i := range byte(heldBlocks) {
		writers.Go(func() { first <- host{g, Path{n, i}}.try(fill(uint64(i), stale)).Outcome })
	}
	if outcome := <-first; outcome != good {
		g.Fatal("the first write:", outcome)
	}
	eventually(g, "the other writes to arrive", func() bool { return g.inFlight()+len(first) >= heldBlocks-1 })
	return writers
}

// readHeld returns the blocks of holdWrites, of which some must be unwritten.
func readHeld(h host) []byte {
	h.Helper()
	data := h.expect(good, sector.Read(0, heldBlocks))
	if !bytes.Contains(data, sector.Fill(0, 1)) {
		h.Fatal("every write landed before the gateway was stopped, so the test shows nothing")
	}
	return data
}

// resume wakes a fenced gateway, and waits until it is back as another client.
// It comes back only once librbd has ended all of its requests.
func resume(g *gateway, client string, writers *sync.WaitGroup) {
	g.Helper()
	g.signal(syscall.SIGCONT)
	writers.Wait()
	eventually(g, "a new client", func() bool { return g.awaitPeers(1) != client })
}

func TestStoppedGatewayLandsNoStaleWrite(t *testing.T) {
	t.Parallel()
	a, b := pair(t, setup{lease: shortLease, cephConfig: throttled(t)}, setup{})
	client, idle := a.awaitPeers(1), a.host(2)
	idle.expect(good, scsitest.TestUnitReady())
	writers := holdWrites(a, 1)
	a.signal(syscall.SIGSTOP)

	h := b.host(1)
	readHeld(h)
	eventually(t, "the host's time to fail over", func() bool {
		c := b.disk().Ceph
		return !c.Writable || c.Fences != 0
	})
	h.expect(good, sector.Write(0, sector.Fill(fresh, heldBlocks)))
	if b.disk().Ceph.Fences == 0 {
		t.Error("a write was taken while a gateway was overdue and not fenced")
	}
	resume(a, client, writers)
	for lba := range uint64(heldBlocks) {
		h.expectBlock(lba, fresh)
	}
	if outcome := idle.try(scsitest.TestUnitReady()).Outcome; outcome != dropped {
		t.Errorf("an idle channel of the fenced gateway answers %s", outcome)
	}
	idle.expect(good, fill(0, 7))
	h.expectBlock(0, 7)
}

var fenceLine = regexp.MustCompile(`msg="host fenced" .* host=\S+ .* key=0x2 .* victim=[^?"]\S* .* victim_key=0x1`)

func TestHostFencedThroughOneGatewayCannotWriteThroughTheOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ stop, wrapped bool }{
		"running": {}, "stopped": {stop: true}, "running wrapped": {wrapped: true}, "stopped wrapped": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := pair(t, setup{lease: shortLease, wrapped: c.wrapped}, setup{cephConfig: throttled(t), wrapped: c.wrapped})
			client, victim, survivor := b.awaitPeers(1), b.host(1), a.host(2)
			victim.mustReserve(scsitest.RegisterAndIgnore, 1)
			victim.mustReserve(scsitest.Reserve, 0)
			survivor.mustReserve(scsitest.RegisterAndIgnore, 2)
			late := host{b, Path{1, heldBlocks}}
			late.expect(good, scsitest.TestUnitReady())
			writers := holdWrites(b, 1)
			if c.stop {
				b.signal(syscall.SIGSTOP)
				writers.Go(func() { late.try(fill(heldBlocks, stale)) })
			}
			readHeld(survivor)

			survivor.mustReserve(scsitest.PreemptAndAbort, 1)
			atFence := survivor.expect(good, sector.Read(0, heldBlocks+1))
			if c.stop {
				resume(b, client, writers)
			}
			writers.Wait()
			victim.expect(conflict, fill(0, 9))
			if !bytes.Equal(survivor.expect(good, sector.Read(0, heldBlocks+1)), atFence) {
				t.Error("a write of the fenced host landed after PREEMPT AND ABORT was answered")
			}
			eventually(t, "the gateway to log who fenced whom", func() bool { return fenceLine.MatchString(a.log()) })
			eventually(t, "the other to log that or, if it was off the image, what is left", func() bool {
				return fenceLine.MatchString(b.log()) || c.stop && strings.Contains(b.log(), `msg="reservations loaded" disk=shared keys=0x2 `)
			})
		})
	}
}

func TestKilledGatewayFencesItsEarlierRun(t *testing.T) {
	t.Parallel()
	g := launch(t, setup{number: 1, image: cluster.Image(t, 16*mib), lease: shortLease})
	g.awaitPeers(0)
	h, other := g.host(1), g.host(2)
	h.expect(good, fill(0, 1))
	h.expect(good, scsitest.Request{CDB: []byte{0x16, 5: 0}}) // RESERVE(6)
	other.expect(conflict, fill(0, 2))
	g.kill()
	g.start().awaitPeers(0)
	if fences := g.disk().Ceph.Fences; fences != 1 {
		t.Errorf("%d fences, want 1", fences)
	}
	other.expectBlock(0, 1) // The RESERVE ended with its nexus.

	h.mustReserve(scsitest.RegisterAndIgnore, 1)
	h.mustReserve(scsitest.Reserve, 0)
	g.stop()
	g.start().awaitPeers(0)
	if fences := g.disk().Ceph.Fences; fences != 1 {
		t.Errorf("%d fences after a clean stop, want 1", fences)
	}
	other.expect(conflict, fill(0, 2))
	h.expect(good, fill(0, 3))
}
