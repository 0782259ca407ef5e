package scsi_test

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func keeping(on bool) func(*scsi.DiskConfig) {
	return func(c *scsi.DiskConfig) { c.KeepReservations = on }
}

// wantPersistent checks PTPL_A, and that the operator is told the same.
func (r *rig) wantPersistent(want bool) {
	r.t.Helper()
	if active, shown := r.a.Must(scsitest.ReserveIn(2))[3]&1 != 0, r.disk.Reservations().Persistent; active != want || shown != want {
		r.t.Errorf("PTPL_A is %t and Persistent is %t, want %t", active, shown, want)
	}
}

func TestKeptReservationsOutliveARegistrationWithoutAPTPL(t *testing.T) {
	var file stableFile
	r := file.open(t)
	r.reconfigure(keeping(true))
	r.wantPersistent(true)
	r.a.Must(persisting(register(1)))
	r.a.Must(reserveAs(scsitest.WriteExclusive, 1))
	r.b.Must(register(2))
	r.wantPersistent(true)
	if !bytes.HasPrefix(file.data, []byte(`{"version":1,`)) {
		t.Errorf("the file holds %s", file.data)
	}

	r = file.open(t)
	r.reconfigure(keeping(true))
	r.wantHolding("write exclusive: a/1=1* b/1=2")
	r.want(r.b, sector.Write(0, counted(1)), statusConflict)
	r.a.Must(scsitest.ReserveOut(scsitest.Clear, 0, 1, 0))
	if file.data != nil {
		t.Errorf("with no registration the file holds %s", file.data)
	}
}

func TestKeepingFollowsTheConfigurationOfALiveDisk(t *testing.T) {
	var file stableFile
	r := file.open(t)
	r.a.Must(register(1))
	r.wantPersistent(false)
	r.reconfigure(keeping(true))
	r.reconfigure(keeping(true))
	(&stableFile{data: file.data}).open(t).wantHolding(": a/1=1")
	r.wantData(r.b, scsitest.ReserveIn(0), "00000001 00000008 0000000000000001")
	r.reconfigure(keeping(false))
	r.wantPersistent(false)
	if file.data != nil || file.saves != 2 {
		t.Errorf("after %d saves the file holds %s", file.saves, file.data)
	}
}

func TestKeepingThatFailsIsReportedAndTriedAgain(t *testing.T) {
	for name, again := range map[string]func(*rig){
		"by Configure": func(r *rig) { r.reconfigure(keeping(true)) },
		"by a change":  func(r *rig) { r.a.Must(reserveAs(scsitest.WriteExclusive, 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			var reported error
			var n recoveries
			file := stableFile{hook: func() error { return syscall.ENOSPC }}
			r := file.open(t)
			r.a.Must(register(1))
			r.reconfigure(n.option)
			r.reconfigure(func(c *scsi.DiskConfig) { c.KeepReservations, c.OnError = true, func(err error) { reported = err } })
			r.wantPersistent(false)
			if !errors.Is(reported, syscall.ENOSPC) || n.Load() != 0 {
				t.Errorf("OnError got %v, and there were %d recoveries", reported, n.Load())
			}
			file.hook = nil
			again(r)
			r.wantPersistent(true)
			if file.data == nil || n.Load() != 1 {
				t.Errorf("the file holds %s, and there were %d recoveries", file.data, n.Load())
			}
		})
	}
}

func TestNothingIsKeptWithoutAStoreForIt(t *testing.T) {
	r := newRig(t)
	r.reconfigure(keeping(true))
	r.a.Must(register(1))
	r.wantPersistent(false)
}
