//go:build guest

//guest:rig afib

package handover

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// The LUNs of a site. Hosts write to all of them.
const (
	fileLUN = iota
	deviceLUN
	ramLUN
	luns
)

// site is a target whose program is a link that a test can move.
type site struct {
	*testing.T
	daemon        *lab.Srptd
	link, program string
}

func newSite(t *testing.T) *site {
	t.Helper()
	lab.PatientFabric(t)
	program, err := exec.LookPath("srptd")
	lab.Must(t, err)
	s := &site{T: t, daemon: lab.NewSrptd(t), link: filepath.Join(t.TempDir(), "srptd"), program: program}
	s.install(program)
	dir := rig.Ext4(t, lab.Loop(t, lab.Image(t, 32*lab.MiB)))
	s.daemon.Configure(t, rig.Tables(
		rig.Disk{Path: dir + "/file.img", Keys: "size = '8MiB'\ncache = 'writeback'"},
		rig.Disk{Path: lab.Loop(t, lab.Image(t, 8*lab.MiB))},
		rig.Disk{Path: "ram:8MiB"},
	)+"[target]\nnative = 'on'\n")
	// The pipeline lasts as long as any process has its output, and so outlasts the upgrades.
	s.daemon.Wrapper = []string{"env", "PATH=" + filepath.Dir(s.link) + ":" + os.Getenv("PATH"), "sh", "-c", `"$@" | cat`, "sh"}
	s.daemon.Start(t)
	t.Cleanup(func() {
		defer s.daemon.Kill(t)
		status, err := admin.NewClient(s.daemon.Socket).Status(context.Background()) // The test's own context has ended.
		lab.Must(t, err)
		lab.Must(t, syscall.Kill(status.PID, syscall.SIGTERM))
		s.daemon.Wait(t)
		log := s.daemon.Stderr()
		if last := log[strings.LastIndex(log, "msg=stopping"):]; strings.Contains(last, "srptd: ") {
			t.Errorf("the last process did not stop cleanly: %s", last)
		}
	})
	return s
}

func (s *site) install(program string) {
	s.Helper()
	_ = os.Remove(s.link) // It is not there at first.
	lab.Must(s, os.Symlink(program, s.link))
}

func (s *site) status() admin.Status { return rig.Status(s, s.daemon) }

// upgrade requires that another process serves afterwards, and that the old one ends.
func (s *site) upgrade() {
	s.Helper()
	old := s.status().PID
	lab.Contains(s, lab.Run(s, "srptd", "upgrade", "--socket", s.daemon.Socket), "has taken over")
	s.expectReplaced(old)
}

func (s *site) expectReplaced(old int) {
	s.Helper()
	if status := s.status(); status.PID == old || len(status.Problems) > 0 {
		s.Fatalf("process %d was to be replaced; %d serves, with the problems %q", old, status.PID, status.Problems)
	}
	lab.Eventually(s, "the old process to end", func() bool {
		state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", old)) // It is gone, or nobody has reaped it yet.
		return len(state) == 0 || bytes.Contains(state, []byte(") Z "))
	})
}

// host is the kernel, with fio verifying what it writes to every disk.
type host struct {
	*site
	session *lab.Session
	fio     lab.Fio
}

const (
	markOffset = 6 * lab.MiB // beyond fio's part
	key        = "0xfe"
)

var mark = bytes.Repeat([]byte("made before the upgrades. "), 200)[:4*lab.KiB]

// work marks and reserves each disk, without APTPL, and starts fio.
func (s *site) work(session *lab.Session) *host {
	s.Helper()
	h := &host{site: s, session: session}
	jobs := []string{"--size=4m", "--bssplit=4k/80:64k/20", "--time_based", "--runtime=1d", "--verify_backlog=64", "--rate_iops=30", "--iodepth=8"}
	for lun := range luns {
		disk := session.Disk(s, lun)
		lab.Must(s, disk.WriteAt(mark, markOffset))
		lab.Run(s, "sg_persist", "-n", "--out", "--register", "--param-sark="+key, disk.Generic)
		lab.Run(s, "sg_persist", "-n", "--out", "--reserve", "--param-rk="+key, "--prout-type=1", disk.Generic)
		jobs = append(jobs, "--name="+rig.Name(lun), "--filename="+disk.Block)
	}
	h.fio = lab.StartFio(s, slices.Concat(lab.VerifyFlags, jobs)...)
	h.awaitProgress()
	return h
}

// awaitProgress waits until fio has done some more I/O to each disk.
func (h *host) awaitProgress() {
	h.Helper()
	for lun := range luns {
		disk := h.session.Disk(h, lun)
		before := disk.Completed(h)
		lab.Eventually(h, "fio's I/O", func() bool {
			if !h.fio.Running() {
				h.Fatalf("fio has ended:\n%s", h.fio.Stderr())
			}
			return disk.Completed(h) > before+20
		})
	}
}

// longestRead reads again and again while during runs, and until fio goes on.
func (h *host) longestRead(during func()) time.Duration {
	h.Helper()
	disk, over, result := h.session.Disk(h, fileLUN), make(chan struct{}), make(chan time.Duration, 1)
	go func() {
		var longest time.Duration
		defer func() { result <- longest }()
		for last := time.Now(); ; last = time.Now() {
			select {
			case <-over:
				return
			case <-time.After(20 * time.Millisecond):
			}
			if err := disk.ReadAt(make([]byte, 4*lab.KiB), markOffset); err != nil {
				h.Errorf("a read failed: %v", err)
				return
			}
			longest = max(longest, time.Since(last))
		}
	}()
	func() {
		defer close(over)
		during()
		h.awaitProgress()
	}()
	return <-result
}

// finish requires that fio has met no error, and that the marks and the reservations are there.
func (h *host) finish() {
	h.Helper()
	for _, job := range h.fio.Interrupt(h) {
		if job.Write.Bytes == 0 || job.Read.Bytes == 0 {
			h.Errorf("fio's job %s wrote %d bytes and verified %d", job.Name, job.Write.Bytes, job.Read.Bytes)
		}
	}
	other := h.daemon.Login(h, "initiator_ext=2", "ch_count=1")
	for lun := range luns {
		disk, got := h.session.Disk(h, lun), make([]byte, len(mark))
		lab.Must(h, disk.ReadAt(got, markOffset))
		if !bytes.Equal(got, mark) {
			h.Errorf("LUN %d has lost its mark", lun)
		}
		lab.Contains(h, lab.Run(h, "sg_persist", "-n", "--in", "--read-reservation", disk.Generic), "Key="+key, "Write Exclusive")
		if other.Disk(h, lun).WriteAt(mark, markOffset) == nil {
			h.Errorf("another host can write to LUN %d", lun)
		}
	}
}
