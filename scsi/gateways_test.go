package scsi_test

import (
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// sharedStore has other users, and no compare-and-write of its own.
type sharedStore struct{ backing.Store }

func (s sharedStore) Info() backing.Info {
	info := s.Store.Info()
	info.Shared = true
	return info
}

func connectTo(t *testing.T, change func(*scsi.DiskConfig)) (*scsitest.Target, *scsitest.Conn) {
	target := scsitest.New(t, scsitest.Options{Lanes: 2})
	cfg := scsitest.Config("disk", target.RAM(1<<20))
	change(&cfg)
	return target, target.Host("host", target.Disk("disk", cfg)).Connect(0, 1)
}

func TestSharedStoreRefusesWhatOnlyALocalLockMakesAtomic(t *testing.T) {
	const invalidOpcode = 0x052000
	_, c := connectTo(t, func(cfg *scsi.DiskConfig) { cfg.Store = sharedStore{cfg.Store} })
	zero, one := scsitest.Sector.Fill(0, 1), scsitest.Sector.Fill(1, 1)
	for _, r := range []scsitest.Request{scsitest.Sector.ORWrite(0, one), scsitest.Sector.CompareAndWrite(0, zero, one)} {
		if result := c.Do(r); result.Code() != invalidOpcode {
			t.Errorf("CDB % x: %v", r.CDB, result)
		}
		if support := c.Must(scsitest.Request{CDB: []byte{0xa3, 0x0c, 1, r.CDB[0], 9: 64, 11: 0}, In: 64})[1]; support != 1 {
			t.Errorf("opcode %#x is reported with support %d", r.CDB[0], support)
		}
	}
	if most := c.Must(scsitest.Inquiry(0xb0))[5]; most != 0 {
		t.Errorf("COMPARE AND WRITE is offered for %d blocks", most)
	}
}

func TestOldCommandChangesNothing(t *testing.T) {
	const age = time.Millisecond
	target, c := connectTo(t, func(cfg *scsi.DiskConfig) { cfg.MaxAge = age })
	late := func(r scsitest.Request) scsitest.Result {
		r.HoldData = true
		command := c.Start(r)
		target.Settle()
		time.Sleep(2 * age)
		target.Settle()
		command.Deliver()
		return command.Await()
	}
	one := scsitest.Sector.Fill(1, 1)
	for _, r := range []scsitest.Request{scsitest.Sector.Write(0, one), scsitest.WriteSame(0, 4, one, false), scsitest.Unmap(scsitest.Range{Blocks: 8})} {
		if result := late(r); result.Status != scsi.StatusBusy {
			t.Errorf("CDB % x: %v", r.CDB, result)
		}
	}
	if result := late(scsitest.Sector.Read(0, 1)); !result.Good() || result.Data[0] != 0 {
		t.Errorf("a late read: %v", result)
	}
}

func TestPingAwaitsEveryLane(t *testing.T) {
	target, _ := connectTo(t, func(*scsi.DiskConfig) {})
	answered := false
	target.Server.Ping(func() { answered = true })
	target.Lanes[0].Step()
	if answered {
		t.Error("answered before the second lane ran")
	}
	target.Settle()
	if !answered {
		t.Error("never answered")
	}
}
