package daemon_test

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/host/initiator"
)

const (
	writeback  = "cache = 'writeback'\n"
	writeError = "4/4400"
)

// cachedWrite returns a host whose write to disk a is cached, in a store whose next flush fails.
func cachedWrite(t *testing.T) (*rig, host) {
	t.Helper()
	r := newRig(t, fileAs("a", writeback)).start()
	h := r.login(11)
	r.equal("a flush, after which writes are cached", h.flush(), "good")
	r.equal("a write", h.write(0, 1), "good")
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	r.must(err)
	defer null.Close()
	descriptors, err := os.ReadDir("/proc/self/fd")
	r.must(err)
	for _, entry := range descriptors {
		if to, _ := os.Readlink("/proc/self/fd/" + entry.Name()); to == r.path("a.img") {
			fd, err := strconv.Atoi(entry.Name())
			r.must(errors.Join(err, unix.Dup3(int(null.Fd()), fd, unix.O_CLOEXEC)))
		}
	}
	return r, h
}

func (h host) flush() string {
	h.attentions(0)
	return h.do(initiator.Request{CDB: [16]byte{0x35}}, nil)
}

func (h host) expectFlushesToFailUntilReopen() {
	h.r.Helper()
	h.r.equal("a flush", h.flush(), writeError)
	h.r.mentions(h.r.disk("a").Problem, "flush failed")
	h.r.must(h.r.act(admin.Reopen, "a"))
	h.r.equal("a flush after the reopen", h.flush(), "good")
}

func TestFailedFlushOutlastsARestartUntilReopen(t *testing.T) {
	r, _ := served(t)
	dir, err := state.Open(r.path("state"))
	r.must(err)
	r.must(errors.Join(dir.SetFlushFailed(state.NameKey("a"), true), dir.Close()))
	h := r.start().login(11)
	r.equal("a write", h.write(0, 2), "4/4400")
	r.mentions(r.disk("a").Problem, "flush failed", "srptd disk reopen a")

	r.must(r.act(admin.Reopen, "a"))
	h.attentions(0)
	r.equal("a write", h.write(0, 3), "good")
	r.equal("the problem", r.disk("a").Problem, "")
}

func TestFlushThatFailsInAReloadLasts(t *testing.T) {
	for name, next := range map[string]string{"cache": "", "direct": writeback + "direct = 'off'", "read-only": writeback + "read_only = true"} {
		t.Run(name, func(t *testing.T) {
			r, h := cachedWrite(t)
			report, err := r.reload(fileAs("a", next))
			r.must(err)
			r.mentions(strings.Join(report.Warnings, "\n"), "flush failed", "srptd disk reopen a")
			h.expectFlushesToFailUntilReopen()
		})
	}
}

func TestFailedFlushLastsAlthoughItCouldNotBeSaved(t *testing.T) {
	r, h := cachedWrite(t)
	obstacle := r.path("state/disks/name-a.disk.tmp")
	r.must(os.MkdirAll(obstacle+"/full", 0o700))
	r.equal("a flush", h.flush(), writeError)
	r.must(os.RemoveAll(obstacle))
	r.failsWith(r.act(admin.TakeOffline, "a"), "was lost")
	r.must(r.act(admin.PutOnline, "a"))
	h.expectFlushesToFailUntilReopen()
}

func TestOnlyANewIdentityLeavesAFailedFlushBehind(t *testing.T) {
	r, h := cachedWrite(t)
	r.equal("a flush", h.flush(), writeError)
	r.must(r.act(admin.Adopt, "a"))
	r.equal("a flush of the same disk", h.flush(), writeError)
	_, err := r.client.Disk(r.ctx, admin.DiskRequest{Name: "a", Action: admin.Adopt, NewIdentity: true, Force: true})
	r.must(err)
	r.equal("a flush of the new disk", h.flush(), "good")
}
