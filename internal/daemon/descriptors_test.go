package daemon_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/testing/self"
)

// The limit is the whole process's, so the test runs in one of its own.
func TestServedDisksOutlastAShortageOfDescriptors(t *testing.T) {
	const variable = "SRPTD_TEST_FEW_DESCRIPTORS"
	if os.Getenv(variable) == "" {
		t.Parallel()
		words := self.Command("-test.run=^" + t.Name() + "$")
		command := exec.CommandContext(t.Context(), words[0], words[1:]...)
		command.Env = append(os.Environ(), variable+"=1")
		if out, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out[max(0, len(out)-2000):])
		}
		return
	}
	files := func(n int, keys string) string {
		text := "log_level = 'error'\n" + oneDisk
		for i := 1; i < n; i++ {
			text += diskTable(fmt.Sprint("d", i), small+"\n"+keys)
		}
		return text
	}
	r := newRig(t, files(480, ""))
	r.must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: 1024}))
	r.start().await("all disks", func() bool { return r.problems() == "" })
	h := r.login(11)
	r.mustReload(files(480, ""))

	for _, keys := range []string{"", writeback} { // The second reopens them all, while others wait.
		report, err := r.reload(files(600, keys))
		r.must(err)
		r.mentions(strings.Join(report.Warnings, "\n"), "only 1024 files", "LimitNOFILE")
		r.await("the served disks", func() bool {
			return !slices.ContainsFunc(r.status().Disks[:480], func(d admin.Disk) bool { return d.State != admin.DiskOnline })
		})
	}
	h.expect(0, "good")
}
