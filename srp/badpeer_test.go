package srp_test

import (
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// onePoller puts every channel on the same queues and pool.
var onePoller = config{Options: func(o *srp.Options) { o.Pollers = 1 }}

// withBystander requires that misbehave ends its own channel and no other, and
// that nothing is written and nothing leaks.
func withBystander(t *testing.T, misbehave func(*rig, *session)) {
	t.Helper()
	srptest.Each(t, onePoller, func(r *rig) {
		c, bystander := login(r), login(r)
		task := hold(r, bystander, read(0, 99, block))
		misbehave(r, c)
		wantChannels(r, 1)
		r.Stores[0].ReleaseAll()
		r.Must(await(r, bystander, task).Err())
		wantData(r, bystander, read(0, 0, 8192), make([]byte, 8192))
		wantWorking(r, bystander)
		bystander.Close()
		wantEmpty(r)
	})
}

func TestBadMessagesGetALogout(t *testing.T) {
	header := func(kind wire.Type) []byte { return wire.AppendHeader(nil, kind, 1) }
	formats := func(both byte) []byte {
		iu := (&wire.Command{}).Append(nil, 0)
		iu[5] = both
		return iu
	}
	for name, x := range map[string]struct {
		iu   []byte
		want wire.LogoutReason
	}{
		"empty":            {nil, wire.LogoutUnspecified},
		"short header":     {[]byte{2, 0, 0}, wire.LogoutUnspecified},
		"short command":    {header(wire.TypeCommand), wire.LogoutUnspecified},
		"short management": {header(wire.TypeTaskManagement), wire.LogoutUnspecified},
		"unknown type":     {header(0x7f), wire.LogoutBadType},
		"second login":     {(&wire.LoginRequest{}).Append(nil, wire.LayoutNative), wire.LogoutBadType},
		"response":         {(&wire.Response{}).Append(nil), wire.LogoutBadType},
		"unasked answer":   {header(wire.TypeCreditResponse), wire.LogoutUnrequested},
		"out format":       {formats(0x50), wire.LogoutBadOutFormat},
		"in format":        {formats(0x03), wire.LogoutBadInFormat},
		"no out list":      {formats(0x10), wire.LogoutBadOutCount},
		"no in list":       {formats(0x02), wire.LogoutBadInCount},
	} {
		t.Run(name, func(t *testing.T) {
			withBystander(t, func(r *rig, c *session) {
				r.Must(c.SendRaw(x.iu))
				wantLogout(r, c, x.want)
			})
		})
	}
}

func TestBadTablesGetALogout(t *testing.T) {
	partial := shaped(write(0, 0, 8192), initiator.Partial, 1024, 0)
	for name, edit := range map[string]func(*wire.Command){
		"huge":      func(c *wire.Command) { c.Out.Table.Length = (srp.MaxDescriptors + 1) * wire.DescriptorSize },
		"too short": func(c *wire.Command) { c.Out.Table.Length -= wire.DescriptorSize },
	} {
		t.Run(name, func(t *testing.T) {
			withBystander(t, func(r *rig, c *session) {
				start(r, c, editCommand(partial, edit))
				wantLogout(r, c, wire.LogoutBadOutCount)
			})
		})
	}
}

func TestBadKeysEndTheChannel(t *testing.T) {
	for name, q := range map[string]request{
		"read":       editCommand(read(0, 0, 8192), func(c *wire.Command) { c.In.List[9]++ }),
		"last piece": editCommand(shaped(write(0, 0, 8192), initiator.Indirect, 1024, 0), func(c *wire.Command) { c.Out.List[7*16+7]++ }),
		"table":      editCommand(shaped(write(0, 0, 8192), initiator.Partial, 1024, 0), func(c *wire.Command) { c.Out.Table.Key++ }),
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

func TestOversizedMessages(t *testing.T) {
	withBystander(t, func(r *rig, c *session) {
		r.Must(c.SendRaw((&wire.Command{}).Append(make([]byte, 0, srp.MaxRequest+1), 0)[:srp.MaxRequest+1]))
		wantLogged(r, "longer than a receive buffer")
		wantBroken(r, c)

		c = r.Login(r.NewHost(), options{Profile: initiator.IPXE()})
		start(r, c, request{Edit: func(iu []byte) []byte { return iu[:81] }})
		wantLogout(r, c, wire.LogoutUnspecified)
	})
}

func TestTagInFlightIsNotReused(t *testing.T) {
	withBystander(t, func(r *rig, c *session) {
		r.Must(c.SendRaw((&wire.Command{Tag: hold(r, c, read(0, 0, block)).Tag()}).Append(nil, 0)))
		wantLogout(r, c, wire.LogoutUnspecified)
		wantLogged(r, "reused tag")
	})
}

func TestOverspendingEndsTheChannel(t *testing.T) {
	cfg := onePoller
	cfg.Policy.Credits = 4
	srptest.Each(t, cfg, func(r *rig) {
		c, bystander := login(r), login(r)
		q := read(0, 0, block)
		q.Overspend = true
		for range 4 {
			hold(r, c, q)
		}
		wantQuiet(r, c)
		start(r, c, q)
		wantLogout(r, c, wire.LogoutUnspecified)
		wantLogged(r, "more requests than it had credits")
		wantWorking(r, bystander)
	})
}

func TestDeadHostsAreFoundAndIdleOnesKept(t *testing.T) {
	srptest.Each(t, onePoller, func(r *rig) {
		idle, gone, silent := login(r), r.NewHost(), r.NewHost()
		r.Login(gone, options{})
		hold(r, r.Login(silent, options{}), read(0, 0, 256<<10))
		gone.Vanish()
		silent.SetSilent(true)
		r.Stores[0].ReleaseAll()
		wantWorking(r, idle)
		wantChannels(r, 3)
		time.Sleep(90 * time.Second)
		wantChannels(r, 1)
		wantWorking(r, idle)
		idle.Close()
		wantEmpty(r)
	})
}
