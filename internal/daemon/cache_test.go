package daemon_test

import (
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
)

// cacheWatch is a store that notes whether its last write could be cached.
type cacheWatch struct {
	backing.Wrapper
	cached *atomic.Bool
}

func (s cacheWatch) Submit(q *backing.Queue, r *backing.Request) bool {
	if r.Op == backing.OpWrite {
		s.cached.Store(!r.Durable)
	}
	return s.Store.Submit(q, r)
}

func (h host) readWCE() {
	h.r.Helper()
	h.attentions(0)
	request := initiator.Read16(0, 0, 1, 24)
	request.CDB = [16]byte{0x1a, 0x08, 0x08, 0, 24}
	h.r.equal("MODE SENSE", h.do(request, make([]byte, 24)), "good")
}

func (h host) clearWCE() {
	h.r.Helper()
	h.attentions(0)
	list := [24]byte{4: 0x08, 5: 0x12}
	request := initiator.Write16(0, 0, 1, len(list))
	request.CDB = [16]byte{0x15, 0x10, 0, 0, byte(len(list))}
	h.r.equal("MODE SELECT", h.do(request, list[:]), "good")
}

func (r *rig) recordSaysAlwaysWriteback() bool {
	text, err := os.ReadFile(r.path("state/" + recordA))
	r.must(err)
	return strings.Contains(string(text), "always_writeback")
}

func TestRestartRemembersThatADiskHadNoCache(t *testing.T) {
	const pinned = "serial = 'imported'\n"
	for name, c := range map[string]struct {
		first, last string
		history     func(*rig)
		cached      bool
	}{
		"it always had one":        {writeback, writeback, func(r *rig) { r.login(12).readWCE() }, true},
		"it began without":         {"", writeback, func(*rig) {}, false},
		"a reload took it away":    {writeback, writeback, func(r *rig) { r.mustReload(fileAs("a", "")) }, false},
		"it has another's history": {writeback + pinned, writeback + pinned, func(*rig) {}, false},
		"a host turned it off": {writeback, writeback, func(r *rig) {
			r.login(12).clearWCE()
			r.await("the record", func() bool { return !r.recordSaysAlwaysWriteback() })
		}, false},
		"that could not be saved at first": {writeback, writeback, func(r *rig) {
			free := r.fillState(recordA)
			r.login(12).clearWCE()
			r.awaitProblem("a", "record is not up to date")
			free()
			r.await("the record", func() bool { return !r.recordSaysAlwaysWriteback() })
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var cached atomic.Bool
			r := newRig(t, fileAs("a", c.first))
			r.options = func(opts *daemon.Options) {
				opts.Wrap = func(_ config.Disk, store backing.Store) backing.Store {
					return cacheWatch{backing.Wrapper{Store: store}, &cached}
				}
			}
			c.history(r.start())
			r.configure(fileAs("a", c.last))
			r.restart()
			h := r.login(11)
			h.readWCE()
			for flushes, want := range []bool{c.cached, true} {
				r.equal("a write", h.write(0, 1), "good")
				if cached.Load() != want {
					t.Errorf("after %d flushes, a write is cached: %t", flushes, !want)
				}
				r.equal("a flush", h.flush(), "good")
			}
		})
	}
}
