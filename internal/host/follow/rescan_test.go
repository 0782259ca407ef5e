package follow

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/scsi"
)

func TestOnlyAWholeListOfLUNsRemovesADevice(t *testing.T) {
	h := newFakeHost(t)
	a, b := h.disk("a", "a"), h.disk("b", "b")
	h.logIn(1, 2, a, b)
	h.show(1, a)
	for name, garble := range map[string]func([]byte) ([]byte, error){
		"failed":    func([]byte) ([]byte, error) { return nil, errors.New("lost") },
		"empty":     func([]byte) ([]byte, error) { return nil, nil },
		"cut":       func(data []byte) ([]byte, error) { return data[:8], nil },
		"unwritten": func([]byte) ([]byte, error) { return make([]byte, 8+8*16384), nil },
	} {
		h.garble = func(_, data []byte) ([]byte, error) { return garble(data) }
		if _, err := h.Rescan(t.Context()); err == nil || len(h.writes) > 0 {
			t.Errorf("%s: wrote %q, with error %v", name, h.writes, err)
		}
	}
	h.garble = nil
	_, err := h.Rescan(t.Context())
	h.must(err)
	h.wantLUNs(1, 0)
}

func TestADiskThatIsNotReadyKeepsItsSize(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a", func(c *scsi.DiskConfig) { c.Store = nil }))
	report, err := h.Rescan(t.Context())
	if err != nil || slices.Contains(h.writes, "rescan=1") || !strings.Contains(fmt.Sprint(report.Warnings), "not ready") {
		t.Errorf("wrote %q and said %v, %v", h.writes, report, err)
	}
}

func TestDrivesAreNoTroubleToARescan(t *testing.T) {
	h := newFakeHost(t)
	stick := h.disk("stick", "a", func(c *scsi.DiskConfig) { c.Drive = scsi.Removable })
	h.logIn(1, 2, stick, h.disk("cd", "b"))
	h.put(h.deviceDir(device{1, 1}), map[string]string{"type": "5"})
	h.garble = func(cdb, data []byte) ([]byte, error) {
		if cdb[0] == 0x1a || cdb[0] == 0x5a {
			t.Error("a drive was asked for a disk's modes")
		}
		return data, nil
	}
	stick.EmptyTray()
	if report, err := h.Rescan(t.Context()); err != nil || len(report.Warnings) != 0 {
		t.Errorf("said %v, %v", report, err)
	}
}

func TestAnotherVendorGetsNoCommand(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a"))
	h.put(h.deviceDir(device{1, 0}), map[string]string{"inquiry": fmt.Sprintf("%8s%-88s", "", "LIO-ORG")})
	h.garble = func(cdb, _ []byte) ([]byte, error) {
		t.Errorf("sent %x", cdb)
		return nil, errors.New("unwanted")
	}
	_, err := h.Rescan(t.Context())
	h.must(err)
	_, err = h.Attend(t.Context(), "1:0:0:0")
	h.must(err)
	h.wantLink("sd1a", "")
	if len(h.writes) > 0 {
		t.Errorf("wrote %q", h.writes)
	}
}

func TestADeviceWhoseLUNIsAnotherDisk(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("old", "old"))
	h.wantLink("sd1a", "old")
	d := device{1, 0}
	holder := h.blockDir("sd1a") + "/holders"
	h.put(holder, map[string]string{"md0": ""})
	h.show(1, h.disk("new", "new"))
	h.wantLink("sd1a", "old")
	h.writes = nil
	old, report := instanceOf(h.deviceDir(d)), h.rescanned()
	// Offline first, or the deletion would write the host's dirty pages to the other disk.
	if len(h.writes) < 2 || !slices.Equal(h.writes[:2], []string{"state=offline", "delete=1"}) || instanceOf(h.deviceDir(d)) == old ||
		!strings.Contains(fmt.Sprint(report.Warnings), "held by /dev/md0") {
		t.Fatalf("wrote %q and said %v", h.writes, report)
	}
	h.wantLink("sd1a", "new")
}

// On INQUIRY DATA HAS CHANGED the kernel reads the identity again before it tells udev.
func TestAnotherDiskIsNoticedAfterTheKernelHasReadIt(t *testing.T) {
	for name, meet := range map[string]func(*fakeHost){
		"udev":    func(h *fakeHost) { h.wantLink("sd1a", "a") },
		"connect": func(h *fakeHost) { h.adopt(1, Timers{}) },
		"rescan":  func(h *fakeHost) { h.rescanned() },
	} {
		h, d := newFakeHost(t), device{1, 0}
		h.logIn(1, 2, h.disk("a", "old"))
		meet(h)
		h.show(1, h.disk("b", "new"))
		page, err := h.inquire(d, identificationPage)
		h.must(err)
		h.put(h.deviceDir(d), map[string]string{"vpd_pg83": string(page), "wwid": fmt.Sprintf("naa.%x", page[8:24])})
		if report := h.rescanned(); !strings.Contains(fmt.Sprint(report.Changes), "removed, since the LUN leads to another disk") {
			t.Errorf("first met by %s: %v", name, report)
		}
		if report := h.rescanned(); len(report.Changes) > 0 || strings.Contains(read(h.namesPath()), `"a"`) {
			t.Errorf("first met by %s: then %v, with the names %s", name, report, read(h.namesPath()))
		}
	}
}

func TestLogoutTellsPathsApart(t *testing.T) {
	h := newFakeHost(t)
	for l := range login(4) {
		h.logIn(l, 2)
	}
	h.adopt(1, Timers{})
	h.adopt(2, Timers{})
	find := func(l login, candidates ...string) string { return fmt.Sprint(h.Find(lineOf(l), candidates)) }
	for got, want := range map[string]string{
		find(2, h.SCSIHosts()...): "[host2] <nil>",
		find(7, h.SCSIHosts()...): "may be any of host0, host3",
		find(7, "host1", "host3"): "[host3] <nil>",
		find(7, "host1", "host2"): "is not logged in",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	// The next login with that number does not inherit the record.
	_, err := h.Logout(t.Context(), []string{"host2"})
	h.must(err)
	h.logIn(2, 2)
	if r := h.recordOf(2); r.Line != "" {
		t.Errorf("the new login has the record %+v", r)
	}
}
