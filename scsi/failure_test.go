package scsi_test

import (
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// failsThePath reports whether dm-multipath blames the path for a sense code, and so
// tries again elsewhere or queues. The rule is that of scsi_check_sense and
// blk_path_error in Linux 6.1 and 6.12, for the sense keys that a store's failure can get.
func failsThePath(code scsitest.Code) bool {
	const mediumError, hardwareError, dataProtect, copyAborted, unrecoveredRead = 0x3, 0x4, 0x7, 0xa, 0x11
	key, asc := code>>16, code>>8&0xff
	return key != hardwareError && key != dataProtect && key != copyAborted && (key != mediumError || asc != unrecoveredRead)
}

func TestNoFailureOfTheStoreIsBlamedOnThePath(t *testing.T) {
	failed := 0
	forEachCommand(t, func(t *testing.T, _ scsi.TableRow, e example) {
		for _, faulty := range []faultstore.Match{
			faultstore.Any, func(r *backing.Request) bool { return r.Op != backing.OpRead },
		} {
			for _, err := range []syscall.Errno{syscall.EIO, syscall.ENOSPC, syscall.EROFS, syscall.ESTALE, syscall.ETIMEDOUT} {
				var reported atomic.Bool
				r := newRig(t, withWriteback, func(c *scsi.DiskConfig) { c.OnError = func(error) { reported.Store(true) } })
				r.store.Fail(faulty, err)
				got := r.a.Do(e.Request)
				if !reported.Load() {
					continue
				}
				failed++
				if got.Status != scsi.StatusCheckCondition || failsThePath(scsitest.ParseSense(got.Sense).Code) {
					t.Errorf("%v gives %s", err, summary(got))
				}
			}
		}
	})
	if failed < 200 {
		t.Errorf("only %d commands met a failure", failed)
	}
}

func TestAGatewayThatCannotReachASharedStoreFailsItsPath(t *testing.T) {
	r := newRig(t, withInfo(func(info *backing.Info) { info.Shared = true }))
	for err, want := range map[syscall.Errno]string{
		syscall.ETIMEDOUT: "020800 at 7", syscall.ESHUTDOWN: "020800 at 7", syscall.ENOTCONN: "020800 at 7", syscall.EIO: "044400 at 7",
	} {
		rule := r.store.Fail(faultstore.Any, err)
		r.want(r.a, sector.Write(7, counted(1)), want)
		rule.Remove()
	}
}

// recoveries counts the calls of OnRecovery.
type recoveries struct{ atomic.Int32 }

func (n *recoveries) option(c *scsi.DiskConfig) { c.OnRecovery = func() { n.Add(1) } }

func TestRecoveryNeedsEvidence(t *testing.T) {
	type requests = []scsitest.Request
	read, flush := sector.Read, scsitest.SynchronizeCache()
	write := func(lba uint64, blocks int) scsitest.Request { return sector.Write(lba, counted(blocks)) }
	unmap := func(lba uint64) scsitest.Request { return scsitest.Unmap(scsitest.Range{LBA: lba, Blocks: 8}) }
	for name, c := range map[string]struct {
		err     syscall.Errno
		failing scsitest.Request
		// Only the last of these shows that the cause has gone.
		then requests
	}{
		"no space":     {syscall.ENOSPC, write(8, 8), requests{read(8, 8), flush, unmap(8), write(100, 1)}},
		"over quota":   {syscall.EDQUOT, flush, requests{read(8, 8), scsitest.WriteSame(0, 8, counted(1), false)}},
		"a write":      {syscall.EIO, write(8, 8), requests{read(8, 8), flush, write(0, 8), write(16, 8), write(10, 2), write(4, 16)}},
		"in pieces":    {syscall.EIO, write(8, 8), requests{write(8, 2), write(14, 8), write(8, 2), write(10, 4)}},
		"a read":       {syscall.EIO, read(8, 8), requests{write(8, 8), read(0, 9), sector.Verify(8, counted(8))}},
		"a flush":      {syscall.EIO, flush, requests{write(0, 8), read(0, 8), flush}},
		"an unmap":     {syscall.EIO, unmap(8), requests{write(8, 8), unmap(16), unmap(8)}},
		"by a copy":    {syscall.EIO, write(8, 8), requests{copyWithin(scsitest.Segment{From: 8, To: 64, Blocks: 8}), copyWithin(scsitest.Segment{From: 64, To: 8, Blocks: 8})}},
		"of self-test": {syscall.EIO, ask("1d 04 00 0000 00"), requests{read(0, 1), ask("1d 04 00 0000 00")}},
	} {
		t.Run(name, func(t *testing.T) {
			var n recoveries
			r := newRig(t, withWriteback, n.option)
			r.a.Must(c.failing)
			rule := r.store.Fail(faultstore.Any, c.err)
			r.a.Do(c.failing)
			rule.Remove()
			for i, request := range c.then {
				if n.Load() != 0 {
					t.Fatalf("recovered after %d requests", i)
				}
				r.b.Must(request)
			}
			r.b.Must(c.failing)
			if n.Load() != 1 {
				t.Errorf("%d recoveries", n.Load())
			}
		})
	}
}

func TestOnlyTheLastFailureIsRecoveredFrom(t *testing.T) {
	var n recoveries
	r := newRig(t, n.option)
	rule := r.store.Fail(faultstore.Any, syscall.EIO)
	r.a.Do(sector.Read(0, 1))
	r.a.Do(sector.Read(9, 1))
	rule.Remove()
	for _, step := range []struct {
		lba  uint64
		want int32
	}{{0, 0}, {9, 1}} {
		r.a.Must(sector.Read(step.lba, 1))
		if n.Load() != step.want {
			t.Errorf("%d recoveries after reading block %d", n.Load(), step.lba)
		}
	}
}

func TestOnlyASaveEndsAFailureToSave(t *testing.T) {
	var n recoveries
	file := stableFile{hook: func() error { return syscall.ENOSPC }}
	r := file.open(t)
	r.reconfigure(n.option)
	r.want(r.a, persisting(register(1)), "044400")
	file.hook = nil
	r.a.Must(sector.Write(0, counted(1)))
	r.a.Must(scsitest.ReserveIn(0))
	r.a.Must(register(1))
	if n.Load() != 0 {
		t.Error("recovered with nothing saved")
	}
	r.a.Must(persisting(register(1)))
	if n.Load() != 1 {
		t.Errorf("%d recoveries", n.Load())
	}
}

func TestRetryAfterBusyDoesNotEndAnEarlierFailure(t *testing.T) {
	var n recoveries
	r := newRig(t, n.option)
	r.store.Fail(func(r *backing.Request) bool { return r.Op == backing.OpRead }, syscall.EIO)
	r.a.Do(sector.Read(5, 1))
	rule := r.store.Fail(faultstore.Any, syscall.EAGAIN)
	r.a.Do(sector.Write(9, counted(1)))
	rule.Remove()
	r.a.Must(sector.Write(9, counted(1)))
	if n.Load() != 0 {
		t.Error("the disk has recovered, though the read still fails")
	}
}
