//go:build guest

package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/internal/screen"
	"github.com/srptd/srptd/tests/lab"
)

const topColumns, topRows = 124, 22

// terminal is a pseudo-terminal with srptd top in it.
type terminal struct {
	master *os.File
	cmd    *exec.Cmd
	record string // The file that receives all output.
}

func startTop(t *testing.T, args ...string) *terminal {
	t.Helper()
	dir, _ := lab.Mount(t, "devpts", "devpts", "")
	master, err := os.OpenFile(dir+"/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	lab.Must(t, err)
	lab.Must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	slave, err := os.OpenFile(dir+"/0", os.O_RDWR|syscall.O_NOCTTY, 0)
	lab.Must(t, err)
	record, err := os.CreateTemp(t.TempDir(), "")
	lab.Must(t, err)
	term := &terminal{master: master, record: record.Name(), cmd: exec.Command("srptd", append([]string{"top"}, args...)...)}
	term.resize(t, topColumns, topRows)
	term.cmd.Env = append(os.Environ(), "TERM=xterm", "LC_ALL=C.UTF-8", "NO_COLOR=")
	term.cmd.Stdin, term.cmd.Stdout, term.cmd.Stderr = slave, slave, slave
	term.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	lab.Must(t, term.cmd.Start())
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(record, master) // It ends with EIO when the other side closes.
	}()
	t.Cleanup(func() {
		_, _ = term.cmd.Process.Kill(), term.cmd.Wait() // It may have quit.
		slave.Close()
		<-copied
		master.Close()
		record.Close()
		if t.Failed() {
			t.Log("\n" + screen.Last(lab.Read(t, term.record)).Text())
		}
	})
	return term
}

func (term *terminal) resize(t *testing.T, columns, rows uint16) {
	t.Helper()
	lab.Must(t, unix.IoctlSetWinsize(int(term.master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: columns, Row: rows}))
}

// await returns the first frame from now on that matches.
func (term *terminal) await(t *testing.T, pattern string) (frame screen.Frame) {
	t.Helper()
	want := regexp.MustCompile(pattern)
	lab.Eventually(t, "a screen that matches "+pattern, func() bool {
		frame = screen.Last(lab.Read(t, term.record))
		return want.MatchString(frame.Text())
	})
	return frame
}

// With TOP_PICTURE set, as by `make picture`, the test also saves the screen there.
func TestTop(t *testing.T) {
	lab.PatientFabric(t)
	d := lab.NewSrptd(t).Configure(t, fmt.Sprintf(`
[[disk]]
name = "database"
path = %q
[[disk]]
name = "vm-store"
path = %q
[[disk]]
name = "archive"
path = %q
[[host]]
name = "db1"
allow = [%q]
luns = { 0 = "database" }
[[host]]
name = "hypervisor"
allow = ["2001:db8::1"]
luns = { 0 = "vm-store", 1 = "archive" }
`, lab.Image(t, 16*lab.MiB), lab.Image(t, 16*lab.MiB), lab.NullBlock(t, 64*lab.MiB, "irqmode=2", "completion_nsec=40000000"), lab.IPv4)).Start(t)
	db, hypervisor := d.Login(t, "ch_count=1"), lab.Login(t, d.Target(t, "2001:db8::1"), "ch_count=1")
	fio := lab.StartFio(t, "--time_based", "--runtime=1h",
		"--name=db", "--filename="+db.Disk(t, 0).Block, "--rw=randrw", "--rwmixread=70", "--bs=8k", "--iodepth=4",
		"--name=vm", "--filename="+hypervisor.Disk(t, 0).Block, "--rw=randrw", "--bs=32k", "--iodepth=2", "--thinktime=1s", "--thinktime_blocks=400",
		"--name=archive", "--filename="+hypervisor.Disk(t, 1).Block, "--rw=write", "--bs=64k", "--iodepth=1")
	term := startTop(t, "--socket", d.Socket, "--interval", "400ms")

	// Every row has traffic, and some of the slow disk's time goes to its store.
	const busy = `(?ms)hosts 2 of 2.*^database +[1-9].*^vm-store +[1-9].*^archive +[1-9][^%\n]* [1-9]\d*%.*^db1 +[1-9].*^hypervisor +[1-9]`
	frame := term.await(t, busy)
	if picture := os.Getenv("TOP_PICTURE"); picture != "" {
		for range 38 {
			frames := func() int { return strings.Count(lab.Read(t, term.record), "\x1b[H") }
			seen := frames()
			lab.Eventually(t, "another frame", func() bool { return frames() > seen })
		}
		frame = term.await(t, busy)
		lab.Write(t, picture, frame.SVG(topColumns, topRows))
	}
	t.Log("\n" + frame.Text())
	out := lab.Run(t, "srptd", "top", "--socket", d.Socket, "--count", "1")
	lab.Contains(t, out, "database", "hypervisor", "TOTAL")
	if strings.Contains(out, "\x1b") {
		t.Errorf("plain output has an escape sequence: %q", out)
	}
	fio.Interrupt(t)
	db.Logout(t)
	hypervisor.Logout(t)

	d.Stop(t)
	term.await(t, "no srptd is running")
	d.Start(t)
	term.await(t, `(?s)hosts 0 of 2.*not connected`)
	term.resize(t, 30, 5)
	term.await(t, `^(.{0,30}\n){4}j/k scroll.{0,20}$`)

	_, err := term.master.WriteString("q")
	lab.Must(t, err)
	lab.Eventually(t, "the first screen", func() bool { return strings.HasSuffix(lab.Read(t, term.record), "\x1b[?1049l") })
	lab.Must(t, term.cmd.Wait())
}
