package disk_test

import (
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/storeio"
)

func TestRemovableDiskMovesWithItsMediumOut(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 5, 9, 1)
	r.stop()
	r.entry.Removable = true
	r.start(r.path("state"))
	r.must(r.disk.Act(admin.DiskRequest{Action: admin.Eject}))
	r.failsWith(r.disk.CheckMove(disk.MoveRequest{Path: "rbd:pool/image"}), "share no tray")
	r.must(r.move(disk.MoveRequest{Path: r.path("b")}))
	if got := r.conn.Do(scsitest.TestUnitReady()).Code(); got != 0x023a00 {
		t.Errorf("after the move the disk answers %v", got)
	}
	r.must(r.disk.Act(admin.DiskRequest{Action: admin.Insert}))
	r.conn.Attentions(0)
	r.wantPath("b")
	r.check()
}

// atomicStore claims atomic writes of 4 KiB, and counts them.
type atomicStore struct {
	backing.Wrapper
	writes *atomic.Int32
}

func (s atomicStore) Info() backing.Info {
	info := s.Wrapper.Info()
	info.Features, info.AtomicMin, info.AtomicMax = info.Features|backing.CanWriteAtomic, 4096, 4096
	return info
}

func (s atomicStore) Submit(q *backing.Queue, r *backing.Request) bool {
	if r.Op == backing.OpWriteAtomic {
		s.writes.Add(1)
		r.Op = backing.OpWrite
	}
	return s.Wrapper.Submit(q, r)
}

func TestAtomicWritesDuringAndAfterAMove(t *testing.T) {
	r := newRig(t)
	var writes atomic.Int32
	r.stop()
	r.entry.AtomicWriteSize = 4096
	r.setWrap("a", func(s backing.Store) backing.Store {
		return atomicStore{backing.Wrapper{Store: s, Verbatim: true}, &writes}
	})
	r.start(r.path("state"))
	r.failsWith(r.move(disk.MoveRequest{Path: r.path("b")}), "the store has no atomic writes")

	r.entry.AtomicWriteSize = 0
	r.disk.Want(r.entry)
	r.must(r.disk.Reconcile())
	request := scsitest.Request{CDB: scsitest.Hex("9c 00 0000000000000008 0000 0008 0000"), Out: storeio.Pattern(1, 4096)}
	copy(r.model[4096:], request.Out)
	r.must(r.move(disk.MoveRequest{Path: r.path("c"), Step: func(step string) {
		if step == "catch up" && writes.Load() == 0 && !r.conn.Do(request).Good() {
			t.Error("an atomic write through the mirror has failed")
		}
	}}))
	if told := r.conn.Attentions(0); writes.Load() != 1 || len(told) != 1 || told[0] != 0x063f03 {
		t.Errorf("the source had %d atomic writes, and the host is told %v", writes.Load(), told)
	}
	if got := r.conn.Do(request).Code(); got != 0x052000 {
		t.Errorf("on a store without atomic writes, one gets %v", got)
	}
	r.check()
}
