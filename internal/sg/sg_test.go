package sg

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/passthru"
)

func TestHeaderIsTheKernels(t *testing.T) {
	var h header
	if unsafe.Sizeof(h) != 88 || unsafe.Offsetof(h.timeout) != 40 || unsafe.Offsetof(h.status) != 64 || unsafe.Offsetof(h.residual) != 72 {
		t.Error("the layout is not that of sg_io_hdr on a 64-bit machine")
	}
}

// Only what the device itself said becomes a reply.
func FuzzReply(f *testing.F) {
	f.Add(uint8(0), uint16(0), uint8(0), int32(0), []byte{})
	f.Add(uint8(0), uint16(3), uint8(0), int32(0), []byte{})
	f.Add(uint8(0), uint16(0x10), uint8(0), int32(-1), []byte{})
	f.Add(uint8(0x40), uint16(0), uint8(0), int32(0), []byte{})
	f.Add(uint8(2), uint16(0), uint8(0), int32(0), []byte{})
	f.Add(uint8(2), uint16(0), uint8(200), int32(600), []byte{0xf0, 0, 0x20})
	f.Fuzz(func(t *testing.T, status uint8, host uint16, senseLength uint8, residual int32, sense []byte) {
		h := header{status: status, hostStatus: host, senseLength: senseLength, residual: residual, dataLength: 512}
		reply, err := h.reply(append(sense, make([]byte, senseRoom)...)[:senseRoom])
		switch {
		case err != nil && host == 0 && status == passthru.Good:
			t.Errorf("a success became %v", err)
		case err != nil:
		case reply.Moved < 0 || reply.Moved > 512, host != 0 && status == passthru.Good, status == passthru.TaskAborted,
			(status == passthru.CheckCondition) != (len(reply.Sense) > 0):
			t.Errorf("%+v became %+v", h, reply)
		}
	})
}

func TestFind(t *testing.T) {
	sys := fstest.MapFS{}
	for name, text := range map[string]string{
		"t/2:0:1:0/type": "1\n", "t/2:0:1:0/scsi_level": "7\n", "t/2:0:1:0/vendor": "IBM     \n", "t/2:0:1:0/model": "ULT3580-HH8\n",
		"t/2:0:1:0/vpd_pg80": "\x01\x80\x00\x0a  10WT0123", "t/2:0:1:0/scsi_generic/sg4/dev": "",
		"t/2:0:1:0/scsi_tape/nst0a/dev": "", "t/2:0:1:0/scsi_tape/nst0/dev": "", "t/2:0:1:0/scsi_tape/st0/dev": "",
		"t/0:0:0:0/type": "0\n", "t/0:0:0:0/scsi_level": "7\n", "t/3:0:0:0/type": "8\n", "t/3:0:0:0/scsi_level": "7\n",
	} {
		sys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	for name, to := range map[string]string{
		"dev/char/9:0": "2:0:1:0", "dev/char/9:128": "2:0:1:0", "dev/block/8:0": "0:0:0:0", "dev/char/86:0": "3:0:0:0", "class/scsi_device/2:0:1:0": "2:0:1:0",
	} {
		sys[name+"/device"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../t/" + to)}
	}
	node := func(mode fs.FileMode, major, minor uint32) *fstest.MapFile {
		return &fstest.MapFile{Mode: fs.ModeDevice | mode, Sys: &syscall.Stat_t{Rdev: unix.Mkdev(major, minor)}}
	}
	dev := fstest.MapFS{
		"st0": node(fs.ModeCharDevice, 9, 0), "sda": node(0, 8, 0), "null": node(fs.ModeCharDevice, 1, 3), "file": {},
		"tape/by-id/changer": node(fs.ModeCharDevice, 86, 0), "tape/by-id/drive-nst": node(fs.ModeCharDevice, 9, 128),
	}
	m := Machine{Sys: sys, Dev: dev, Stat: func(name string) (fs.FileInfo, error) { return dev.Stat(strings.TrimPrefix(name, "/dev/")) }}

	// The node that rewinds when it is closed is never the one that is opened.
	n, err := m.Find("/dev/st0")
	if err != nil || n.Check() != nil || n.Generic != "/dev/sg4" || n.Native != "/dev/nst0" || n.Vendor != "IBM" || n.Serial != "10WT0123" {
		t.Errorf("found %+v, %v", n, err)
	}
	if n, _ := m.FindAddress("2:0:1:0"); m.StablePath(n) != "/dev/tape/by-id/drive-nst" {
		t.Errorf("its stable path is %q", m.StablePath(n))
	}
	for name, want := range map[string]string{
		"sda": "it is a disk", "null": "not a SCSI device", "file": "not a SCSI device", "tape/by-id/changer": "modprobe sg", "gone": "no such device",
	} {
		n, err := m.Find("/dev/" + name)
		if err == nil {
			err = n.Check()
		}
		if err == nil || !strings.Contains(err.Error(), want) || name == "gone" && !errors.Is(err, backing.ErrMissing) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}
