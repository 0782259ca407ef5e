package initiator_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

func TestLoginValues(t *testing.T) {
	target := wire.NewPortID(0xE, 0xF)
	for name, c := range map[string]struct {
		want      wire.LoginRequest
		extension uint64
		port      uint64 // Added to the node GUID.
		asked     srp.Depths
		depth     int
	}{
		"linux":   {wire.LoginRequest{MaxRequest: 8260, Formats: 6, Immediate: true, ImmediateOffset: 68}, 7, 1, srp.Depths{Outgoing: 4}, 62},
		"WINDOWS": {wire.LoginRequest{MaxRequest: 4196, Formats: 6}, 0xE, 0, srp.Depths{Incoming: 15, Outgoing: 16}, 126},
		"iPXE":    {wire.LoginRequest{MaxRequest: 80, Formats: 2, Tag: 0x6950584500000001}, 7, 1, srp.Depths{Incoming: 1, Outgoing: 1}, 1},
	} {
		s := newScript(t)
		s.grant.Credits = 128
		grant := s.login(t, initiator.Options{Profile: must(initiator.ProfileNamed(name)), Target: target, Extension: 7}).Grant()
		c.want.Target, c.want.Initiator = target, wire.NewPortID(c.extension, uint64(s.host.GUID())+c.port)
		if s.logins[0] != c.want || s.asked != c.asked || grant.Depth != c.depth || grant.Depths != (srp.Depths{Incoming: 1}) {
			t.Errorf("%s: login %+v with %+v, granted %+v", name, s.logins[0], s.asked, grant)
		}
	}
	if _, err := initiator.ProfileNamed("esxi"); err == nil || !strings.Contains(err.Error(), "linux, windows, ipxe") {
		t.Errorf("got %v", err)
	}
}

func TestRejects(t *testing.T) {
	for _, p := range initiator.Profiles() {
		s := newScript(t)
		s.reject = func(wire.LoginRequest) wire.RejectReason { return wire.RejectNoResources }
		_, err := initiator.Login(t.Context(), s.dial, initiator.Options{Profile: p})
		var reject *initiator.RejectError
		if !errors.As(err, &reject) || !strings.Contains(err.Error(), "out of resources (reason 0x00010001)") || len(s.logins) != p.Attempts {
			t.Errorf("%s: %v after %d attempts", p.Name, err, len(s.logins))
		}
	}
}

func TestWindowsFallsBackToDirectDescriptors(t *testing.T) {
	s := newScript(t)
	s.reject = func(login wire.LoginRequest) wire.RejectReason {
		if login.Formats&wire.FormatsIndirect != 0 {
			return wire.RejectFormat
		}
		return 0
	}
	start(s.login(t, initiator.Options{Profile: initiator.Windows()}), read)
	if got := s.command().In.Format; got != wire.FormatDirect {
		t.Errorf("format %d", got)
	}
}

func TestUnusableGrants(t *testing.T) {
	for want, c := range map[string]struct {
		profile initiator.Profile
		spoil   func(*wire.LoginResponse)
	}{
		"linux needs 2":         {initiator.Linux(), func(g *wire.LoginResponse) { g.Credits = 1 }},
		"windows needs 3":       {initiator.Windows(), func(g *wire.LoginResponse) { g.Credits = 2 }},
		"sends 276 regardless":  {initiator.Linux(), func(g *wire.LoginResponse) { g.MaxRequest = 275 }},
		"sends 8260 regardless": {initiator.Linux(), func(g *wire.LoginResponse) { g.MaxRequest, g.Immediate = 4196, true }},
		"not asked for":         {initiator.IPXE(), func(g *wire.LoginResponse) { g.Immediate = true }},
		"has tag":               {initiator.IPXE(), func(g *wire.LoginResponse) { g.Tag = 1 }},
	} {
		s := newScript(t)
		c.spoil(&s.grant)
		_, err := initiator.Login(t.Context(), s.dial, initiator.Options{Profile: c.profile})
		wantMisconduct(t, err, want)
	}
}

func TestDescriptorForms(t *testing.T) {
	write := func(blocks int, form initiator.Form) initiator.Request {
		r := initiator.Write16(0, 0, blocks, 512)
		r.Form, r.Listed = form, 2
		return r
	}
	for name, c := range map[string]struct {
		profile       initiator.Profile
		request       initiator.Request
		format        wire.Format
		listed, table int
	}{
		"small Linux write": {initiator.Linux(), write(16, initiator.Auto), wire.FormatImmediate, 0, 0},
		"large Linux write": {initiator.Linux(), write(17, initiator.Auto), wire.FormatDirect, 1, 0},
		"partial":           {initiator.Linux(), write(64, initiator.Partial), wire.FormatIndirect, 2, 8},
		"iPXE":              {initiator.IPXE(), write(1, initiator.Auto), wire.FormatDirect, 1, 0},
		"Windows block":     {initiator.Windows(), write(1, initiator.Auto), wire.FormatIndirect, 1, 1},
		"Windows MiB":       {initiator.Windows(), write(2048, initiator.Auto), wire.FormatIndirect, 256, 256},
	} {
		s := newScript(t)
		s.grant.Immediate = c.profile.Immediate
		start(s.login(t, initiator.Options{Profile: c.profile}), c.request)
		if b := s.command().Out; b.Format != c.format || b.List.Len() != c.listed || int(b.Table.Length) != 16*c.table || int(b.Length) != c.request.Length {
			t.Errorf("%s: %+v", name, b)
		}
	}
}

func TestCreditFloors(t *testing.T) {
	for name, want := range map[string]int{"linux": 3, "windows": 2, "ipxe": 1} {
		c := newScript(t).login(t, initiator.Options{Profile: must(initiator.ProfileNamed(name))})
		for range want {
			start(c, read)
		}
		task := must(c.NewTask(0))
		if err := c.Submit(task); !errors.Is(err, initiator.ErrBusy) {
			t.Errorf("%s: command %d on 4 credits gave %v", name, want+1, err)
		}
		if name != "ipxe" {
			start(c, initiator.Request{Function: wire.AbortTask})
		}
	}
}

func TestWindowsResetsSilently(t *testing.T) {
	s := newScript(t)
	c := s.login(t, initiator.Options{Profile: initiator.Windows()})
	task := start(c, read)
	tag := s.command().Tag
	check(c.Manage(t.Context(), wire.ResetLUN, 0, 0))
	if c.Poll() != task || task.Result.Outcome != initiator.Forgotten || s.next() != nil {
		t.Fatalf("%+v", task.Result)
	}
	s.respond(wire.Response{Tag: tag, Credits: 1})
	if err := c.AwaitEnd(t.Context()); !errors.Is(err, initiator.ErrReconnect) {
		t.Error(err)
	}
}

func TestOverflowSpoilsAGoodStatusOnlyOnWindows(t *testing.T) {
	for name, want := range map[string]error{"linux": nil, "windows": initiator.ErrOverrun} {
		s := newScript(t)
		c := s.login(t, initiator.Options{Profile: must(initiator.ProfileNamed(name))})
		s.respond(wire.Response{Tag: start(c, read).Tag(), Credits: 1, In: -1})
		if err := c.Poll().Result.Err(); !errors.Is(err, want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
