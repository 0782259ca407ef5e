//go:build guest

package lab

import (
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// PoseAsInfiniBand makes sysfs call Device's port InfiniBand until the test
// ends, so that srptd answers discovery on it.
func PoseAsInfiniBand(t testing.TB) {
	t.Helper()
	LoadModule(t, "ib_umad")
	if exists("/sys/module/ib_srpt") { // An earlier test's LIO would answer in its place.
		Run(t, "rmmod", "ib_srpt")
	}
	file, layer := filepath.Join(t.TempDir(), "link_layer"), rdmaDevices+Device+"/ports/1/link_layer"
	Write(t, file, "InfiniBand\n")
	Must(t, unix.Mount(file, layer, "", unix.MS_BIND, ""))
	t.Cleanup(func() { Must(t, unix.Unmount(layer, unix.MNT_DETACH)) })
}

// HasPortBit reports whether a device's port has IsDeviceManagementSupported set.
func HasPortBit(t testing.TB, device string) bool {
	t.Helper()
	mask, err := strconv.ParseUint(Read(t, rdmaDevices+device+"/ports/1/cap_mask"), 0, 32)
	Must(t, err)
	return mask&(1<<19) != 0
}
