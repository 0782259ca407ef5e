//go:build guest

package operator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/lab"
)

func TestAHostLogsInWhileNobodyReadsTheLog(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "log")
	lab.Must(t, unix.Mkfifo(fifo, 0o600))
	fd, err := unix.Open(fifo, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	lab.Must(t, err)
	t.Cleanup(func() { lab.Must(t, unix.Close(fd)) })

	image := lab.Image(t, lab.MiB)
	d := lab.NewSrptd(t, "--allow", "any", image)
	d.Wrapper = []string{"sh", "-c", `exec "$@" 2>"$0"`, fifo}
	d.Start(t)
	for err == nil {
		_, err = unix.Write(fd, []byte{'\n'})
	}
	wantStored(t, d.Login(t).Disk(t, 0), image, 0)
	lab.Contains(t, lab.Run(t, "srptd", "status", "--socket", d.Socket), "healthy")
}

func TestAPortsGIDDoesNotAdmitALoginOverRoCE(t *testing.T) {
	gid, err := os.ReadFile("/sys/class/infiniband/rxe0/ports/1/gids/0")
	lab.Must(t, err)
	disk := diskEntry("data", newPath(t), "1MiB")
	allowing := func(who string) string {
		return fmt.Sprintf("%s\n[[host]]\nname = 'h'\nallow = [%q]\nluns = { 0 = 'data' }\n", disk, who)
	}
	digits := strings.ReplaceAll(strings.TrimSpace(string(gid)), ":", "")
	d := start(t, allowing("0x"+digits))
	if _, err := lab.TryLogin(t, "rxe0", d.Target(t, lab.IPv4)); err == nil {
		t.Fatal("the GID admitted it")
	}
	lab.Contains(t, d.run(t, 0, "status"), "no host entry allows")
	d.reload(t, allowing("0x"+digits[16:]))
	d.Login(t)
}
