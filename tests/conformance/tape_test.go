//go:build guest

package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/lab"
)

func deviceStatus(t *testing.T, daemon *lab.Srptd, name string) admin.Disk {
	t.Helper()
	out, _ := lab.Try(t, "srptd", "status", "--json", "--socket", daemon.Socket)
	var status admin.Status
	lab.Must(t, json.NewDecoder(strings.NewReader(out)).Decode(&status))
	for _, disk := range status.Disks {
		if disk.Name == name {
			return disk
		}
	}
	t.Fatalf("no disk %s in %s", name, out)
	return admin.Disk{}
}

func mustFail(t *testing.T, want, name string, args ...string) {
	t.Helper()
	out, status := lab.Try(t, name, args...)
	if status == 0 {
		t.Fatalf("%s %v succeeded:\n%s", name, args, out)
	}
	lab.Contains(t, out, want)
}

// One story, since the library takes long to set up.
func TestTapeLibrary(t *testing.T) {
	l := newLibrary(t)
	config := passthroughConfig(l.link(t, tapeLUN, tapeNode), l.link(t, changerLUN, changerNode), l.link(t, opticalLUN, blockNode))
	// These are the capabilities of the packaged unit.
	const sandbox = "--bounding-set=-all,+dac_override,+ipc_lock,+net_bind_service"

	step := func(name string, do func(t *testing.T)) {
		if !t.Run(name, do) {
			t.FailNow()
		}
	}
	step("refusals", func(t *testing.T) {
		daemon := lab.NewSrptd(t).Configure(t, passthroughConfig(l.link(t, tapeLUN, tapeNode), l.link(t, diskLUN, genericNode)))
		daemon.Wrapper = []string{"setpriv", sandbox}
		daemon.Start(t).WaitLog(t, "CAP_SYS_RAWIO.*passthrough.conf")
		daemon.WaitLog(t, "it is a disk")
	})

	daemon := lab.NewSrptd(t).Configure(t, config)
	daemon.Wrapper = []string{"setpriv", sandbox + ",+sys_rawio"}
	awaitState := func(t *testing.T, name string, want admin.DiskState) {
		lab.Eventually(t, name+" to be "+string(want), func() bool {
			disk := deviceStatus(t, daemon, name)
			if disk.State == admin.DiskFailed {
				t.Fatal(disk.Problem)
			}
			return disk.State == want
		})
	}
	daemon.Start(t)
	for _, name := range []string{"device1", "device2", "device3"} {
		awaitState(t, name, admin.DiskOnline)
	}
	a := daemon.Login(t, "initiator_ext=a", "max_sect=4096")
	tape, changer := nodeOf(t, a.Host, tapeLUN, tapeNode), nodeOf(t, a.Host, changerLUN, genericNode)
	files := t.TempDir()
	for _, name := range []string{"first", "second", "third"} {
		lab.Write(t, files+"/"+name, string(randomBytes(200*lab.KiB+1)))
	}
	write := func(t *testing.T, tape, name string) { lab.Run(t, "tar", "-C", files, "-b", "128", "-cf", tape, name) }
	compare := func(t *testing.T, tape, name string) {
		lab.Contains(t, lab.Run(t, "tar", "-C", files, "-b", "128", "-dvf", tape), name)
	}
	mt := func(t *testing.T, tape string, args ...string) {
		lab.Run(t, "mt-st", append([]string{"-f", tape}, args...)...)
	}

	step("tar, mt and mtx", func(t *testing.T) {
		lab.Contains(t, lab.Run(t, "mtx", "-f", changer, "status"), "TAPE01", "TAPE02", "Data Transfer Element 0:Empty")
		lab.Run(t, "mtx", "-f", changer, "load", "1")
		write(t, tape, "first")
		write(t, tape, "second")
		mt(t, tape, "offline")
		lab.Run(t, "mtx", "-f", changer, "unload", "1")
		lab.Run(t, "mtx", "-f", changer, "load", "2")
		write(t, tape, "third")
		mt(t, tape, "rewind")
		compare(t, tape, "third")
		mt(t, tape, "offline")
		lab.Run(t, "mtx", "-f", changer, "unload", "2")
		lab.Run(t, "mtx", "-f", changer, "load", "1")
		mt(t, tape, "fsf", "1")
		compare(t, tape, "second")
		mt(t, tape, "rewind")
		compare(t, tape, "first")
	})

	step("blocks of any length", func(t *testing.T) {
		largest := deviceStatus(t, daemon, "device1").Passthrough.MaxTransfer
		limits := lab.Run(t, "sg_raw", "--request=6", nodeOf(t, a.Host, tapeLUN, genericNode), "05", "0", "0", "0", "0", "0")
		lab.Contains(t, limits, fmt.Sprintf("%02x 00 00 00 04", min(largest, lab.MiB)>>16)) // tgt's own are 1 MiB and 4 bytes.
		blocks := [][]byte{randomBytes(4), randomBytes(513), randomBytes(100_001), randomBytes(min(largest, lab.MiB))}
		mt(t, tape, "eod")
		f, err := os.OpenFile(tape, os.O_WRONLY, 0)
		lab.Must(t, err)
		for _, block := range blocks {
			_, err := f.Write(block)
			lab.Must(t, err)
		}
		lab.Must(t, f.Close())
		mt(t, tape, "rewind")
		mt(t, tape, "fsf", "2")
		f, err = os.Open(tape)
		lab.Must(t, err)
		defer f.Close()
		room := make([]byte, len(blocks[3]))
		for _, block := range append(blocks, nil) { // A short block comes with CHECK CONDITION, and so does the filemark.
			if n, err := syscall.Read(int(f.Fd()), room); err != nil || !bytes.Equal(room[:n], block) {
				t.Fatalf("read %d bytes (%v), want the block of %d", n, err, len(block))
			}
		}
	})

	step("an optical drive", func(t *testing.T) {
		disc := lab.Disk{Block: nodeOf(t, a.Host, opticalLUN, blockNode)}
		data := make([]byte, len(l.disc))
		lab.Must(t, disc.ReadAt(data, 0))
		if !bytes.Equal(data, l.disc) {
			t.Error("the host read other data than the disc has")
		}
		lab.Run(t, "srptd", "rescan")
	})

	b := daemon.Login(t, "initiator_ext=b")
	tapeOfB := nodeOf(t, b.Host, tapeLUN, tapeNode)
	step("one host at a time", func(t *testing.T) {
		if _, err := os.Open(nodeOf(t, l.host, tapeLUN, tapeNode)); !errors.Is(err, syscall.EBUSY) {
			t.Errorf("opening the drive on the target: %v", err)
		}
		mustFail(t, "", "mt-st", "-f", tapeOfB, "rewind")
		mustFail(t, "host backup is using its tape", "srptd", "upgrade", "--socket", daemon.Socket)
		a.Logout(t)
		lab.Eventually(t, "the tape to be free", func() bool { return deviceStatus(t, daemon, "device1").Passthrough.Holder == "" })
		mustFail(t, "Input/output error", "tar", "-C", files, "-cf", tapeOfB, "third")
		mt(t, tapeOfB, "rewind")
		compare(t, tapeOfB, "first")
	})

	hang := func(t *testing.T) *lab.Process {
		l.tgtd.Signal(t, syscall.SIGSTOP)
		command := lab.Start(t, nil, "sg_turs", nodeOf(t, b.Host, tapeLUN, genericNode))
		lab.Eventually(t, "the command to hang", func() bool { return deviceStatus(t, daemon, "device1").Passthrough.Command != "" })
		return command
	}
	step("a signal sends no command twice", func(t *testing.T) {
		sent := func() (count int) {
			_, err := fmt.Sscan(lab.Read(t, fmt.Sprintf("/sys/class/scsi_device/%d:0:0:%d/device/iorequest_cnt", l.host, tapeLUN)), &count)
			lab.Must(t, err)
			return count
		}
		before, command := sent(), hang(t)
		daemon.Signal(t, syscall.SIGSTOP)
		lab.Eventually(t, "srptd to stop", func() bool { return strings.Contains(lab.Read(t, fmt.Sprintf("/proc/%d/stat", daemon.PID())), ") T ") })
		daemon.Signal(t, syscall.SIGCONT)
		l.tgtd.Signal(t, syscall.SIGCONT)
		if status, count := command.Wait(t), sent()-before; status != 0 || count != 1 {
			t.Errorf("sg_turs ended with status %d, and the drive got %d commands", status, count)
		}
	})

	step("a hung drive", func(t *testing.T) {
		lab.Run(t, "srptd", "disk", "offline", "device3", "--socket", daemon.Socket) // The kernel talks to it when it is closed.
		hang(t)
		lab.Must(t, b.Disk(t, 0).WriteAt(make([]byte, 4096), 0))
		daemon.Stop(t)
		b.Logout(t)
		l.tgtd.Signal(t, syscall.SIGCONT)
	})

	// The pipeline lasts as long as any process has its output, and so outlasts an upgrade.
	daemon.Wrapper = append(daemon.Wrapper, "sh", "-c", `"$@" | cat`, "sh")
	daemon.Start(t)
	t.Cleanup(func() { daemon.Kill(t) })
	awaitState(t, "device1", admin.DiskOnline)
	session := daemon.Login(t)
	host := session.Host
	tape = nodeOf(t, host, tapeLUN, tapeNode)
	// Some kernels refuse by themselves, so the second write goes round the tape driver.
	mustNotWrite := func(t *testing.T) {
		mustFail(t, "Input/output error", "tar", "-C", files, "-cf", tape, "third")
		mustFail(t, "Command sequence error", "sg_raw", "--send=4", "--infile=/dev/zero", nodeOf(t, host, tapeLUN, genericNode), "0a", "0", "0", "0", "4", "0")
	}
	step("a restart in the middle of a tape", func(t *testing.T) {
		mustNotWrite(t)
		mt(t, tape, "rewind")
		mt(t, tape, "fsf", "1")
		compare(t, tape, "second")
	})

	step("a drive that goes and comes back", func(t *testing.T) {
		lab.Write(t, fmt.Sprintf("/sys/class/scsi_device/%d:0:0:%d/device/delete", l.host, tapeLUN), "1")
		awaitState(t, "device1", admin.DiskMissing)
		lab.Write(t, fmt.Sprintf("/sys/class/scsi_host/host%d/scan", l.host), fmt.Sprint("0 0 ", tapeLUN))
		awaitState(t, "device1", admin.DiskOnline)
		mustNotWrite(t)
		mt(t, tape, "rewind")
		compare(t, tape, "first")
	})

	step("an upgrade with the tape rewound", func(t *testing.T) {
		mt(t, tape, "rewind")
		lab.Contains(t, lab.Run(t, "srptd", "upgrade", "--socket", daemon.Socket), "has taken over")
		awaitState(t, "device1", admin.DiskOnline)
		session.Logout(t)
		tape := nodeOf(t, daemon.Login(t).Host, tapeLUN, tapeNode)
		mt(t, tape, "rewind")
		compare(t, tape, "first")
	})
}
