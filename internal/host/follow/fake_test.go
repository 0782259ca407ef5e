package follow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/host/bsg"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// fakeHost keeps a sysfs tree in a folder, and sends its commands to the real SCSI engine.
type fakeHost struct {
	*Machine
	t      *testing.T
	target *scsitest.Target
	conns  map[login]*scsitest.Conn
	writes []string // the attributes written, as "name=text"
	// garble, if set, may replace the answer to a command.
	garble func(cdb, data []byte) ([]byte, error)
}

func newFakeHost(t *testing.T) *fakeHost {
	root := t.TempDir()
	h := &fakeHost{t: t, target: scsitest.New(t, scsitest.Options{}), conns: map[login]*scsitest.Conn{}}
	h.Machine = &Machine{
		sys: root + "/sys", proc: root + "/proc", dev: root + "/dev", runDir: root + "/run", stateDir: root + "/state",
		ask: h.answer, write: h.store, claim: func(string) (func(), error) { return func() {}, nil },
		multipathd: func(context.Context, ...string) error { return errors.New("no multipathd") },
	}
	return h
}

func (h *fakeHost) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *fakeHost) put(dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		h.must(os.MkdirAll(filepath.Dir(path), 0o755))
		h.must(os.WriteFile(path, []byte(text), 0o644))
	}
}

// disk makes a disk whose identity comes from serial.
func (h *fakeHost) disk(name, serial string, options ...func(*scsi.DiskConfig)) *scsi.Disk {
	cfg := scsitest.Config(serial, h.target.RAM(1<<20))
	for _, option := range options {
		option(&cfg)
	}
	return h.target.Disk(name, cfg)
}

// show makes a login lead to these disks, without the kernel's knowing.
func (h *fakeHost) show(l login, disks ...*scsi.Disk) {
	h.conns[l] = h.target.Host(fmt.Sprint(l, len(h.writes), len(disks)), disks...).Open(0)
}

// logIn does as the kernel does with a line.
func (h *fakeHost) logIn(l login, guid int, disks ...*scsi.Disk) {
	h.put(h.hostDir(l), map[string]string{"id_ext": "0x1", "ioc_guid": fmt.Sprintf("%#x", guid)})
	h.put(h.portDir(l), map[string]string{"state": "running", "reconnect_delay": "10", "fast_io_fail_tmo": "15", "dev_loss_tmo": "600"})
	h.show(l, disks...)
	h.scan(l)
}

func lineOf(l login) addtarget.Line {
	line, _ := addtarget.Parse(fmt.Sprintf("id_ext=1,ioc_guid=2,dest=192.0.2.1:5555,initiator_ext=%d", l))
	return line
}

func (h *fakeHost) adopt(l login, asked Timers) Report {
	h.t.Helper()
	report, err := h.Adopt(h.t.Context(), Connection{Line: lineOf(l), SCSIHosts: []string{l.String()}, Timers: asked})
	h.must(err)
	return report
}

func (h *fakeHost) scan(l login) {
	for n := range lun(4) {
		d := device{l, n}
		page, err := h.send(d, scsitest.Inquiry(0x83).CDB, 0x1000)
		if err != nil || instanceOf(h.deviceDir(d)) != 0 {
			continue
		}
		standard, _ := h.send(d, []byte{0x12, 0, 0, 0, 96, 0}, 96)
		b := fmt.Sprintf("sd%d%c", l, 'a'+rune(n))
		h.put(h.deviceDir(d), map[string]string{
			"state": "running", "timeout": "30", "inquiry": string(standard), "vpd_pg83": string(page), "wwid": fmt.Sprintf("naa.%x", page[8:24]), "block/" + b + "/x": "",
		})
		h.put(h.blockDir(block(b)), map[string]string{"size": "2048", "dev": fmt.Sprintf("8:%d", int(l)*16+int(n)), "ro": "0", cacheFile: "write through"})
		h.must(os.Symlink("../"+d.address(), filepath.Join(h.blockDir(block(b)), "device")))
	}
}

const cacheFile = "queue/write_cache"

// revalidate does as sd does, and so asks for the current modes.
func (h *fakeHost) revalidate(d device) {
	size, err := h.capacity(d)
	h.must(err)
	modes, err := h.send(d, []byte{0x1a, 8, 8, 0, 64, 0}, 64)
	h.must(err)
	h.put(h.blockDir(h.blockOf(d)), map[string]string{
		"size": fmt.Sprint(size / 512), "ro": fmt.Sprint(modes[2] >> 7), cacheFile: []string{"write through", "write back"}[modes[6]>>2&1],
	})
}

func (h *fakeHost) rescanned() Report {
	h.t.Helper()
	report, err := h.Rescan(h.t.Context())
	h.must(err)
	return report
}

func (h *fakeHost) send(d device, cdb []byte, size int) ([]byte, error) {
	result := h.conns[d.login].Do(scsitest.Request{LUN: scsi.LUN(d.lun), CDB: cdb, In: size})
	if !result.Good() {
		return nil, bsg.CheckCondition{Sense: result.Sense}
	}
	return result.Data, nil
}

func (h *fakeHost) answer(path string, cdb []byte, size int, _ time.Duration) ([]byte, error) {
	d, _ := parseAddress(filepath.Base(path))
	data, err := h.send(d, cdb, size)
	if h.garble != nil && err == nil {
		return h.garble(cdb, data)
	}
	return data, err
}

func (h *fakeHost) store(path, text string) error {
	dir, name := filepath.Split(path)
	h.writes = append(h.writes, name+"="+text)
	owner := filepath.Base(dir)
	l, _ := strconv.Atoi(strings.TrimSuffix(strings.TrimLeft(owner, "hostpr-"), ":1"))
	switch {
	case name == "scan":
		h.scan(login(l))
	case name == "rescan":
		d, _ := parseAddress(filepath.Base(filepath.Dir(filepath.Clean(dir))))
		h.revalidate(d)
	case name == "delete" && owner == "device":
		d, _ := parseAddress(filepath.Base(filepath.Dir(filepath.Clean(dir))))
		h.drop(d)
	case name == "delete":
		for _, d := range h.devices(login(l)) {
			h.drop(d)
		}
		h.bury(h.hostDir(login(l)))
	case strings.HasSuffix(name, "_tmo"):
		t := h.timersOf(login(l))
		h.must(map[string]*Timeout{"fast_io_fail_tmo": &t.FastIOFail, "dev_loss_tmo": &t.DevLoss}[name].Set(text))
		if !kernelTakes(t) {
			return unix.EINVAL
		}
		if t.ioWait() == 0 {
			h.t.Errorf("with %+v an outage would fail I/O at once", t)
		}
		fallthrough
	default:
		return os.WriteFile(path, []byte(text), 0o644)
	}
	return nil
}

// kernelTakes has the rules of scsi_transport_srp.
func kernelTakes(t Timers) bool {
	if t.FastIOFail == off {
		return t.DevLoss <= 600
	}
	return t.FastIOFail <= 600 && (t.DevLoss == off || t.FastIOFail < t.DevLoss)
}

func (h *fakeHost) drop(d device) {
	h.bury(h.blockDir(h.blockOf(d)))
	h.bury(filepath.Dir(h.deviceDir(d)))
}

// bury removes a folder and keeps its inode number from being used again, as sysfs does.
func (h *fakeHost) bury(dir string) { h.must(os.Rename(dir, filepath.Join(h.t.TempDir(), "gone"))) }

func (h *fakeHost) wantLUNs(l login, want ...lun) {
	h.t.Helper()
	var got []lun
	for _, d := range h.devices(l) {
		got = append(got, d.lun)
	}
	if !slices.Equal(got, want) {
		h.t.Errorf("%s has the LUNs %v, want %v", l, got, want)
	}
}

func (h *fakeHost) wantTimers(l login, want Timers) {
	h.t.Helper()
	if got := h.timersOf(l); got != want {
		h.t.Errorf("%s has %+v, want %+v", l, got, want)
	}
}

func (h *fakeHost) wantLink(b, want string) {
	h.t.Helper()
	if got, err := h.Link(h.t.Context(), b); got != want || err != nil {
		h.t.Errorf("%s has the link %q (%v), want %q", b, got, err, want)
	}
}
