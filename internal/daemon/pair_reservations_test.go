package daemon_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
)

func (h host) reserveAs(kind scsitest.ReserveType, key uint64) {
	h.r.Helper()
	h.answers("RESERVE", scsitest.ReserveOut(scsitest.Reserve, kind, key, 0), "good")
}

func fence(key, victim uint64) scsitest.Request {
	return scsitest.ReserveOut(scsitest.PreemptAndAbort, scsitest.WriteExclusiveRegistrants, key, victim)
}

func TestFencedHostStaysFencedAfterAPowerCut(t *testing.T) {
	a, b := newPair(t, pairDisk)
	goodA, goodB, badA, badB := a.login(11), b.login(11), a.login(12), b.login(12)
	goodA.register(1)
	goodB.register(1)
	badA.register(2)
	badB.register(2)
	goodA.reserveAs(scsitest.WriteExclusiveRegistrants, 1)
	a.equal("the keys", goodA.keys()+goodB.keys(), "[1 1 2 2][1 1 2 2]")
	badA.writes(1, "good")
	goodB.answers("a fence through the standby", fence(1, 2), "good")
	badA.expect(0, "6/2a05 good")
	badA.writes(2, conflict)

	a.losePower()
	b.mount()
	report, err := b.client.Promote(b.ctx, admin.PromoteRequest{})
	b.must(err)
	b.mentions(fmt.Sprint(report.Warnings), "never demoted")
	badB.writes(3, conflict)
	goodB.writes(4, "good")

	a.start().await("health", func() bool { return a.problems() == "" })
	goodA, badA = a.login(11), a.login(12)
	b.switchTo(a)
	badA.writes(5, conflict)
	goodA.writes(6, "good")
	a.equal("the keys", goodA.keys(), "[1 1]")
}

func TestStandbyWithoutALinkChangesNothing(t *testing.T) {
	a, b := newPair(t, pairDisk)
	goodA, goodB, badA, badB := a.login(11), b.login(11), a.login(12), b.login(12)
	goodA.register(1)
	badA.register(2)
	badB.register(2)
	goodA.reserveAs(scsitest.WriteExclusiveRegistrants, 1)
	b.await("the standby to hear of it", func() bool { return b.disk("a").Reservation != "" })

	a.cable.setCut(true)
	goodA.answers("a fence that the standby cannot hear of", fence(1, 2), "good")
	goodA.writes(1, "good")
	badB.answers("a registration", scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, 3), noLink)
	b.equal("the keys", badB.keys(), noLink)
	a.awaitTrouble("unreachable")
	b.awaitTrouble("unreachable")
	a.equal("the groups", goodA.groups()+" "+goodB.groups(), "1:active 257:standby")

	a.switchTo(b)
	badB.writes(2, conflict)
	goodB.writes(3, "good")
	b.equal("the keys", goodB.keys(), "[1]")
}

func TestReservationFollowsItsHolderToTheNewPath(t *testing.T) {
	reserveUnit := scsitest.Request{CDB: []byte{0x16, 5: 0}}
	allPorts := scsitest.ReserveOut(scsitest.Register, 0, 0, 1)
	allPorts.Out[20] = 1 << 2
	for name, take := range map[string]func(active, standby host){
		"on the active path alone": func(active, _ host) {
			active.register(1)
			active.reserveAs(scsitest.WriteExclusive, 1)
		},
		"on both paths": func(active, standby host) {
			active.register(1)
			standby.register(1)
			active.reserveAs(scsitest.ExclusiveAccess, 1)
		},
		"on all target ports": func(active, _ host) {
			active.answers("REGISTER", allPorts, "good")
			active.r.equal("the keys", active.keys(), "[1 1]")
			active.reserveAs(scsitest.WriteExclusiveAll, 1)
		},
		"by RESERVE(6)": func(active, _ host) { active.answers("RESERVE(6)", reserveUnit, "good") },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t, pairDisk)
			holderA, holderB, otherA, otherB := a.login(11), b.login(11), a.login(12), b.login(12)
			take(holderA, holderB)
			a.switchTo(b)
			holderB.writes(1, "good")
			otherB.writes(2, conflict)
			b.switchTo(a)
			holderA.writes(3, "good")
			otherA.writes(4, conflict)
		})
	}
}

func TestModeBitsOutlastAPowerCut(t *testing.T) {
	a, b := newPair(t, pairDisk)
	// The control page, with SWP.
	protect := scsitest.Request{CDB: []byte{0x15, 0x10, 0, 0, 16, 0}, Out: make([]byte, 16)}
	h := a.login(11)
	outcome, page := h.ask(scsitest.Request{CDB: []byte{0x1a, 0x08, 0x0a, 0, 16, 0}, In: 16})
	a.equal("MODE SENSE", outcome, "good")
	copy(protect.Out[4:], page[4:])
	protect.Out[4+4] |= 1 << 3
	h.answers("MODE SELECT", protect, "good")
	a.losePower()
	b.takeOver()
	b.login(11).writes(1, "7/2702")
}

func TestFenceThroughTheStandbyWaitsForTheVictimsWrite(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	var armed atomic.Bool
	healed := make(chan struct{})
	heal := sync.OnceFunc(func() { close(healed) })
	defer heal()
	a.more = func(opts *daemon.Options) {
		opts.Wrap = func(_ config.Disk, store backing.Store) backing.Store {
			return &hangingStore{Wrapper: backing.Wrapper{Store: store}, inWrites: true, armed: &armed, healed: healed}
		}
	}
	a.startPair(b)
	good, bad := b.login(11), a.login(12)
	good.register(1)
	bad.register(2)
	good.reserveAs(scsitest.WriteExclusiveRegistrants, 1)
	armed.Store(true)
	_, err := bad.Start(a.ctx, initiator.Write16(0, 0, 1, 512), make([]byte, 512))
	a.must(err)
	a.await("the write to hang", func() bool { return a.status().Counters.Flows[0].StoreWait > 0 })
	good.answers("the fence", fence(1, 2), noLink)
	// A fence agent that looks must not find the victim gone while its write can still land.
	b.equal("the keys", good.keys(), noLink)
	looker := a.login(11)
	readKeys := initiator.Request{CDB: [16]byte{0x5e, 8: 64}, Direction: initiator.DataIn, Length: 64}
	a.equal("READ KEYS on the active path", looker.do(readKeys, make([]byte, 64)), "BUSY")
	heal()
	b.await("the keys", func() bool { return good.keys() == "[1]" })
}

func TestReservationsThatCannotBeSavedAreRefusedOnBothPaths(t *testing.T) {
	a, b := newPair(t, pairDisk)
	viaA, viaB := a.login(11), b.login(11)
	a.shell("mkdir -p vol/state/disks/name-a.reservations.tmp/x")
	viaA.answers("REGISTER", scsitest.ReserveOut(scsitest.Register, 0, 0, 1), "4/4400")
	viaB.answers("REGISTER", scsitest.ReserveOut(scsitest.Register, 0, 0, 1), "4/4400")
	a.shell("rm -r vol/state/disks/name-a.reservations.tmp")
	a.equal("the keys", viaA.keys()+viaB.keys(), "[][]")
}

// Hosts change their keys through both paths at once, while the roles and the link change under them.
// A key that got GOOD must be the host's from then on, until it asks for another.
func TestNoAcknowledgedKeyIsLost(t *testing.T) {
	a, b := newPair(t, pairDisk)
	ctx, stop := context.WithCancel(a.ctx)
	defer stop()
	var hosts sync.WaitGroup
	var acknowledged atomic.Int32
	for n := range byte(4) {
		// A registration would follow its host to the active path, so each has one on both.
		paths := []host{a.login(11 + n), b.login(11 + n)}
		for _, path := range paths {
			path.register(uint64(n+1) << 32)
		}
		for side, path := range paths {
			hosts.Go(func() {
				for key := uint64(n+1)<<32 | uint64(side+1)<<24; ctx.Err() == nil; key++ {
					if outcome, _ := path.ask(scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, key)); outcome != "good" {
						time.Sleep(5 * time.Millisecond)
						continue
					}
					keys := path.keys()
					for ; keys[0] != '[' && path.r.ctx.Err() == nil; keys = path.keys() {
						time.Sleep(5 * time.Millisecond)
					}
					if !slices.Contains(strings.Fields(strings.Trim(keys, "[]")), fmt.Sprint(key)) {
						t.Errorf("key %d got GOOD, and is not among %s", key, keys)
						return
					}
					acknowledged.Add(1)
				}
			})
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 6 {
		goal := acknowledged.Load() + 5 + random.Int32N(20)
		a.await("changes", func() bool { return acknowledged.Load() >= goal || t.Failed() })
		a.cable.setCut(round == 3)
		a.switchTo(b)
		a.cable.setCut(false)
		a, b = b, a
	}
	stop()
	hosts.Wait()
}
