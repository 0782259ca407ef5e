//go:build guest

package lab

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// These tests check the rig against LIO, so that a failure elsewhere is srptd's.

func TestRigAgainstLIO(t *testing.T) {
	image := Image(t, 8*MiB)
	line := ServeLIO(t, LIOFile(t, image), LIODisk{Plugin: "iblock", Control: "udev_path=" + NullBlock(t, 8*MiB, "memory_backed=1")})
	session := Login(t, line)
	if got := session.LUNs(t); !slices.Equal(got, []int{0, 1}) {
		t.Fatalf("LUNs = %v, want 0 and 1", got)
	}
	session.Disk(t, 1).Verify(t)

	want := bytes.Repeat([]byte("data"), KiB)
	Must(t, session.Disk(t, 0).WriteAt(want, 0))
	stored, err := os.ReadFile(image)
	Must(t, err)
	if !bytes.HasPrefix(stored, want) {
		t.Error("the write did not reach the image")
	}
	if _, err := TryLogin(t, Device, line, "initiator_ext=9"); err == nil {
		t.Error("a login outside the ACL succeeded")
	}
}

// recorder is a test whose failures are kept, not reported.
type recorder struct {
	testing.TB
	errors   []string
	cleanups []func()
}

func (r *recorder) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *recorder) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func TestWatchFailsOnAKernelWarning(t *testing.T) {
	const known = "WARNING: drivers/infiniband/core/cq.c:148 at ib_cq_completion_direct+0x13/0x20 [ib_core], pretended\nCall Trace:"
	for message, want := range map[string]int{
		"WARNING: CPU: 0 PID: 1 at pretended.c:1": 1, "DEBUG: all is well": 0, known: 0, known + "\nBUG: pretended": 1,
	} {
		r := &recorder{TB: t}
		Watch(r)
		for line := range strings.SplitSeq(message, "\n") {
			Must(t, os.WriteFile("/dev/kmsg", []byte("<6>"+line+"\n"), 0))
		}
		r.cleanups[0]()
		if len(r.errors) != want {
			t.Errorf("after %q: %d failures, want %d", message, len(r.errors), want)
		}
	}
}
