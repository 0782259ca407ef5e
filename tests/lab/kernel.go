//go:build guest

package lab

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// kernelFault matches the kernel's own alarms, and ib_srp's complaints about
// a target that breaks the protocol.
var kernelFault = regexp.MustCompile(`(?m)^.*(WARNING:|\bBUG\b|Oops|Call Trace:|blocked for more than|` +
	`Out of memory:|Null scmnd for RSP|Unhandled SRP opcode).*$`)

// lateArming matches a warning, as Linux 7 words it, that no target can cause or prevent. In
// drivers/infiniband/core/cq.c, ib_poll_handler arms a receive queue after irq_poll_complete, from when
// ib_free_cq no longer waits for it. If that CPU stalls in between, while ib_srp replaces one channel's
// queues after another, it arms the send queue that has taken the memory. Nothing else arms such a queue.
var lateArming = regexp.MustCompile(`^WARNING: drivers/infiniband/core/cq\.c:\d+ at ib_cq_completion_direct\+`)

// faultsIn returns the lines of a log that fail a test.
func faultsIn(t testing.TB, log string) []string {
	faults := kernelFault.FindAllString(log, -1)
	if i := slices.IndexFunc(faults, lateArming.MatchString); i >= 0 && i+1 < len(faults) && faults[i+1] == "Call Trace:" {
		t.Logf("a known fault of the kernel: %s", faults[i])
		return slices.Delete(faults, i, i+2)
	}
	return faults
}

// KernelLog is what the kernel has logged since a test began.
type KernelLog struct {
	mu   sync.Mutex
	fd   int
	text strings.Builder
}

var watched sync.Map // testing.TB to *KernelLog

// Watch fails the test, when it ends, if the kernel has logged a warning or a
// bug meanwhile. A test that fails for any reason prints the kernel's log.
func Watch(t testing.TB) *KernelLog {
	t.Helper()
	if log, ok := watched.Load(t); ok {
		return log.(*KernelLog)
	}
	if os.Getenv("GUEST_RIGS") == "" {
		t.Fatal("this test changes the machine that it runs on: start it with `go run ./tests/cmd/guest`")
	}
	fd, err := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	Must(t, err)
	_, err = unix.Seek(fd, 0, unix.SEEK_END)
	Must(t, err)
	log := &KernelLog{fd: fd}
	watched.Store(t, log)
	t.Cleanup(func() {
		text := log.String()
		watched.Delete(t)
		_ = unix.Close(fd)
		if faults := faultsIn(t, text); len(faults) > 0 {
			t.Errorf("the kernel complained:\n%s", strings.Join(faults[:min(len(faults), 5)], "\n"))
		}
		if t.Failed() {
			t.Logf("kernel log:\n%s", tail(text))
		}
	})
	return log
}

// String returns the log so far, one message to a line.
func (k *KernelLog) String() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	buf := make([]byte, 8192)
	for {
		n, err := unix.Read(k.fd, buf)
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR) { // EPIPE: older records were overwritten
			continue
		}
		if err != nil {
			return k.text.String()
		}
		_, record, _ := strings.Cut(string(buf[:n]), ";")
		message, _, _ := strings.Cut(record, "\n")
		k.text.WriteString(message + "\n")
	}
}

// Rig returns the path of a built rig, such as "small-hca.so" or "afib.ko".
func Rig(t testing.TB, file string) string {
	t.Helper()
	path := filepath.Join(os.Getenv("GUEST_RIGS"), file)
	if !exists(path) {
		t.Fatalf("%s is not built: add the line //guest:rig %s to a test file", file, strings.TrimSuffix(file, filepath.Ext(file)))
	}
	return path
}

// LoadModule loads one of the kernel's modules, or a rig, unless it is loaded.
// It stays loaded when the test ends.
func LoadModule(t testing.TB, name string, parameters ...string) {
	t.Helper()
	rig := filepath.Join(os.Getenv("GUEST_RIGS"), name+".ko")
	switch {
	case exists("/sys/module/" + name):
	case exists(rig):
		if needs := Run(t, "modinfo", "-F", "depends", rig); needs != "" {
			Run(t, "modprobe", append([]string{"-a"}, strings.Split(needs, ",")...)...)
		}
		Run(t, "insmod", append([]string{rig}, parameters...)...)
	default:
		Run(t, "modprobe", append([]string{name}, parameters...)...)
	}
}

// SetParameter changes a module's parameter until the test ends.
func SetParameter(t testing.TB, module, name, value string) {
	t.Helper()
	Set(t, filepath.Join("/sys/module", module, "parameters", name), value)
}

// PatientFabric makes connections opened from now on wait 17 s before they
// retransmit. It needs the line "//guest:rig afib" in a test file.
//
// A busy host can stall a virtual CPU past the usual timeout. Soft-RoCE then
// also repeats the initiator's memory registrations, fails with "mr->lkey not
// free", and drops a connection that was healthy.
func PatientFabric(t testing.TB) {
	t.Helper()
	LoadModule(t, "afib")
	SetParameter(t, "afib", "packet_life_time", "21")
}

// Counter reads one of Device's counters, such as "send_rnr_err".
func Counter(t testing.TB, name string) string {
	t.Helper()
	return Read(t, rdmaDevices+Device+"/ports/1/hw_counters/"+name)
}
