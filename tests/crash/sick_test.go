//go:build guest

package crash

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

// Sense data, as sg3_utils prints it.
var (
	readError  = []string{"Medium Error", "Unrecovered read error"}
	writeError = []string{"Hardware Error", "Internal target failure"}
	noSpace    = []string{"Data Protect", "Space allocation failed write protect"}
	notReady   = []string{"Not Ready", "manual intervention required"}
)

// patient is a daemon whose first disk is to fall sick, with the kernel logged in.
type patient struct {
	*testing.T
	daemon  *lab.Srptd
	session *lab.Session
	disk    lab.Disk
}

func admit(t *testing.T, disk rig.Disk) *patient {
	t.Helper()
	p := &patient{T: t, daemon: lab.NewSrptd(t).Configure(t, rig.Tables(disk)).Start(t)}
	p.session = rig.HoldOn(t, p.daemon.Login(t))
	p.disk = p.session.Disk(t, 0)
	return p
}

// send runs sg_raw, past any unit attentions.
func (p *patient) send(cdb []byte, options ...string) (out string, status int) {
	p.Helper()
	args := append(append(options, "--timeout=150", p.disk.Generic), strings.Fields(fmt.Sprintf("% x", cdb))...)
	lab.Eventually(p, "an answer other than a unit attention", func() bool {
		out, status = lab.Try(p, "sg_raw", args...)
		return !strings.Contains(out, "Unit Attention")
	})
	return out, status
}

// expect requires that sense data, or with nil success.
func (p *patient) expect(sense []string, cdb []byte, options ...string) {
	p.Helper()
	out, status := p.send(cdb, options...)
	if (status == 0) != (sense == nil) {
		p.Fatalf("command %x: want the sense %q, got:\n%s", cdb, sense, out)
	}
	lab.Contains(p, out, sense...)
}

func page(n int) workload.Extent { return workload.Extent{First: n, Pages: 1} }

func (p *patient) write(n int, v workload.Version, sense []string) {
	p.Helper()
	request, file := page(n).Write(v, false), filepath.Join(p.TempDir(), "out")
	lab.Must(p, os.WriteFile(file, request.Out, 0o600))
	p.expect(sense, request.CDB, "--send=4096", "--infile="+file)
}

func (p *patient) readFails(n int, sense []string) {
	p.Helper()
	p.expect(sense, page(n).Read().CDB, "--request=4096")
}

func (p *patient) holds(n int, v workload.Version) {
	p.Helper()
	file := filepath.Join(p.TempDir(), "in")
	p.expect(nil, page(n).Read().CDB, "--request=4096", "--outfile="+file)
	if got, _ := os.ReadFile(file); !bytes.Equal(got, page(n).Data(v)) {
		p.Errorf("page %d is not at version %d", n, v)
	}
}

func (p *patient) flush(sense []string) {
	p.Helper()
	p.expect(sense, []byte{0x35, 9: 0})
}

func (p *patient) srptd(args ...string) (out string, status int) {
	p.Helper()
	return lab.Try(p, "srptd", append(args, "--socket", p.daemon.Socket)...)
}

func (p *patient) order(action string) {
	p.Helper()
	lab.Run(p, "srptd", "disk", action, "d0", "--socket", p.daemon.Socket)
}

// complains requires that `srptd status` calls the target degraded, in these words.
func (p *patient) complains(words ...string) {
	p.Helper()
	out, status := p.srptd("status", "--check")
	if status != 3 {
		p.Errorf("status --check exited with %d:\n%s", status, out)
	}
	lab.Contains(p, out, words...)
	p.Logf("status: %q", rig.Status(p, p.daemon).Problems)
}

func (p *patient) healthy() {
	p.Helper()
	if problems := rig.Status(p, p.daemon).Problems; len(problems) > 0 {
		p.Errorf("problems remain: %q", problems)
	}
}

const (
	deviceSize = 4 * lab.MiB
	badPage    = 512 // and all after it
	reopenHint = "srptd disk reopen d0"
)

// flaky returns a device, and a function that makes its second half fail or work.
func flaky(t *testing.T) (path string, setBroken func(bool)) {
	ram := lab.RAMDisk(t, deviceSize)
	const half = badPage * workload.PageSize
	tables := map[bool]string{
		false: rig.Linear(ram, 0, deviceSize),
		true:  rig.Linear(ram, 0, half) + fmt.Sprintf("\n%d %[1]d error", half/512),
	}
	device := rig.Map(t, "flaky", tables[false])
	return device.Path, func(broken bool) { device.Replace(t, tables[broken]) }
}

func TestSickStoreWithBadBlocks(t *testing.T) {
	path, setBroken := flaky(t)
	p := admit(t, rig.Disk{Path: path})
	p.write(1, 1, nil)
	p.write(badPage, 1, nil)
	setBroken(true)
	p.readFails(badPage, append(readError, fmt.Sprintf("Info fld=%#x", page(badPage).LBA())))
	p.complains("input/output error", reopenHint)
	p.write(1, 2, nil)
	p.write(badPage, 2, writeError)
	p.holds(1, 2)

	setBroken(false)
	p.order("reopen")
	p.holds(badPage, 1)
	p.write(badPage, 3, nil)
	p.healthy()
}

func TestSickStoreWhoseFlushFails(t *testing.T) {
	path, setBroken := flaky(t)
	p := admit(t, rig.Disk{Path: path, Keys: "cache = 'writeback'\ndirect = 'off'"})
	setBroken(true)
	p.write(badPage, 1, nil)
	p.flush(writeError)
	setBroken(false)
	p.flush(writeError) // Linux has dropped the page, and would now report success.

	p.daemon.Kill(t)
	p.daemon.Start(t)
	lab.Eventually(t, "the host to reconnect", func() bool { return strings.Contains(lab.Watch(t).String(), "reconnect succeeded") })
	p.flush(writeError)
	p.complains("flush failed", reopenHint)

	p.order("reopen")
	p.write(badPage, 2, nil)
	p.flush(nil)
	p.healthy()
}

func TestSickStoreOnAFullFileSystem(t *testing.T) {
	dir := rig.Ext4(t, lab.RAMDisk(t, 8*lab.MiB))
	p := admit(t, rig.Disk{Path: dir + "/a.img", Keys: "size = '64MiB'"})
	p.write(1, 1, nil)
	out, _ := lab.Try(t, "dd", "if=/dev/zero", "of="+dir+"/ballast", "bs=4k", "conv=fsync")
	lab.Contains(t, out, "No space left")
	p.write(1000, 1, noSpace)
	p.complains("no space left", "free some space")
	p.write(1, 2, nil)
	p.holds(1000, workload.Zeros)

	lab.Must(t, os.Remove(dir+"/ballast"))
	p.write(1000, 2, nil)
	p.holds(1000, 2)
}

func TestSickStoreThatIsTruncated(t *testing.T) {
	image := lab.Image(t, deviceSize)
	p := admit(t, rig.Disk{Path: image})
	p.write(1, 1, nil)
	p.write(badPage, 1, nil)
	lab.Must(t, os.Truncate(image, badPage*workload.PageSize))
	p.write(badPage+1, 1, writeError) // It would grow the file back, with zeros for what was lost.
	p.readFails(badPage, readError)
	p.holds(1, 1)
	p.complains("cut short", reopenHint)

	if out, status := p.srptd("disk", "reopen", "d0"); status == 0 {
		t.Errorf("a shrunk store was reopened: %s", out)
	}
	p.readFails(1, notReady)
	p.complains("shrunk", "srptd disk adopt d0")
	p.order("adopt")
	p.holds(1, 1)
	p.healthy()
}

func TestSickStoreThatVanishes(t *testing.T) {
	device := lab.NullBlock(t, deviceSize, "memory_backed=1")
	power := "/sys/kernel/config/nullb/" + filepath.Base(device) + "/power"
	p := admit(t, rig.Disk{Path: device})
	p.write(1, 1, nil)
	lab.Write(t, power, "0")
	lab.Eventually(t, "the disk to be missed", func() bool { return rig.Status(t, p.daemon).Disks[0].State == admin.DiskMissing })
	p.write(1, 2, []string{"Not Ready"})
	p.readFails(1, []string{"Not Ready", "becoming ready"})
	p.complains("missing")
	lab.Write(t, power, "1")
	lab.Eventually(t, "the disk to come back by itself", func() bool { return len(rig.Status(t, p.daemon).Problems) == 0 })
	p.holds(1, 1)
	p.write(1, 3, nil)
}
