// Package follow keeps a Linux host's SCSI devices, multipath maps, timers and disk names
// in step with its SRP targets, and logs it out of them.
//
// A command, udev and a watcher may all do so at once. They share the files under
// runDir and stateDir, and take turns by the locks in files.go.
package follow

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/srptd/srptd/internal/host/bsg"
)

// A Machine is the host. Its methods may be called from any goroutine.
type Machine struct {
	sys, proc, dev   string
	runDir, stateDir string

	// What the tests replace.
	ask        func(path string, cdb []byte, size int, timeout time.Duration) ([]byte, error)
	write      func(path, text string) error
	claim      func(path string) (release func(), err error)
	multipathd func(ctx context.Context, args ...string) error
}

// New returns this machine.
func New() *Machine {
	return &Machine{
		sys: "/sys", proc: "/proc", dev: "/dev", runDir: "/run/srptd-host", stateDir: "/var/lib/srptd-host",
		ask: bsg.Read, write: writeAttribute, claim: claimExclusively, multipathd: runMultipathd,
	}
}

// A Report says what was done, and what was left as it is. Its lines may hold a target's text.
type Report struct{ Changes, Warnings []string }

func (r *Report) changed(format string, args ...any) {
	r.Changes = append(r.Changes, fmt.Sprintf(format, args...))
}

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// contents returns a file's bytes, or nothing if it cannot be read.
func contents(path ...string) []byte {
	data, _ := os.ReadFile(filepath.Join(path...))
	return data
}

// read returns a sysfs attribute, or nothing if it cannot be read.
func read(path ...string) string { return strings.TrimSpace(string(contents(path...))) }

func readNumber(path ...string) uint64 {
	n, _ := strconv.ParseUint(read(path...), 0, 64)
	return n
}

func list(path ...string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(path...))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func writeAttribute(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return needsRoot(err)
	}
	_, err = f.WriteString(text + "\n") // Some attributes insist on the line end.
	return errors.Join(err, f.Close())
}

func needsRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("this needs root: %w", err)
	}
	return err
}

// runMultipathd names the program in full, since udev sets no PATH.
func runMultipathd(ctx context.Context, args ...string) error {
	out, err := exec.CommandContext(ctx, "/sbin/multipathd", args...).CombinedOutput()
	// Its exit status is 0 after some failures, such as a timeout in the daemon.
	if reply := strings.TrimSpace(string(out)); reply != "ok" {
		if reply == "" {
			reply = fmt.Sprintf("%v; is multipathd running?", err)
		}
		return fmt.Errorf("multipathd %s: %s", strings.Join(args, " "), reply)
	}
	return nil
}
