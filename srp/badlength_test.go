package srp_test

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

func TestLengthsThatDisagreeGetALogout(t *testing.T) {
	indirect := shaped(write(0, 0, 8192), initiator.Indirect, 1024, 0)
	immediate := write(0, 0, 4096)
	immediate.Edit = func(iu []byte) []byte { return iu[:len(iu)-1] }
	for name, q := range map[string]request{
		"more than the list":  editCommand(indirect, func(c *wire.Command) { c.Out.Length = math.MaxUint32 }),
		"part of an entry":    editCommand(indirect, func(c *wire.Command) { c.Out.Table.Length++ }),
		"less than is listed": editCommand(indirect, func(c *wire.Command) { c.Out.Table.Length = wire.DescriptorSize }),
		"immediate data":      immediate,
	} {
		t.Run(name, func(t *testing.T) {
			withBystander(t, func(r *rig, c *session) {
				start(r, c, q)
				wantLogout(r, c, wire.LogoutBadOutCount)
			})
		})
	}
}

func TestBuffersBeyondTheirKeysEndTheChannel(t *testing.T) {
	short := shaped(write(0, 0, 8192), initiator.Direct, 0, 0)
	short.Length = 4096
	for name, q := range map[string]request{
		"too long": editCommand(short, func(c *wire.Command) { binary.BigEndian.PutUint32(c.Out.List[12:], math.MaxUint32) }),
		"wrapping": editCommand(read(0, 0, 8192), func(c *wire.Command) { binary.BigEndian.PutUint64(c.In.List, math.MaxUint64-block) }),
	} {
		t.Run(name, func(t *testing.T) {
			withBystander(t, func(r *rig, c *session) {
				start(r, c, q)
				r.Settle()
				wantBroken(r, c)
			})
		})
	}
}

func TestTransferAboveTheLimitIsRefusedUnread(t *testing.T) {
	const size, invalidField = scsi.MaxTransfer + block, 0x2400
	profile := initiator.Linux()
	profile.MaxTransfer = size
	srptest.Run(t, memfabric.Generous(), onePoller, func(r *rig) {
		c := r.Login(r.NewHost(), options{Profile: profile})
		before, data := r.Fabric.Stats(), make([]byte, size)
		wantSense(r, do(r, c, write(0, 0, size), data), initiator.IllegalRequest, invalidField)
		wantSense(r, do(r, c, read(0, 0, size), data), initiator.IllegalRequest, invalidField)
		if after := r.Fabric.Stats(); after.Reads != before.Reads || after.Writes != before.Writes {
			r.Errorf("data moved: %+v became %+v", before, after)
		}
		wantWorking(r, c)
	})
}

// The write is let in by an ORDERED read that ends only after the host has gone silent.
func TestHostSilentInMidWriteHoldsUpNobody(t *testing.T) {
	srptest.Each(t, onePoller, func(r *rig) {
		host, bystander := r.NewHost(), login(r)
		c, first := r.Login(host, options{}), read(0, 99, block)
		first.Attribute = wire.Ordered
		hold(r, c, first)
		start(r, c, write(0, 0, 256<<10))
		r.Settle()
		host.SetSilent(true)
		r.Stores[0].ReleaseAll()
		r.Settle()

		r.Must(do(r, bystander, request{Function: wire.ResetLUN}, nil).Err())
		r.Must(bystander.Ready(r.Ctx(), 0))
		wantChannels(r, 2)
		time.Sleep(time.Minute)
		wantChannels(r, 1)
		wantLogged(r, "stopped answering")
		host.SetSilent(false)
		wantData(r, bystander, read(0, 0, 8192), make([]byte, 8192))
		bystander.Close()
		wantEmpty(r)
	})
}

func TestLimitOnTheChannelsOfANexus(t *testing.T) {
	const most = 512
	cfg := onePoller
	cfg.Policy.Credits, cfg.Policy.LoginRate = 4, 2*most
	srptest.Run(t, memfabric.Generous(), cfg, func(r *rig) {
		host, opts := r.NewHost(), options{KeepChannels: true, Depth: 1}
		for range most {
			_, err := dial(r, host, opts)
			r.Must(err)
		}
		wantReject(r, host, opts, wire.RejectChannelLimit)
		wantWorking(r, login(r))
	})
}
