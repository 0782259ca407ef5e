//go:build guest

package crash

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

// Each daemon has its own adapter and host name. The power cut test fails over
// between whole guests, under ib_srp.
func TestStandbyTakesOver(t *testing.T) {
	const floating, key = "198.51.100.1", 0xfe
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	defer cancel()
	daemon, image := lab.NewSrptd(t), lab.Image(t, lab.MiB)
	machines := []string{"active", "standby"}
	for i, name := range machines {
		lab.AddLink(t, name, fmt.Sprintf("203.0.113.%d/32", i+1))
		lab.AddRDMA(t, "rxe_"+name, "rxe", name)
	}
	// The initiator has to use the daemon's adapter, and would take its port ID from that.
	login := func(host byte) *initiator.Channel {
		c := rig.Connect(t, daemon.Target(t, "dest="), initiator.Options{EditLogin: func(private []byte) []byte {
			copy(private[16:], bytes.Repeat([]byte{host}, 16))
			return private
		}})
		t.Cleanup(c.Close) // An adapter cannot be deleted while it is open.
		lab.Must(t, c.Ready(ctx, 0))
		return c
	}
	do := func(c *initiator.Channel, request scsitest.Request, want string) []byte {
		t.Helper()
		data, err := workload.Do(ctx, c, request)
		if got := srptest.Outcome(err); got != want {
			t.Fatalf("command %x ended with %s, want %s", request.CDB, got, want)
		}
		return data
	}

	var firstLine, firstSerial string
	for round := range 3 {
		name := machines[round%2]
		lab.Set(t, "/proc/sys/kernel/hostname", name)
		lab.Run(t, "ip", "address", "add", floating+"/24", "dev", name)
		daemon.Configure(t, fmt.Sprintf("[target]\nlisten = %q\nports = 'rxe_%s'\n%s", floating, name, rig.Tables(rig.Disk{Path: image})))
		t.Logf("%s: listening after %s", name, timedStart(t, daemon))

		holder, fenced := login(1), login(2)
		line, serial := daemon.Target(t, "dest="), string(do(holder, scsitest.Inquiry(0x80), "good"))
		if round == 0 {
			firstLine, firstSerial = line, serial
			do(holder, workload.Persistent(scsitest.ReserveOut(scsitest.Register, 0, 0, key)), "good")
			do(holder, scsitest.ReserveOut(scsitest.Reserve, scsitest.WriteExclusive, key, 0), "good")
		}
		if line != firstLine || serial != firstSerial {
			t.Errorf("%s is %s with the disk %q, want %s with %q", name, line, serial, firstLine, firstSerial)
		}
		do(fenced, page(0).Write(99, false), initiator.ReservationConflict.String())
		if !bytes.Equal(do(holder, page(0).Read(), "good"), page(0).Data(workload.Version(round))) {
			t.Errorf("%s lacks the last write", name)
		}
		do(holder, page(0).Write(workload.Version(round+1), false), "good")

		daemon.Kill(t)
		holder.Close()
		fenced.Close()
		lab.Run(t, "ip", "address", "delete", floating+"/24", "dev", name)
	}
}
