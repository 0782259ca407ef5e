package convert

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/srptd/srptd/internal/text"
)

const (
	maxMemory = 2 << 30
	maxOutput = 1 << 20
	// nobody is the user and group that Linux shows for an ID that it does not know, and that owns nothing.
	nobody = 65534
)

// arguments describe the image on the first socket, or convert it to the second.
func arguments(format Format, sockets int) []string {
	node := func(driver Format, fd int) string {
		return fmt.Sprintf(`json:{"driver":%q,"backing":null,"file":{"driver":"nbd","server":{"type":"fd","str":"%d"}}}`, driver, fd)
	}
	if sockets == 1 {
		return []string{"info", "--output", "json", "-f", string(format), node(format, 3)}
	}
	return []string{"convert", "-n", "--target-is-zero", "-f", string(format), "-O", "raw", node(format, 3), node(Raw, 4)}
}

// runHere runs qemu-img as a child, and never as root.
func runHere(ctx context.Context, format Format, sockets []*os.File) (string, error) {
	program, err := exec.LookPath("qemu-img")
	if err != nil {
		return "", fmt.Errorf("%w: it is not installed; install qemu-utils (Debian, Ubuntu) or qemu-img (RHEL, Fedora)", ErrUnavailable)
	}
	limits := []string{fmt.Sprint("--as=", maxMemory), "--fsize=0", "--core=0", "--", program}
	var stdout, stderr capped
	cmd := exec.CommandContext(ctx, "prlimit", append(limits, arguments(format, len(sockets))...)...)
	cmd.Env = []string{"LC_ALL=C", "MALLOC_ARENA_MAX=1"} // Each arena would take 64 MiB of the limit.
	cmd.Dir, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", sockets, &stdout, &stderr, 10*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	err = cmd.Start()
	if errors.Is(err, syscall.EPERM) {
		return "", fmt.Errorf("%w: srptd may not change to another user, and its helper is not there; run `systemctl start srptd-convert.socket`", ErrUnavailable)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if err := cmd.Wait(); err != nil {
		return "", failure(err, stderr.String(), arguments(format, len(sockets)))
	}
	return stdout.String(), nil
}

func failure(err error, stderr string, args []string) error {
	for _, arg := range args {
		if strings.HasPrefix(arg, "json:") {
			stderr = strings.ReplaceAll(stderr, "'"+arg+"'", "it")
		}
	}
	message := strings.Join(strings.Fields(stderr), " ")
	message = strings.TrimSpace(text.Printable(message[:min(len(message), 1000)]) + " (" + err.Error() + ")")
	// prlimit and the dynamic linker end with these if qemu-img does not start.
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() >= 126 {
		return fmt.Errorf("%w: %s", ErrUnavailable, message)
	}
	return refusal("qemu-img cannot decode it: " + message)
}

// capped keeps the start of what is written to it.
type capped struct{ kept []byte }

func (c *capped) Write(p []byte) (int, error) {
	c.kept = append(c.kept, p[:min(len(p), maxOutput-len(c.kept))]...)
	return len(p), nil
}

func (c *capped) String() string { return string(c.kept) }
