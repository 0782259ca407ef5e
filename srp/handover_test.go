package srp_test

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

var holding = srptest.Config{Options: func(o *srp.Options) { o.HoldLogins = true }}

// dialLater returns the outcome of a login, once it has one.
func dialLater(r *srptest.Rig) <-chan error {
	outcome, dial := make(chan error, 1), r.NewHost().Dialer(r.Device, 1)
	go func() {
		c, err := initiator.Login(r.Context(), dial, initiator.Options{Target: srptest.TargetID})
		if err == nil {
			c.Close()
		}
		outcome <- err
	}()
	return outcome
}

func TestLoginsAreHeldUntilTheTargetIsReady(t *testing.T) {
	srptest.Run(t, memfabric.Generous(), holding, func(r *srptest.Rig) {
		tooEarly := dialLater(r)
		time.Sleep(20 * time.Second)
		inTime := dialLater(r)
		time.Sleep(9 * time.Second)
		if len(tooEarly)+len(inTime) > 0 {
			r.Fatal("a login was answered while the target was starting")
		}
		if <-tooEarly == nil || r.Status().Refusals[0].Detail != "the target has not opened its disks yet" {
			r.Errorf("the login that had waited 30 s was not refused: %+v", r.Status().Refusals)
		}
		r.Target.AcceptLogins()
		r.Must(<-inTime)
	})
}

func TestShutdownRefusesHeldLogins(t *testing.T) {
	srptest.Run(t, memfabric.Generous(), holding, func(r *srptest.Rig) {
		held := dialLater(r)
		r.Settle()
		r.Await(r.StartShutdown())
		if <-held == nil {
			r.Error("the login succeeded")
		}
	})
}

var writeSnapshot = flag.Bool("write-snapshot", false, "write the snapshot of a new format to testdata")

// The file is from the first release that could hand over, and every later one must read it.
func TestARecordedSnapshotIsRestored(t *testing.T) {
	const file = "testdata/snapshot-1.gob"
	if *writeSnapshot {
		srptest.Run(t, memfabric.Generous(), srptest.Config{}, func(r *srptest.Rig) {
			c := r.Login(r.NewHost(), initiator.Options{})
			r.Must(c.Read(r.Context(), initiator.LUN(0), 0, srptest.BlockSize, make([]byte, 4096)))
			time.Sleep(time.Second)
			r.Target.Snapshot(func(data []byte) { r.Must(os.WriteFile(file, data, 0o644)) })
			r.Settle()
		})
	}
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	// A second upgrade comes before the host is back.
	srptest.Run(t, memfabric.Generous(), holding, func(r *srptest.Rig) {
		r.Must(r.Target.Restore(data))
		r.Target.AcceptLogins()
		r.Target.Snapshot(func(next []byte) { data = next })
		r.Settle()
	})
	srptest.Run(t, memfabric.Generous(), holding, func(r *srptest.Rig) {
		if r.Target.Restore(data[:len(data)/2]) == nil {
			r.Error("half a snapshot was accepted")
		}
		r.Must(r.Target.Restore(data))
		r.Target.AcceptLogins()
		var read uint64
		for _, stats := range r.Status().Stats {
			read += stats.Traffic[scsi.KindRead].Bytes
		}
		if status := r.Status(); status.Logins != 1 || read != 4096 || len(status.LostPaths) != 0 {
			r.Errorf("%d bytes were read, and the status is %+v", read, status)
		}
		time.Sleep(61 * time.Second)
		if lost := r.Status().LostPaths; len(lost) != 1 || lost[0].Device == "" || !strings.Contains(lost[0].Reason, "did not come back") {
			r.Errorf("the lost paths are %+v", lost)
		}
	})
}
