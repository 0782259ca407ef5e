//go:build guest

package hung

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"testing"

	"golang.org/x/sys/unix"
)

// cgroup holds the tests and all that they start. A file's writeback is charged to the cgroup that made the file.
const cgroup = "/sys/fs/cgroup/hung"

func TestMain(m *testing.M) {
	if err := prepare(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

func prepare() error {
	if os.Getenv("GUEST_RIGS") == "" {
		return errors.New("these tests change the machine that they run on: start them with `make test-hung`")
	}
	// The healthy host's waits must not include this program's own.
	runtime.GOMAXPROCS(4)
	debug.SetGCPercent(-1)
	write := func(path, text string) error { return os.WriteFile(path, []byte(text), 0) }
	return errors.Join(
		write("/proc/sys/kernel/hung_task_timeout_secs", "0"),
		// A flush must find work to do. With 0, the kernel would look at a device as soon as it is dirty.
		write("/proc/sys/vm/dirty_writeback_centisecs", "8640000"),
		unix.Mount("none", "/sys/fs/cgroup", "cgroup2", 0, ""),
		write("/sys/fs/cgroup/cgroup.subtree_control", "+io +memory"),
		os.Mkdir(cgroup, 0o755),
		write(cgroup+"/cgroup.procs", "0"),
	)
}
