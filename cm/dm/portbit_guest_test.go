//go:build guest

package dm

import (
	"errors"
	"os"
	"strings"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/lab"
)

//guest:rig srptd_dm

func wantPortBit(t *testing.T, device string, want bool, when string) {
	t.Helper()
	if lab.HasPortBit(t, device) != want {
		t.Fatalf("%s, the bit of %s is %t", when, device, !want)
	}
}

func awaitPortBit(t *testing.T, when string) {
	t.Helper()
	lab.Eventually(t, "the bit "+when, func() bool { return lab.HasPortBit(t, lab.Device) })
}

// loadPortBitModule also proves, by unloading it, that no descriptor is left open.
func loadPortBitModule(t *testing.T) {
	lab.LoadModule(t, "srptd_dm")
	t.Cleanup(func() { lab.Must(t, unix.DeleteModule("srptd_dm", 0)) })
}

func holdPortBit(t *testing.T, request string) (*os.File, error) {
	t.Helper()
	f, err := os.OpenFile(portBitDevice, os.O_WRONLY, 0)
	lab.Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	_, err = f.WriteString(request)
	return f, err
}

func TestModuleCountsHoldersAndOutlivesDevices(t *testing.T) {
	loadPortBitModule(t)
	for request, want := range map[string]error{
		"rxe0": unix.EINVAL, "rxe0 1 1": unix.EINVAL, strings.Repeat("x", 4096): unix.EINVAL,
		"rxe0 0": unix.ENODEV, "rxe0 2": unix.ENODEV, "rxe 1": unix.ENODEV,
	} {
		if _, err := holdPortBit(t, request); !errors.Is(err, want) {
			t.Errorf("%.20q: %v, want %v", request, err, want)
		}
	}
	wantPortBit(t, "rxe0", false, "after bad requests")

	first, err := holdPortBit(t, "rxe0 1")
	lab.Must(t, err)
	second, err := holdPortBit(t, "rxe0 1\n")
	lab.Must(t, errors.Join(err, first.Close()))
	wantPortBit(t, "rxe0", true, "with one of two holders left")

	lab.AddLink(t, "second0", "198.51.100.1/24")
	lab.AddRDMA(t, "rxe1", "rxe", "second0")
	if _, err := second.WriteString("rxe1 1"); !errors.Is(err, unix.EBUSY) {
		t.Errorf("a second port on one descriptor: %v", err)
	}
	lab.Must(t, second.Close())
	wantPortBit(t, "rxe0", false, "with no holder")

	stale, err := holdPortBit(t, "rxe1 1")
	lab.Must(t, err)
	lab.DeleteRDMA(t, "rxe1")
	lab.AddRDMA(t, "rxe1", "rxe", "second0")
	wantPortBit(t, "rxe1", false, "on a new device of the old name")
	_, err = holdPortBit(t, "rxe1 1")
	lab.Must(t, errors.Join(err, stale.Close()))
	wantPortBit(t, "rxe1", true, "after the old device's holder left")
}

func TestPortBitIsSharedFairlyWithTheKernelsTarget(t *testing.T) {
	lab.LoadModule(t, "ib_umad")
	loadPortBitModule(t)
	lab.LoadModule(t, "ib_srpt")
	wantPortBit(t, lab.Device, true, "under ib_srpt")
	holder, err := holdPortBit(t, lab.Device+" 1")
	lab.Must(t, errors.Join(err, holder.Close()))
	wantPortBit(t, lab.Device, true, "after a holder of ib_srpt's bit left")

	log, _ := logtest.NewNullLogger()
	a := start(withPortBit(machine{asInfiniBand{}, openUmad}, log), openHotplug(), Config{Profile: profile}, log)
	t.Cleanup(a.Close)
	awaitPorts(t, a, 1, ErrClassHeld)
	lab.Run(t, "rmmod", "ib_srpt")
	awaitPortBit(t, "once the agent has taken over")

	lab.LoadModule(t, "ib_srpt") // It finds the port taken, and clears the bit.
	lab.Contains(t, lab.Watch(t).String(), "MAD agent registration failed")
	awaitPortBit(t, "that ib_srpt cleared")
	lab.Run(t, "rmmod", "ib_srpt")
	a.Close()
	wantPortBit(t, lab.Device, false, "after the agent stopped")
}
