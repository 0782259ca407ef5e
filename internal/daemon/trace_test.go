package daemon_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/srp/wire"
)

// tracer reads a trace through the admin socket, and only when it is asked to.
type tracer struct {
	r     *rig
	lines *json.Decoder
	leave context.CancelFunc
}

func (r *rig) trace(filter activity.Filter) tracer {
	r.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	lines, feed := io.Pipe()
	r.Cleanup(func() { _ = lines.Close() })
	go func() { _ = feed.CloseWithError(r.client.Trace(ctx, filter, feed)) }()
	t := tracer{r, json.NewDecoder(lines), cancel}
	if !t.line().Begun {
		r.Fatal("the trace has no beginning")
	}
	return t
}

func (t tracer) line() (line activity.Line) {
	t.r.Helper()
	t.r.must(t.lines.Decode(&line))
	return line
}

// expect takes lines in any order, since pollers end their commands apart from each other.
func (t tracer) expect(want ...string) {
	t.r.Helper()
	var all string
	for range want {
		c := admin.CommandOf(t.line())
		all += fmt.Sprintf("<%s %s %s: %s%s, %d>", c.Host, c.Disk, c.What(), c.Status, c.SenseCode, c.Bytes)
	}
	for _, line := range want {
		t.r.mentions(all, "<"+line+">")
	}
}

// event waits for a line of the log, and returns its fields.
func (r *rig) event(message string) (fields string) {
	r.Helper()
	r.await(message, func() bool {
		for _, entry := range r.logged.AllEntries() {
			if entry.Message == message {
				fields = fmt.Sprint(entry.Data)
			}
		}
		return fields != ""
	})
	return fields
}

var twoOfEach = diskTable("a", small) + diskTable("b", small) +
	hostTable("h1", "192.0.2.11", "0 = 'a', 1 = 'b'") + hostTable("h2", "192.0.2.12", "0 = 'a'")

func TestTraceShowsWhatItsFilterTakes(t *testing.T) {
	r := newRig(t, twoOfEach).start()
	all, ofHost, ofDisk := r.trace(activity.Filter{Errors: true}), r.trace(activity.Filter{Host: "h2"}), r.trace(activity.Filter{Disk: "b"})
	h1, err := r.tryLogin(11, initiator.Linux())
	r.must(err)
	h2, err := r.tryLogin(12, initiator.Linux())
	r.must(err)
	h1.write(1, 7)
	h1.write(1, 7)
	h1.write(5, 7)
	r.must(h2.Manage(r.ctx, wire.ResetLUN, initiator.LUN(0), 0))
	const attention, reset = "h1 b WRITE(16) lba=0 blocks=1: CHECK CONDITION06/29/00, 0", "h2 a LOGICAL UNIT RESET: FUNCTION COMPLETE, 0"
	all.expect(attention, "h1  WRITE(16) lba=0 blocks=1: CHECK CONDITION05/25/00, 0", reset)
	ofHost.expect(reset)
	ofDisk.expect(attention, "h1 b WRITE(16) lba=0 blocks=1: GOOD, 512")
	r.mentions(r.event("reset"), "host:h2", "disk:a", "initiator:0x")
}

func TestTraceRefuses(t *testing.T) {
	r := newRig(t, oneDisk).start()
	for want, filter := range map[string]activity.Filter{`no host "a"`: {Host: "a"}, `no disk "h1\n"`: {Disk: "h1\n"}} {
		err := r.client.Trace(r.ctx, filter, io.Discard)
		r.failsWith(err, want)
		if _, rejected := errors.AsType[*admin.RejectedError](err); !rejected {
			t.Errorf("%v is not a rejection", err)
		}
	}
	var last tracer
	for range activity.MaxTraces {
		last = r.trace(activity.Filter{})
	}
	r.failsWith(r.client.Trace(r.ctx, activity.Filter{}, io.Discard), "4 traces are running")
	last.leave()
	r.await("the reader's place to be free", func() bool {
		_, closed := io.Pipe()
		_ = closed.Close()
		return errors.Is(r.client.Trace(r.ctx, activity.Filter{}, closed), io.ErrClosedPipe)
	})
}

func TestStalledReaderDelaysNeitherHostsNorAStop(t *testing.T) {
	const commands = 3 * activity.RingSize
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	slow := r.trace(activity.Filter{})
	r.trace(activity.Filter{}) // never reads
	for range commands {
		h.expect(0, "good")
	}
	var read, lost uint64
	for read+lost < commands {
		if line := slow.line(); line.Lost == 0 {
			read++
		} else {
			lost += line.Lost
		}
	}
	// The login's last commands may have ended after the trace began.
	if lost == 0 || read+lost > commands+8 {
		t.Errorf("of %d commands, %d were read and %d lost", commands, read, lost)
	}
	end := make(chan string, 1)
	go func() {
		var line activity.Line
		for line.End == "" && slow.lines.Decode(&line) == nil {
			continue
		}
		end <- line.End
	}()
	r.stop()
	r.equal("the trace's end", <-end, "srptd is stopping")
}

// health returns the informational exception of LUN 0.
func (h host) health() string {
	h.attentions(0)
	outcome, page := h.ask(scsitest.Request{CDB: scsitest.Hex("4d 00 6f00 00 0000 000c 00"), In: 12})
	if outcome != "good" {
		return outcome
	}
	return fmt.Sprintf("%x", page[8:10])
}

func TestHealthTellsOfAFailedFlushUntilReopen(t *testing.T) {
	r, h := cachedWrite(t)
	r.equal("a flush", h.flush(), writeError)
	r.equal("the health", h.health(), "5d01")
	r.must(r.act(admin.Reopen, "a"))
	r.equal("the health after the reopen", h.health(), "0000")
	r.must(r.act(admin.TakeOffline, "a"))
	r.equal("the health of a disk that is offline", h.health(), "2/0403")
}

func TestStatusShowsFailedCommandsAndHealthAVanishedStore(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	r.equal("the health", h.health(), "0000")
	h.ask(scsitest.Sector.Read(1<<20, 1))
	status := r.status()
	if failed := status.Disks[0].FailedCommands; len(failed) != 1 || failed[0].Host != "h1" || failed[0].SenseCode != "05/21/00" {
		t.Errorf("the failed commands are %+v", failed)
	}
	r.mentions(status.Text(), "lba=1048576 blocks=1", "ILLEGAL REQUEST: logical block address out of range (05/21/00)")

	r.must(os.Truncate(r.path("a.img"), 0))
	r.await("the health page to tell of it", func() bool { return h.health() == "5d02" })
}

func TestBothMachinesOfAPairLogAFence(t *testing.T) {
	a, b := newPair(t, sharedDisk("a", small)+hostTable("good", "192.0.2.11", "0 = 'a'")+hostTable("bad", "192.0.2.12", "0 = 'a'"))
	good, bad := b.login(11), a.login(12)
	good.register(1)
	bad.register(2)
	good.reserveAs(scsitest.WriteExclusiveRegistrants, 1)
	good.answers("the fence", fence(1, 2), "good")
	for _, m := range []*machine{a, b} {
		m.mentions(m.event("host fenced"), "disk:a", "host:good", "key:0x1", "victim:bad", "victim_key:0x2", "victim_initiator:0x")
	}
}

func TestUpgradeEndsATraceAndSaysSo(t *testing.T) {
	u := newUpgrading(t, oneDisk)
	u.start()
	trace := u.trace(activity.Filter{})
	u.mustUpgrade()
	u.mentions(trace.line().End, "an upgrade has replaced the daemon")
	u.trace(activity.Filter{})
}
