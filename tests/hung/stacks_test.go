//go:build guest

package hung

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var showStacks = flag.Bool("stacks", false, "print where the daemon's threads wait in each round, even if it passes")

var (
	frame = regexp.MustCompile(`\] ([\w.]+)\+`)
	// idle matches a thread that waits for work.
	idle = regexp.MustCompile(`^$|^futex_|^do_epoll_wait|^ep_poll|^hrtimer_nanosleep|^io_wq_worker|^do_sys_poll`)
)

// kernelStacks says where in the kernel a process's threads wait, and how many at each place.
func kernelStacks(pid int) string {
	threads, _ := filepath.Glob(fmt.Sprint("/proc/", pid, "/task/*/stack")) // The pattern is sound.
	counts := map[string]int{}
	for _, thread := range threads {
		text, _ := os.ReadFile(thread) // The thread may have ended.
		var calls []string
		for _, match := range frame.FindAllSubmatch(text, -1) {
			calls = append(calls, string(match[1]))
		}
		if stack := strings.Join(calls, " < "); !idle.MatchString(stack) {
			stack, _, _ = strings.Cut(stack, " < do_syscall_64")
			counts[stack]++
		}
	}
	text := fmt.Sprintf("srptd has %d threads, of which these wait in the kernel:", len(threads))
	for _, stack := range slices.Sorted(maps.Keys(counts)) {
		text += fmt.Sprintf("\n%d× %s", counts[stack], stack)
	}
	return text
}
