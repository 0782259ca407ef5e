package follow

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/srptd/srptd/scsi"
)

func TestTimersFollowThePaths(t *testing.T) {
	h := newFakeHost(t)
	onCeph := func(lease time.Duration) *scsi.Disk {
		return h.disk("a", "a", func(c *scsi.DiskConfig) { c.MaxAge = lease })
	}
	wantCommandTimeout := func(want string) {
		t.Helper()
		if got := read(h.deviceDir(device{1, 0}), "timeout"); got != want {
			t.Errorf("commands time out after %s s, want %s", got, want)
		}
	}
	h.logIn(1, 2, onCeph(3*time.Second))
	h.adopt(1, Timers{})
	h.wantTimers(1, Timers{1, off, 600})
	wantCommandTimeout("101")

	h.logIn(2, 3, onCeph(3*time.Second))
	h.adopt(2, Timers{})
	h.wantTimers(1, Timers{1, 15, 600})
	wantCommandTimeout("30")

	// The longest lease counts on every path, also against the user's wish.
	h.logIn(3, 4, onCeph(time.Minute))
	if report := h.adopt(3, Timers{FastIOFail: 5, DevLoss: 30}); len(report.Warnings) != 1 {
		t.Errorf("the warnings are %q", report.Warnings)
	}
	h.wantTimers(1, Timers{1, 180, 600})
	h.wantTimers(3, Timers{1, 180, 181})
	wantCommandTimeout("180")

	h.logIn(4, 2, onCeph(3*time.Second))
	if report, err := h.Rescan(t.Context()); err != nil || len(report.Warnings) != 1 {
		t.Errorf("a login made by hand, which fails over too soon: %v, %v", report, err)
	}
	h.wantTimers(4, Timers{10, 15, 600})

	_, err := h.Logout(t.Context(), []string{"host2", "host3", "host4"})
	h.must(err)
	h.wantTimers(1, Timers{1, off, 600})
}

func TestACommandTimeoutFromInfiniBandIsRaisedAndKept(t *testing.T) {
	h := newFakeHost(t)
	disk, dir := h.disk("a", "a"), h.deviceDir(device{1, 0})
	h.logIn(1, 2, disk)
	h.put(dir, map[string]string{"timeout": "61"})
	h.adopt(1, Timers{})
	single := read(dir, "timeout")
	h.logIn(2, 3, disk)
	h.adopt(2, Timers{})
	if several := read(dir, "timeout"); single != "101" || several != "61" {
		t.Errorf("commands time out after %s s on a single path, and %s s on one of two", single, several)
	}
}

func TestTheModulesFastIOFailOffGivesWayOnlyToAMap(t *testing.T) {
	h := newFakeHost(t)
	disk := h.disk("a", "a")
	for l := range login(2) {
		h.logIn(l, 2, disk)
		h.put(h.portDir(l), map[string]string{"fast_io_fail_tmo": "off"})
		h.adopt(l, Timers{})
	}
	h.wantTimers(0, Timers{1, off, 600})
	h.wantTimers(1, Timers{1, off, 600})

	h.put(h.blockDir("dm-0"), map[string]string{"dm/uuid": "mpath-1", "slaves/sd0a": ""})
	h.put(h.blockDir("sd0a"), map[string]string{"holders/dm-0": ""})
	h.wantLink("dm-0", "a") // as udev asks for a new map
	h.wantTimers(0, Timers{1, 15, 600})
}

func TestConnectWarnsOfALoginThatItDidNotMake(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a"))
	report, err := h.Adopt(t.Context(), Connection{Line: lineOf(1), SCSIHosts: []string{"host1"}, Existed: true})
	if err != nil || len(report.Warnings) != 1 {
		t.Errorf("%v, %v", report, err)
	}
	h.wantTimers(1, Timers{10, 15, 600})
}

func TestChosenTimersAreValidAndLongEnough(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2)
	timeout := rapid.SampledFrom([]Timeout{0, 0, off, 1, 9, 15, 16, 180, 599, 600, 601, maxTimeout})
	timers := rapid.Custom(func(t *rapid.T) Timers {
		return Timers{FastIOFail: timeout.Draw(t, "fast"), DevLoss: timeout.Draw(t, "loss")}
	})
	rapid.Check(t, func(t *rapid.T) {
		asked := timers.Filter(func(t Timers) bool { return t.Validate() == nil }).Draw(t, "asked")
		initial := timers.Filter(func(t Timers) bool { return t.DevLoss != 0 && kernelTakes(t) }).Draw(t, "initial")
		floor := rapid.SampledFrom([]Timeout{0, 3, 9, 15, 180, maxBlocked - 1}).Draw(t, "floor")
		got := choose(asked, initial, rapid.Bool().Draw(t, "multipath"), floor)
		if !kernelTakes(got) || got.ioWait() < max(floor, 1) {
			t.Fatalf("chose %+v", got)
		}
		honoured := func(asked, got Timeout) bool { return asked == 0 || asked == got }
		if floor == 0 && (!honoured(asked.FastIOFail, got.FastIOFail) || !honoured(asked.DevLoss, got.DevLoss)) {
			t.Fatalf("chose %+v", got)
		}
		if err := h.setTimers(1, got); err != nil || h.timersOf(1) != got {
			t.Fatalf("setting %+v gave %+v, %v", got, h.timersOf(1), err)
		}
	})
}

func TestTimersThatMisleadAreRefused(t *testing.T) {
	for _, timers := range []Timers{{off, 0, 0}, {0, off, off}, {0, 601, 0}, {0, off, 601}, {0, 30, 30}} {
		if timers.Validate() == nil {
			t.Errorf("%+v passed", timers)
		}
	}
	for text, want := range map[string]Timeout{"30": 30, "010": 10, "5m": 300, "OFF": off, "0": 0, "-1": 0, "1.5": 0, "": 0, "1m30": 90, "25h": 0} {
		var got Timeout
		if err := got.Set(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("%q gave %d, %v", text, got, err)
		}
	}
}

func FuzzTimeout(f *testing.F) {
	for _, seed := range []string{"off", "15", "5m", "1e3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second Timeout
		if first.Set(text) == nil && (second.Set(first.String()) != nil || first != second) {
			t.Errorf("%q gave %d and then %d", text, first, second)
		}
	})
}
