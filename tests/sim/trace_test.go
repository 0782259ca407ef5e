package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
)

// checker names a promise.
type checker string

const (
	checkOnce      checker = "once"      // a command is answered once, or aborted, and touches the host no more
	checkLate      checker = "late"      // no write lands after its answer, abort or reset
	checkFence     checker = "fence"     // nor against a reservation, or a reload that has finished
	checkOvertake  checker = "overtake"  // a dead channel's write never lands on a later one
	checkOrder     checker = "order"     // ORDERED keeps its place
	checkAtomic    checker = "atomic"    // COMPARE AND WRITE is one act
	checkModel     checker = "model"     // reads and statuses agree with what landed
	checkDurable   checker = "durable"   // a power cut keeps what was promised
	checkCopy      checker = "copy"      // a copy leaves what its source held, segment after segment
	checkSize      checker = "size"      // a disk is used within its size, and hosts are told of a new one
	checkPersist   checker = "persist"   // a restart keeps the reservations that have APTPL, and no others
	checkIsolation checker = "isolation" // a host gets no bytes but those that it asked for and may see
	checkCredits   checker = "credits"   // every credit returns, and has a buffer behind it
	checkBuffers   checker = "buffers"   // memory stays under the limit, and all returns
	checkFabric    checker = "fabric"    // the adapter is never misused
	checkPeer      checker = "peer"      // a bad or dead peer's channel ends, and nobody else is blamed
	checkLogin     checker = "login"     // an allowed host gets in when nothing is wrong
	checkQuiet     checker = "quiet"     // once the faults stop, all work ends
	checkStall     checker = "stall"     // a hung disk holds up no host that does not use it
	checkPanic     checker = "panic"
)

type failure struct {
	checker checker
	text    string
}

// fail ends the seed.
func (w *world) fail(c checker, format string, args ...any) {
	panic(&failure{c, fmt.Sprintf(format, args...)})
}

func (w *world) must(err error) {
	if err != nil {
		w.fail(checkPanic, "the simulation itself failed: %v", err)
	}
}

// event is something that is counted and traced.
type event string

type counts map[event]int

func (c counts) String() string {
	var text strings.Builder
	for _, e := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&text, "%12d  %s\n", c[e], e)
	}
	return text.String()
}

// events are those that a sample of seeds must reach.
var events []event

func expected(name string) event {
	events = append(events, event(name))
	return event(name)
}

var (
	evDial        = expected("login: sent")
	evLogin       = expected("login: accepted")
	evClamped     = expected("login: read depth clamped")
	evFewCredits  = expected("login: given fewer credits")
	evClosed      = expected("channel: ended")
	evSubmit      = expected("command: sent")
	evGood        = expected("command: GOOD")
	evRefused     = expected("command: other status")
	evConflict    = expected("command: RESERVATION CONFLICT")
	evTaskAborted = expected("command: TASK ABORTED")
	evMiscompare  = expected("command: MISCOMPARE")
	evAborted     = expected("command: aborted silently")
	evLost        = expected("command: lost or forgotten")
	evRetry       = expected("command: lost write retried")
	evManaged     = expected("task management: complete")
	evOverStore   = expected("task management: sent with a write in the store")
	evPreempted   = expected("reservation: preempted")
	evLanded      = expected("write: landed")
	evDeadLanded  = expected("write: landed after its channel died")
	evSwapped     = expected("write: COMPARE AND WRITE landed")
	evOrdered     = expected("write: ORDERED landed")
	evReserved    = expected("write: landed under a reservation")
	evLent        = expected("store: memory lent to an adapter")
	evStoreError  = expected("store: request failed")
	evPowerCut    = expected("store: power cut")
	evRolledBack  = expected("store: block lost in a power cut")
	evOverlap     = expected("reload: policy during another")
	evPolicy      = expected("reload: policy")
	evConfigure   = expected("reload: disk")
	evKicked      = expected("operator: disconnect")
	evPortDown    = expected("fabric: port down")
	evDeviceLost  = expected("fabric: device lost")
	evQueueFailed = expected("fabric: queue failed")
	evLostReceive = expected("fabric: receive buffer lost")
	evNoMemory    = expected("fabric: memory refused")
	evVanished    = expected("peer: vanished")
	evSilent      = expected("peer: silent")
	evMisbehaved  = expected("peer: broke the protocol")
	evFlood       = expected("peer: login flood")
	evBystander   = expected("stall: a host went on beside hung disks")
	evPieces      = expected("stall: write in pieces")
	evPoolWait    = event("stall: buffer pool empty")
	evPoolFull    = expected("stall: pool could not grow")
	evShareWait   = expected("stall: share of the pool")
	evThrottled   = expected("stall: rate limit")
	evSendWait    = expected("stall: send queue")
	evReadWait    = expected("stall: read depth")
	evPoller      = expected("target: poller started")
	evShutdown    = expected("target: shut down under load")

	evCopyOffloaded = expected("copy: segment copied by the store")
	evCopyBuffered  = expected("copy: segment read and written")
	evCopyDeclined  = expected("copy: declined by the store")
	evCopyAcross    = expected("copy: across disks")
	evCopyMixed     = expected("copy: across block sizes")
	evCopyOverlaps  = expected("copy: onto its own source")
	evCopyConflict  = expected("copy: RESERVATION CONFLICT")
	evCopyAborted   = expected("copy: aborted")
	evCopyFailed    = expected("copy: failed on a disk")
	evCopyPartial   = expected("copy: ended between segments")

	evSaved          = expected("APTPL: saved")
	evSaveFailed     = expected("APTPL: save failed")
	evNotSaved       = expected("APTPL: command failed with its save")
	evRestarted      = expected("restart: after a shutdown")
	evKilled         = expected("restart: after a kill")
	evKilledSaving   = expected("restart: in the middle of a save")
	evSurvived       = expected("restart: reservation survived")
	evForgotten      = expected("restart: registrations without APTPL went")
	evReservedBefore = expected("restart: write landed under a reservation from before")

	evGrown       = expected("resize: grown")
	evShrunk      = expected("resize: shrunk")
	evShrunkUnder = expected("resize: shrunk under a request in the store")
	evToldOfSize  = expected("resize: unit attention")
	evOutOfRange  = expected("resize: command out of range")
	evCapacity    = expected("resize: READ CAPACITY")

	evLargeLanded = expected("4096-byte blocks: write landed")
	evLargeRead   = expected("4096-byte blocks: read")

	_ = expected("refused: rate")
	_ = expected("refused: limit")
	_ = expected("refused: resources")
	_ = expected("refused: not_allowed")
)

// note counts an event and adds it to the trace. Only the number goes into the
// hash; about is for the reader.
func (w *world) note(e event, number int, about fmt.Stringer) {
	const prime = 0x100000001b3
	w.counts[e]++
	for _, n := range [...]int{int(w.step), len(e), int(e[len(e)-1]), number} {
		w.hash = (w.hash ^ uint64(n)) * prime
	}
	switch {
	case w.trace == nil:
	case about == nil:
		fmt.Fprintf(w.trace, "%6d %s (%d)\n", w.step, e, number)
	default:
		fmt.Fprintf(w.trace, "%6d %s: %s\n", w.step, e, about)
	}
}

// accusations are the words by which the target's log blames a host.
var accusations = []string{"than it had credits", "reused tag", "the host sent", "indirect table", "refused a key", "posted no buffer"}

// Format implements logrus.Formatter. It reads the target's log and writes nothing.
func (w *world) Format(entry *logrus.Entry) ([]byte, error) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%6d log: %s %v\n", w.step, entry.Message, entry.Data)
	}
	if entry.Level <= logrus.ErrorLevel {
		w.fail(checkBuffers, "the target logged: %s %v", entry.Message, entry.Data)
	}
	reason, _ := entry.Data["reason"].(string)
	if entry.Message == "login refused" {
		w.lastRefusal = reason
	}
	if serial, ok := entry.Data["channel"].(uint64); ok && entry.Message == "channel ended" {
		c := w.arrivals[serial-1]
		c.markDead(w.step)
		for _, words := range accusations {
			if !c.bad && strings.Contains(reason, words) {
				w.fail(checkPeer, "%s kept the rules, and was ended because %s", c, reason)
			}
		}
	}
	return nil, nil
}
