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

// scstWith returns an scst.conf that has the disk "data", more handlers, and a target with that body.
func scstWith(handlers, target string) string {
	return "HANDLER vdisk_fileio { DEVICE data { filename /data } }\n" + handlers +
		"\nTARGET_DRIVER ib_srpt { TARGET here { enabled 1\n" + target + "\n} }"
}

// wantAccess compares the names of the disks, and each host's LUNs.
func wantAccess(t *testing.T, c *config.Config, want string) {
	t.Helper()
	var got []string
	for _, d := range c.Disks {
		got = append(got, d.Name)
	}
	for _, h := range c.Hosts {
		got = append(got, fmt.Sprint(h.Name, h.LUNs))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got  %s\nwant %s", strings.Join(got, " "), want)
	}
}

func TestAHiddenPlaceholderStaysHidden(t *testing.T) {
	r, c := convert(t, scstWith("HANDLER vdisk_nullio { DEVICE zero { dummy 1 } }", `LUN 0 zero
		GROUP db { LUN 0 zero
			LUN 1 data
			INITIATOR 192.0.2.7 }
		GROUP idle { LUN 0 zero
			INITIATOR 192.0.2.8 }`), Options{})
	wantAccess(t, c, "data db[{1 data false}] idle[]")
	wantNotes(t, r.NotCarried, "placeholder")
}

func TestADiskThatDiscardsWritesIsNamed(t *testing.T) {
	for _, text := range []string{
		"HANDLER vdisk_nullio { DEVICE sink { dummy 0 } }",
		`{"storage_objects": [{"plugin": "ramdisk", "name": "sink", "size": 4096, "nullio": true}]}`,
	} {
		r, _ := convert(t, text, Options{})
		wantNotes(t, r.NotCarried, `"sink" discards`)
	}
}

func TestAStandbyNodeDoesNotBecomeActive(t *testing.T) {
	const (
		device = "HANDLER vdisk_blockio { DEVICE ha { filename /dev/drbd0\n%s } }\n"
		groups = `DEVICE_GROUP g { DEVICE ha
			TARGET_GROUP local { state %s
				TARGET here }
			TARGET_GROUP remote { TARGET there } }`
		lio = `{"storage_objects": [{"plugin": "fileio", "name": "data", "dev": "/data"},
			{"plugin": "block", "name": "ha", "dev": "/dev/drbd0", "alua_tpgs":
				[{"name": "default_tg_pt_gp", "alua_access_state": 0}, {"name": "local", "alua_access_state": %d}]}],
			"targets": [{"fabric": "srpt", "tpgs": [{"attributes": {"generate_node_acls": 1, "demo_mode_write_protect": 0},
				"luns": [{"index": 0, "storage_object": "/backstores/block/ha", "alua_tg_pt_gp_name": "local"}]}]}]}`
		served = "data ha everyone[{0 ha false}]"
	)
	scst := func(setting, more string) string { return scstWith(fmt.Sprintf(device, setting)+more, "LUN 0 ha") }
	for name, tc := range map[string]struct{ text, want, note string }{
		"active 0":          {scst("active 0", ""), "data", "standby"},
		"active 1":          {scst("active 1", ""), served, ""},
		"SCST standby":      {scst("", fmt.Sprintf(groups, "standby")), "data", "standby"},
		"SCST nonoptimized": {scst("", fmt.Sprintf(groups, "nonoptimized")), served, "only one machine"},
		"cluster_mode":      {scst("cluster_mode 1", ""), served, "only one machine"},
		"LIO standby":       {fmt.Sprintf(lio, 2), "data everyone[]", "standby"},
		"LIO nonoptimized":  {fmt.Sprintf(lio, 1), served, "only one machine"},
	} {
		t.Run(name, func(t *testing.T) {
			r, c := convert(t, tc.text, Options{})
			wantAccess(t, c, tc.want)
			wantNotes(t, r.NotCarried, tc.note)
		})
	}
}

func TestSCSTNumbersAreReadAsTheKernelReadsThem(t *testing.T) {
	for target, want := range map[string]string{
		"LUN 010 data":                 "data everyone[{8 data false}]",
		"LUN 0x10 data":                "data everyone[{16 data false}]",
		"LUN 0 data { read_only 0x0 }": "data everyone[{0 data false}]",
		"LUN 0 data { read_only yes }": "data everyone[{0 data true}]",
		"LUN 0 data\nenabled no":       "data",
	} {
		_, c := convert(t, scstWith("", target), Options{})
		wantAccess(t, c, want)
	}
}

func TestALUNThatNamedTwoDisksIsLeftOut(t *testing.T) {
	r, c := convert(t, scstWith("HANDLER vdisk_fileio { DEVICE logs { filename /logs } }", `LUN 0 data }
		TARGET second { enabled 1
			LUN 0 logs }
		TARGET third { enabled 1
			LUN 0 data`), Options{})
	wantAccess(t, c, "data logs everyone[]")
	wantNotes(t, r.NotCarried, "both data and logs as LUN 0")
}

func TestImportedDisksKeepTheirBytesAndShape(t *testing.T) {
	device := func(minor uint32) *fstest.MapFile {
		return &fstest.MapFile{Mode: fs.ModeDevice, Sys: &syscall.Stat_t{Rdev: unix.Mkdev(230, minor)}}
	}
	link := func(to string) *fstest.MapFile { return &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(to)} }
	files := fstest.MapFS{"zvol": device(0), "part": device(1), "file": {Data: make([]byte, 4096)}}
	opts := Options{
		Stat: func(path string) (fs.FileInfo, error) { return files.Stat(path[1:]) },
		Sys: fstest.MapFS{
			"dev/block/230:0":                       link("../../devices/zd0"),
			"dev/block/230:1":                       link("../../devices/zd0/zd0p1"),
			"devices/zd0/queue/physical_block_size": {Data: []byte("16384\n")},
		},
	}
	const lio = `{"storage_objects": [{"name": "d", "plugin": %q, "dev": %q, "aio": %t, "attributes": {"block_size": 512, "force_pr_aptpl": %d}}]}`
	const scst = "HANDLER vdisk_%s { DEVICE d { filename %s\n%s } }"
	for _, tc := range []struct{ text, want, note string }{
		{fmt.Sprintf(lio, "fileio", "/file", false, 0), "512 auto false", ""},
		{fmt.Sprintf(lio, "fileio", "/zvol", true, 1), "512 on true", ""},
		{fmt.Sprintf(lio, "block", "/zvol", false, 0), "16384 auto false", ""},
		{fmt.Sprintf(lio, "block", "/away", false, 0), "0 auto false", "physical_block_size"},
		{fmt.Sprintf(scst, "fileio", "/file", "size 8192"), "4096 auto false", ""}, // SCST ignores a file's size
		{fmt.Sprintf(scst, "blockio", "/part", ""), "16384 auto false", ""},
		{fmt.Sprintf(scst, "blockio", "/zvol", "lb_per_pb_exp 0"), "512 auto false", ""},
	} {
		t.Run(tc.want, func(t *testing.T) {
			r, c := convert(t, tc.text, opts)
			d := c.Disks[0]
			if got := fmt.Sprint(d.PhysicalBlockSize, " ", d.Direct, " ", d.KeepReservations); got != tc.want || !d.Raw {
				t.Errorf("%s\ngave %s and raw = %t", tc.text, got, d.Raw)
			}
			wantNotes(t, r.NotCarried, tc.note, "fenced")
		})
	}
}
