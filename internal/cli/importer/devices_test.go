package importer

import (
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
)

// libraryMachine has a tape drive, a changer, an optical drive, a disk and a drive without a link, at 2:0:0:0 to 2:0:0:4.
func libraryMachine() Options {
	sys, dev := fstest.MapFS{}, fstest.MapFS{}
	for lun, device := range []struct{ kind, node, link string }{
		{"1", "st0", "tape/by-id/drive"}, {"8", "sg1", "tape/by-id/robot"}, {"5", "sr0", "disk/by-id/dvd"}, {"0", "sda", "disk/by-id/disk"}, {"1", "st1", "st1"},
	} {
		address := fmt.Sprint("2:0:0:", lun)
		sys["devices/"+address+"/type"] = &fstest.MapFile{Data: []byte(device.kind)}
		sys["devices/"+address+"/scsi_level"] = &fstest.MapFile{Data: []byte("6")}
		link := &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../devices/" + address)}
		sys["class/scsi_device/"+address+"/device"], sys[fmt.Sprintf("dev/char/21:%d/device", lun)] = link, link
		node := &fstest.MapFile{Mode: fs.ModeDevice | fs.ModeCharDevice, Sys: &syscall.Stat_t{Rdev: unix.Mkdev(21, uint32(lun))}}
		dev[device.node], dev[device.link] = node, node
	}
	sys["kernel/config/target/core/pscsi_0/by_address/info"] = &fstest.MapFile{
		Data: []byte("Status: ACTIVATED\n        SCSI Device Bus Location: Channel ID: 0 Target ID: 0 LUN: 1 Host ID: 2\n"),
	}
	return Options{Sys: sys, Dev: dev, Stat: func(name string) (fs.FileInfo, error) { return dev.Stat(strings.TrimPrefix(name, "/dev/")) }}
}

func wantDevices(t *testing.T, c *config.Config, want ...string) {
	t.Helper()
	var got []string
	for _, d := range c.Disks {
		got = append(got, strings.TrimSuffix(fmt.Sprint(d.Name, " ", d.Type, " ", d.Path, " removable=", d.Removable), " removable=false"))
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

const (
	scstDevices = `HANDLER dev_tape { DEVICE 2:0:0:0
		DEVICE 2:0:0:4
		DEVICE 9:0:0:0 }
	HANDLER dev_changer { DEVICE 2:0:0:1 }
	HANDLER dev_cdrom { DEVICE 2:0:0:2 }
	HANDLER dev_disk { DEVICE 2:0:0:3 }
	HANDLER vcdrom { DEVICE one { filename /a.iso }
		DEVICE two { filename /a.iso }
		DEVICE empty }
	HANDLER vdisk_fileio { DEVICE stick { filename /stick
		removable 1 } }
	TARGET_DRIVER ib_srpt { TARGET fe80:0000:0000:0000:0002:c903:00fa:b7e1 { enabled 1
		LUN 0 2:0:0:1
		LUN 1 one } }`
	lioDevices = `{"storage_objects": [
		{"plugin": "pscsi", "name": "drive", "dev": "/dev/st0", "attributes": {"block_size": 512}}, {"plugin": "pscsi", "name": "by_address", "dev": ""},
		{"plugin": "pscsi", "name": "dvd", "dev": "/dev/disk/by-id/dvd"}, {"plugin": "pscsi", "name": "disk", "dev": "/dev/sda"},
		{"plugin": "pscsi", "name": "away", "dev": "/dev/tape/by-id/away"}]}`
)

func TestSCSTDevices(t *testing.T) {
	r, c := convert(t, scstDevices, libraryMachine())
	wantDevices(t, c, "tape-2_0_0_0 passthrough /dev/tape/by-id/drive", "changer-2_0_0_1 passthrough /dev/tape/by-id/robot",
		"cdrom-2_0_0_2 passthrough /dev/disk/by-id/dvd", "one cdrom /a.iso", "two cdrom /a.iso", "empty cdrom ", "stick disk /stick removable=true")
	wantNotes(t, r.NotCarried, "CAP_SYS_RAWIO", "udev has made no link", `no lasting path for "9:0:0:0"`, "passes no disk through")
	if got := fmt.Sprint(c.Hosts[0].LUNs, c.Disk("one").Identity.Vendor); got != "[{0 changer-2_0_0_1 false} {1 one false}]SCST_FIO" {
		t.Errorf("got %s", got)
	}
}

func TestLIODevices(t *testing.T) {
	r, c := convert(t, lioDevices, libraryMachine())
	wantDevices(t, c, "drive passthrough /dev/tape/by-id/drive", "by_address passthrough /dev/tape/by-id/robot",
		"dvd passthrough /dev/disk/by-id/dvd", "away passthrough /dev/tape/by-id/away")
	wantNotes(t, r.NotCarried, `"disk" is left out: it is a disk`, `"away" cannot be seen`)
}

const scstGroups = `HANDLER vdisk_fileio { DEVICE a { filename /a }
		DEVICE b { filename /b } }
	TARGET_DRIVER ib_srpt { TARGET fe80:0000:0000:0000:0002:c903:00fa:b7e1 { enabled 1 }
		TARGET fe80:0000:0000:0000:0002:c903:00fa:b7e2 { enabled 1 } }
	DEVICE_GROUP first { DEVICE a
		TARGET_GROUP near { preferred 1
			TARGET fe80:0000:0000:0000:0002:c903:00fa:b7e1 }
		TARGET_GROUP far { state %s
			TARGET fe80:0000:0000:0000:0002:c903:00fa:b7e2 } }
	%s`

func TestALUAGroupsBecomeMarksOfPorts(t *testing.T) {
	const (
		other = "DEVICE_GROUP second { DEVICE b\nTARGET_GROUP g { TARGET fe80:0000:0000:0000:0002:c903:00fa:b7e2 } }"
		lio   = `{"storage_objects": [{"plugin": "fileio", "name": "b", "dev": "/b", "alua_tpgs": [{"name": "default_tg_pt_gp", "preferred": 0}]},
			{"plugin": "fileio", "name": "a", "dev": "/a", "alua_tpgs": [{"name": "default_tg_pt_gp", "preferred": 1}, {"name": "far", "alua_access_state": 1}]}],
			"targets": [
			{"fabric": "srpt", "wwn": "ib.fe800000000000000002c90300fab7e1", "tpgs": [{"luns": [{"storage_object": "/backstores/fileio/a"}]}]},
			{"fabric": "srpt", "wwn": "ib.fe800000000000000002c90300fab7e2", "tpgs": [{"luns": [
				{"storage_object": "/backstores/fileio/a", "alua_tg_pt_gp_name": "far"}, {"index": 1, "storage_object": "/backstores/fileio/b"}]}]}]}`
		both = "[0x0002c90300fab7e2] [0x0002c90300fab7e1]"
	)
	for name, tc := range map[string]struct{ text, want, note string }{
		"LIO":                 {lio, both, "hold for every disk"},
		"SCST":                {fmt.Sprintf(scstGroups, "nonoptimized", ""), both, "hold for every disk"},
		"a standby port":      {fmt.Sprintf(scstGroups, "standby", ""), both, "barred I/O"},
		"disks that disagree": {fmt.Sprintf(scstGroups, "nonoptimized", other), "[] [0x0002c90300fab7e1]", "differed from disk to disk"},
	} {
		t.Run(name, func(t *testing.T) {
			r, c := convert(t, tc.text, Options{})
			if got := fmt.Sprint(c.Target.NonOptimizedPorts, c.Target.PreferredPorts); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
			wantNotes(t, r.NotCarried, tc.note)
		})
	}
}

// No file yields a pass-through of the disk, or one by a path that does not last.
func FuzzDevices(f *testing.F) {
	for _, seed := range []string{scstDevices, lioDevices, fmt.Sprintf(scstGroups, "standby", "")} {
		f.Add(seed)
	}
	opts := libraryMachine()
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Import(strings.NewReader(text), opts)
		if err != nil {
			if strings.Contains(err.Error(), "cannot hold") && strings.Contains(err.Error(), "passthrough") {
				t.Error(err)
			}
			return
		}
		c, err := config.Parse("", []byte(r.TOML))
		if err != nil {
			t.Fatal(err)
		}
		for _, d := range c.Disks {
			if node, found := opts.findDevice(d.Path); d.Type == config.TypePassthrough && found && node.CheckType() != nil {
				t.Errorf("%s is passed through", d.Path)
			}
		}
	})
}

func TestSCSTSizeAndMissingStoreAreNoted(t *testing.T) {
	r, _ := convert(t, "HANDLER vdisk_fileio { DEVICE a { filename /away\nsize_mb 64 } }", libraryMachine())
	wantNotes(t, r.NotCarried, `size_mb, "64MiB"`, `"/away", cannot be seen`)
}
