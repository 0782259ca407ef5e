package scsi_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const (
	historyClients = 4 // each its own nexus, on alternate lanes
	historyLength  = 25
	historyRounds  = 60
)

// dawdlingStore does each request whole, but only after others have had a chance to overtake it.
type dawdlingStore struct {
	backing.Store // completes small requests inline
	mu            sync.Mutex
}

func (s *dawdlingStore) Submit(q *backing.Queue, r *backing.Request) bool {
	go func() {
		for range rand.IntN(20) {
			runtime.Gosched()
		}
		s.mu.Lock()
		s.Store.Submit(q, r)
		s.mu.Unlock()
		q.Complete(r)
	}()
	return false
}

// verb is what a client does. Blocks hold one byte value each.
type verb uint8

const (
	verbRead verb = iota
	verbWrite
	verbSwap
	verbRegister
	verbReserve
	verbRelease
	verbPreempt
	verbPreemptAndAbort
	verbClear
	verbAskReservation
)

// call is an operation on the disk's first two blocks, or on its reservation.
type call struct {
	client       int
	verb         verb
	first, count int     // the blocks
	expect       [2]byte // by block
	value        byte
	kind         scsitest.ReserveType
	victim       int
}

type verdict uint8

const (
	verdictGood verdict = iota
	verdictMiscompare
	verdictConflict
	// verdictNotRun is a unit attention, which changes nothing.
	verdictNotRun
	// verdictAborted is a command that may or may not have run.
	verdictAborted
)

type reply struct {
	verdict verdict
	blocks  [2]byte
	holder  uint64 // the reservation's key
	kind    scsitest.ReserveType
}

func keyOf(client int) uint64 { return uint64(client + 1) }

func (c call) request() scsitest.Request {
	const sector, readReservation = scsitest.Sector, 1
	lba, key := uint64(c.first), keyOf(c.client)
	switch c.verb {
	case verbRead:
		return sector.Read(lba, uint32(c.count))
	case verbWrite:
		return sector.Write(lba, sector.Fill(c.value, c.count))
	case verbSwap:
		both := append(sector.Fill(c.expect[0], 1), sector.Fill(c.expect[1], 1)...)
		return sector.CompareAndWrite(lba, both[c.first*int(sector):][:c.count*int(sector)], sector.Fill(c.value, c.count))
	case verbRegister:
		return scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, key)
	case verbReserve:
		return scsitest.ReserveOut(scsitest.Reserve, c.kind, key, 0)
	case verbRelease:
		return scsitest.ReserveOut(scsitest.Release, c.kind, key, 0)
	case verbPreempt:
		return scsitest.ReserveOut(scsitest.Preempt, c.kind, key, keyOf(c.victim))
	case verbPreemptAndAbort:
		return scsitest.ReserveOut(scsitest.PreemptAndAbort, c.kind, key, keyOf(c.victim))
	case verbClear:
		return scsitest.ReserveOut(scsitest.Clear, 0, key, 0)
	case verbAskReservation:
	}
	return scsitest.ReserveIn(readReservation)
}

func (c call) decode(t *testing.T, result scsitest.Result) (r reply) {
	t.Helper()
	const miscompare = 0x0e1d00
	switch {
	case result.Status == scsi.StatusReservationConflict:
		r.verdict = verdictConflict
	case result.Status == scsi.StatusTaskAborted:
		r.verdict = verdictAborted
	case result.Code() == miscompare:
		r.verdict = verdictMiscompare
	case result.Code().Key() == scsitest.KeyUnitAttention:
		r.verdict = verdictNotRun
	case !result.Good():
		t.Errorf("%+v: %v", c, result)
	case c.verb == verbRead:
		for i := range c.count {
			r.blocks[c.first+i] = result.Data[i*int(scsitest.Sector)]
		}
	case c.verb == verbAskReservation && len(result.Data) > 8:
		r.holder, r.kind = binary.BigEndian.Uint64(result.Data[8:]), scsitest.ReserveType(result.Data[21])
	}
	return r
}

// sequentialDisk is the disk as if it ran one command at a time (SPC-4 5.13, SBC-3 5.2).
type sequentialDisk struct {
	blocks     [2]byte
	registered [historyClients]bool
	holder     uint64 // a key, or 0
	kind       scsitest.ReserveType
}

func (d sequentialDisk) apply(c call) (sequentialDisk, reply) {
	switch {
	case c.verb == verbAskReservation:
		return d, reply{holder: d.holder, kind: d.kind}
	case c.verb == verbRegister:
		d.registered[c.client] = true
		return d, reply{}
	case c.verb <= verbSwap && d.admits(c):
		return d.access(c)
	case c.verb > verbSwap && d.registered[c.client]:
		return d.reserveOut(c)
	default:
		return d, reply{verdict: verdictConflict}
	}
}

func (d sequentialDisk) admits(c call) bool {
	return d.holder == 0 || d.holder == keyOf(c.client) ||
		d.kind == scsitest.WriteExclusiveRegistrants && d.registered[c.client] ||
		d.kind != scsitest.ExclusiveAccess && c.verb == verbRead
}

func (d sequentialDisk) access(c call) (sequentialDisk, reply) {
	var r reply
	blocks := d.blocks[c.first:][:c.count]
	switch {
	case c.verb == verbRead:
		copy(r.blocks[c.first:], blocks)
	case c.verb == verbSwap && !bytes.Equal(blocks, c.expect[c.first:][:c.count]):
		r.verdict = verdictMiscompare
	default:
		copy(blocks, []byte{c.value, c.value})
	}
	return d, r
}

func (d sequentialDisk) reserveOut(c call) (sequentialDisk, reply) {
	key, preempts := keyOf(c.client), c.verb == verbPreempt || c.verb == verbPreemptAndAbort
	switch {
	case c.verb == verbReserve && d.holder != 0 && d.holder != key, preempts && !d.registered[c.victim]:
		return d, reply{verdict: verdictConflict}
	case c.verb == verbReserve, preempts && d.holder == keyOf(c.victim):
		d.holder, d.kind = key, c.kind
	case c.verb == verbRelease && d.holder == key:
		d.holder, d.kind = 0, 0
	case c.verb == verbClear:
		d = sequentialDisk{blocks: d.blocks}
	}
	if preempts {
		d.registered[c.victim] = false
	}
	return d, reply{}
}

var sequentialModel = porcupine.NondeterministicModel{
	Init: func() []any { return []any{sequentialDisk{}} },
	Step: func(state, input, output any) []any {
		disk, _ := state.(sequentialDisk)
		c, _ := input.(call)
		got, _ := output.(reply)
		next, want := disk.apply(c)
		switch {
		case got.verdict == verdictNotRun:
			return []any{disk}
		case got.verdict == verdictAborted:
			return []any{disk, next}
		case got == want:
			return []any{next}
		default:
			return nil
		}
	},
}

// dawdle runs a command, and often keeps its data back, so that others pass between its admission and the store.
func dawdle(conn *scsitest.Conn, request scsitest.Request, random *rand.Rand) scsitest.Result {
	request.HoldData = random.IntN(3) == 0
	cmd := conn.Start(request)
	if request.HoldData {
		time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond)
		cmd.Deliver()
	}
	return cmd.Await()
}

// recordHistory has every client make calls at once. next is given the blocks as the client last saw them.
func recordHistory(t *testing.T, seed uint64, next func(random *rand.Rand, c *call)) []porcupine.Operation {
	t.Helper()
	target := scsitest.New(t, scsitest.Options{Lanes: 2, Threads: true})
	disk := target.Disk("disk", scsitest.Config("disk", &dawdlingStore{Store: target.RAM(1 << 20)}))
	var conns []*scsitest.Conn
	for client := range historyClients {
		conns = append(conns, target.Host(fmt.Sprint(client), disk).Connect(client%2, 1))
	}
	history := make([]porcupine.Operation, historyClients*historyLength)
	var clock atomic.Int64
	var clients sync.WaitGroup
	for client, conn := range conns {
		clients.Go(func() {
			random, seen := rand.New(rand.NewPCG(seed, uint64(client))), [2]byte{}
			for i := client * historyLength; i < (client+1)*historyLength; i++ {
				c := call{client: client, value: byte(i + 1), expect: seen, first: random.IntN(2)}
				c.count = 1 + random.IntN(2-c.first)
				next(random, &c)
				began := clock.Add(1)
				r := c.decode(t, dawdle(conn, c.request(), random))
				history[i] = porcupine.Operation{ClientId: client, Input: c, Call: began, Output: r, Return: clock.Add(1)}
				if r.verdict == verdictGood && c.verb == verbRead {
					copy(seen[c.first:][:c.count], r.blocks[c.first:])
				} else if r.verdict == verdictGood && c.verb <= verbSwap {
					copy(seen[c.first:][:c.count], []byte{c.value, c.value})
				}
			}
		})
	}
	clients.Wait()
	return history
}

type outcome struct {
	verb    verb
	verdict verdict
}

// checkHistories also fails unless the histories have each of the outcomes that make them worth checking.
func checkHistories(t *testing.T, next func(*rand.Rand, *call), wanted ...outcome) {
	t.Helper()
	seen := map[outcome]int{}
	for seed := range uint64(historyRounds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			history := recordHistory(t, seed, next)
			linear := porcupine.CheckOperations(sequentialModel.ToModel(), history)
			for _, op := range history {
				c, _ := op.Input.(call)
				r, _ := op.Output.(reply)
				seen[outcome{c.verb, r.verdict}]++
				if !linear {
					t.Logf("%d-%d: %+v: %+v", op.Call, op.Return, c, r)
				}
			}
			if !linear {
				t.Fatal("the history is not linearizable")
			}
		})
		if t.Failed() {
			return
		}
	}
	for _, want := range wanted {
		if seen[want] == 0 {
			t.Errorf("no history has %+v", want)
		}
	}
}

func TestCompareAndWriteIsLinearizable(t *testing.T) {
	verbs := []verb{verbRead, verbRead, verbWrite, verbSwap, verbSwap, verbSwap}
	checkHistories(t, func(random *rand.Rand, c *call) { c.verb = verbs[random.IntN(len(verbs))] },
		outcome{verbSwap, verdictGood}, outcome{verbSwap, verdictMiscompare})
}

func TestReservationsAreLinearizable(t *testing.T) {
	// Each client keeps to one type, so that it never releases with the wrong one.
	kinds := [historyClients]scsitest.ReserveType{
		scsitest.WriteExclusive, scsitest.ExclusiveAccess, scsitest.WriteExclusiveRegistrants, scsitest.WriteExclusive,
	}
	verbs := []verb{
		verbRead, verbRead, verbRead, verbWrite, verbWrite, verbWrite, verbWrite, verbSwap, verbRegister, verbRegister, verbRegister,
		verbReserve, verbReserve, verbRelease, verbPreempt, verbPreemptAndAbort, verbClear, verbAskReservation,
	}
	checkHistories(t, func(random *rand.Rand, c *call) {
		c.verb, c.kind = verbs[random.IntN(len(verbs))], kinds[c.client]
		c.victim = (c.client + 1 + random.IntN(historyClients-1)) % historyClients
	}, outcome{verbWrite, verdictGood}, outcome{verbWrite, verdictConflict}, outcome{verbRead, verdictConflict},
		outcome{verbPreempt, verdictGood}, outcome{verbPreemptAndAbort, verdictGood})
}
