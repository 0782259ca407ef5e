package initiator_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/allocs"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

func wantMisconduct(t *testing.T, err error, text string) {
	t.Helper()
	var conduct *initiator.ConductError
	if !errors.As(err, &conduct) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want misconduct with %q", err, text)
	}
}

func TestMisconductEndsTheChannel(t *testing.T) {
	for want, reply := range map[string]func(*script, wire.Tag){
		"unknown, aborted":         func(s *script, tag wire.Tag) { s.respond(wire.Response{Tag: tag + 1<<20, Credits: 1}) },
		"there are now 5":          func(s *script, tag wire.Tag) { s.respond(wire.Response{Tag: tag, Credits: 2}) },
		"idle channel with 2":      func(s *script, tag wire.Tag) { s.respond(wire.Response{Tag: tag, Credits: -1}) },
		"promised at most 256":     func(s *script, tag wire.Tag) { s.respond(wire.Response{Tag: tag, Sense: make([]byte, 221)}) },
		"more than 512":            func(s *script, _ wire.Tag) { s.send(make([]byte, 513)) },
		"too short":                func(s *script, _ wire.Tag) { s.send([]byte{0xC1}) },
		"underflow larger":         func(s *script, tag wire.Tag) { s.respond(wire.Response{Tag: tag, In: 513}) },
		"descriptor sense":         func(s *script, tag wire.Tag) { s.respond(wire.Response{Tag: tag, Status: 2, Sense: []byte{0x72, 5}}) },
		"SRP_CRED_REQ, which wind": func(s *script, _ wire.Tag) { s.send(wire.AppendHeader(nil, wire.TypeCreditRequest, 1)) },
	} {
		s := newScript(t)
		c := s.login(t, initiator.Options{Profile: initiator.Windows()})
		task := start(c, read)
		reply(s, task.Tag())
		if c.Poll() != task || c.State() != initiator.Ended {
			t.Errorf("%s: the channel goes on", want)
		}
		wantMisconduct(t, c.Err(), want)
	}
}

func TestNothingMayFollowAnAbort(t *testing.T) {
	for want, late := range map[string]func(*script, wire.Command){
		"unknown, aborted": func(s *script, c wire.Command) { s.respond(wire.Response{Tag: c.Tag}) },
		"does not open":    func(s *script, c wire.Command) { s.post(srp.OpWrite, []byte("late"), c.In.List.At(0)) },
	} {
		s := newScript(t)
		c := s.login(t, initiator.Options{})
		task := start(c, read)
		abort := start(c, initiator.Request{Function: wire.AbortTask, Victim: task.Tag()})
		s.respond(wire.Response{Tag: abort.Tag(), Credits: 2, HasCode: true})
		if c.Poll() != task || !errors.Is(task.Result.Err(), initiator.ErrAborted) || c.Poll() != abort || c.Credits() != 4 {
			t.Fatalf("%+v, %d credits", task.Result, c.Credits())
		}
		late(s, s.command())
		c.Poll()
		if c.Err() == nil || !strings.Contains(c.Err().Error(), want) {
			t.Errorf("got %v, want %q", c.Err(), want)
		}
	}
}

func TestLinuxAnswersCreditRequests(t *testing.T) {
	s := newScript(t)
	c := s.login(t, initiator.Options{Tolerant: true})
	iu := wire.AppendHeader(nil, wire.TypeCreditRequest, 9)
	iu[7] = 3
	s.send(iu)
	c.Poll()
	if kind, tag, _ := wire.Header(s.next()); kind != wire.TypeCreditResponse || tag != 9 || c.Credits() != 7 {
		t.Errorf("%v for tag %d; %d credits", kind, tag, c.Credits())
	}
}

func TestLogoutReasonOutranksTheDisconnect(t *testing.T) {
	s := newScript(t)
	c := s.login(t, initiator.Options{})
	task := start(c, read)
	s.send((&wire.TargetLogout{Reason: wire.LogoutReplaced}).Append(nil))
	s.conn.Disconnect()
	result, err := c.Await(t.Context(), task)
	var logout *initiator.LogoutError
	if !errors.As(err, &logout) || logout.Reason != wire.LogoutReplaced || result.Outcome != initiator.Lost {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestBlockingCallsObeyTheirContext(t *testing.T) {
	c := newScript(t).login(t, initiator.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if err := c.Ready(ctx, 0); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestInquiryTextIsPrintable(t *testing.T) {
	s := newScript(t)
	c := s.login(t, initiator.Options{ReuseTags: true})
	const data = "\x00\x00\x06\x02\x1f\x00\x00\x00" + "A\x1b[2J   " + "disk\xff           " + "1\x00\x00\x00"
	served := make(chan struct{})
	go func() {
		defer close(served)
		var command wire.Command
		check(command.Decode(s.await(), 0))
		s.post(srp.OpWrite, []byte(data), command.In.List.At(0))
		s.respond(wire.Response{Tag: command.Tag, Credits: 1})
	}()
	got, err := c.Inquiry(t.Context(), 0)
	<-served
	if want := (initiator.Identity{Vendor: "A?[2J", Product: "disk?", Revision: "1"}); got != want || err != nil {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestCoreDoesNotAllocate(t *testing.T) {
	for _, p := range initiator.Profiles() {
		s := newScript(t)
		c := s.login(t, initiator.Options{Profile: p})
		task := must(c.NewTask(64 << 10))
		task.Request = initiator.Read16(0, 0, 128, 512)
		if n := allocs.Steady(100, func() {
			check(c.Submit(task))
			s.respond(wire.Response{Tag: s.command().Tag, Credits: 1})
			check(c.Poll().Result.Err())
		}); n != 0 {
			t.Errorf("%s: %v allocations", p.Name, n)
		}
	}
}

func TestReadIsNotGoodOnceCloseHasFreedItsData(t *testing.T) {
	for _, loggedOut := range []bool{false, true} {
		s := newScript(t)
		c := s.login(t, initiator.Options{})
		task := must(c.Start(t.Context(), read, make([]byte, read.Length)))
		s.respond(wire.Response{Tag: task.Tag(), Credits: 1})
		if loggedOut {
			s.send((&wire.TargetLogout{}).Append(nil))
		}
		if c.Poll() != task || task.Result.Err() != nil {
			t.Fatalf("%+v", task.Result)
		}
		c.Close()
		if _, err := c.Await(t.Context(), task); !errors.Is(err, initiator.ErrClosed) {
			t.Errorf("logged out %t: got %v, want %v", loggedOut, err, initiator.ErrClosed)
		}
	}
}
