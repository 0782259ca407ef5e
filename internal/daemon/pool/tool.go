package pool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/srptd/srptd/internal/text"
)

// grace is how long a tool has to end by itself once its call is given up.
// lvm suspends a volume while it works, and resumes it before it heeds a signal.
const grace = 10 * time.Second

const thinTools = "thin-provisioning-tools (Debian, Ubuntu) or device-mapper-persistent-data"

// packages says where each tool comes from.
var packages = map[string]string{
	"lvm": "lvm2", "dmsetup": "dmsetup or device-mapper", "thin_dump": thinTools, "thin_delta": thinTools, "zfs": "zfsutils-linux or zfs",
}

// toolError is a tool's own account of its failure.
type toolError struct{ command, message string }

func (e *toolError) Error() string { return e.command + ": " + e.message }

// says reports whether err is a tool's, and has one of the phrases.
func says(err error, phrases ...string) bool {
	e, ok := errors.AsType[*toolError](err)
	return ok && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(e.message, phrase) })
}

// runTool runs a program, never through a shell, and writes its output to out.
func runTool(ctx context.Context, out io.Writer, name string, args ...string) error {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "LVM_SUPPRESS_FD_WARNINGS=1")
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = out, &stderr, grace
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err := cmd.Run()
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%w: the program %s is not installed; it is in the package %s", ErrUnavailable, name, packages[name])
	}
	message := strings.Join(strings.Fields(stderr.String()), " ")
	// The cause comes last, after any warnings.
	message = text.Printable(message[max(0, len(message)-1000):])
	return &toolError{name + " " + args[0], strings.TrimSpace(message + " (" + err.Error() + ")")}
}

func ask(ctx context.Context, name string, args ...string) (string, error) {
	var out strings.Builder
	err := runTool(ctx, &out, name, args...)
	return out.String(), err
}

// run is a step that runs a program.
func (s stepper) run(ctx context.Context, name string, args ...string) error {
	return s.do(ctx, name+" "+strings.Join(args, " "), func() error { return runTool(ctx, nil, name, args...) })
}

// udevRules is the file in packaging/ that keeps udev from reading volumes.
const udevRules = "12-srptd-pools.rules"

// checkUdev refuses a machine whose udev would assemble or activate what hosts keep on their disks.
func checkUdev() error {
	installed := func(top string) bool { return exists(filepath.Join(top, "udev/rules.d", udevRules)) }
	if exists("/run/udev/control") && !slices.ContainsFunc([]string{"/etc", "/run", "/usr/lib", "/lib"}, installed) {
		return fmt.Errorf("%w: udev would scan them, and start the RAID arrays and volume groups inside; install %s in /etc/udev/rules.d", ErrUnsafe, udevRules)
	}
	return nil
}
