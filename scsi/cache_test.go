package scsi_test

import (
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func TestWritesAreCachedOnlyForAHostThatKnows(t *testing.T) {
	for name, c := range map[string]struct {
		history func(*rig, *scsitest.Conn)
		cached  bool
	}{
		"it has only logged in":  {func(*rig, *scsitest.Conn) {}, false},
		"it read another page":   {func(_ *rig, c *scsitest.Conn) { c.Must(ask("1a 08 0a00 ff 00")) }, false},
		"it read WCE":            {func(_ *rig, c *scsitest.Conn) { c.Must(senseCaching) }, true},
		"it set WCE":             {func(_ *rig, c *scsitest.Conn) { c.Must(selecting(cachingOn)) }, true},
		"it cleared and set WCE": {func(_ *rig, c *scsitest.Conn) { c.Must(selecting(cachingOff)); c.Must(selecting(cachingOn)) }, false},
		"it read WCE of a disk whose past is unknown": {func(r *rig, c *scsitest.Conn) {
			r.reconfigure(func(cfg *scsi.DiskConfig) { cfg.AlwaysWriteback = false })
			c.Must(senseCaching)
		}, false},
		"it read WCE after another nexus was refused it": {func(r *rig, c *scsitest.Conn) {
			r.b.Must(register(1))
			r.b.Must(reserveAs(scsitest.ExclusiveAccess, 1))
			r.want(r.a, senseCaching, statusConflict)
			r.b.Must(register(0))
			c.Must(senseCaching)
		}, false},
		"the operator turned the cache on": {func(r *rig, c *scsitest.Conn) {
			r.reconfigure(func(cfg *scsi.DiskConfig) { cfg.Writeback = false })
			c.Attentions(0)
			c.Must(senseCaching)
			r.reconfigure(withWriteback)
			c.Attentions(0)
			c.Must(senseCaching)
		}, false},
		"another host turned it on": {func(r *rig, c *scsitest.Conn) {
			c.Must(senseCaching)
			r.b.Must(selecting(cachingOff))
			r.b.Must(selecting(cachingOn))
		}, false},
		"it was refused WCE": {func(r *rig, c *scsitest.Conn) {
			c.Must(senseCaching)
			r.b.Must(register(1))
			r.b.Must(reserveAs(scsitest.ExclusiveAccess, 1))
			r.want(c, senseCaching, statusConflict)
			r.b.Must(register(0))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withWriteback)
			host := r.onPort("c", 1)
			c.history(r, host)
			host.Attentions(0)
			for i, want := range []bool{c.cached, true} {
				host.Must(sector.Write(0, counted(1)))
				if cached := r.store.Unflushed() != 0; cached != want {
					t.Errorf("after %d flushes, a write is cached: %t", i, cached)
				}
				host.Must(scsitest.SynchronizeCache())
			}
		})
	}
}

func TestKnowledgeOfTheCachePassesToAnotherProcess(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		old := newRig(t, withWriteback)
		if hidden {
			old.a.Must(selecting(cachingOff))
			old.a.Must(selecting(cachingOn))
		}
		r := newRig(t, withWriteback)
		host := r.onPort("c", 1)
		if err := host.Host.Nexus.Restore(old.a.Host.Nexus.Snapshot()); err != nil {
			t.Fatal(err)
		}
		host.Attentions(0)
		if hidden {
			host.Must(senseCaching)
		}
		host.Must(sector.Write(0, counted(1)))
		if cached := r.store.Unflushed() != 0; cached == hidden {
			t.Errorf("the cache was hidden: %t; a write is cached: %t", hidden, cached)
		}
	}
}
