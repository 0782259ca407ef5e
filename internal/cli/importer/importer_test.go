package importer

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/srptd/srptd/config"
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func convert(t rapid.TB, text string, opts Options) (*Result, *config.Config) {
	t.Helper()
	r, err := Import(strings.NewReader(text), opts)
	if err != nil {
		t.Fatalf("%v", err)
	}
	c, err := config.Parse("imported", []byte(r.TOML))
	if err != nil {
		t.Fatalf("%v\n%s", err, r.TOML)
	}
	return r, c
}

func wantSummary(t *testing.T, c *config.Config, want string) {
	t.Helper()
	got := fmt.Sprintln(c.Target.GUID, c.Target.NativePorts(), c.Target.Ports)
	for _, d := range c.Disks {
		id := d.Identity
		got += fmt.Sprintf("%s %s %s %d %s ro=%t thin=%t\n  %s|%s|%s|%s|naa=%x,%t|eui=%x\n", d.Name, d.Path, d.Size, d.BlockSize,
			d.Cache, d.ReadOnly, d.Thin, id.Vendor, id.Model, id.Serial, id.T10, id.NAA, !id.NoNAA, id.EUI64)
	}
	for _, h := range c.Hosts {
		got += fmt.Sprintln(h.Name, h.Allow, h.LUNs)
	}
	if got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func wantNotes(t *testing.T, notes []string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !slices.ContainsFunc(notes, func(note string) bool { return strings.Contains(note, part) }) {
			t.Errorf("no note has %q:\n%s", part, strings.Join(notes, "\n"))
		}
	}
}

func TestLIO(t *testing.T) {
	r, c := convert(t, fixture(t, "saveconfig.json"), Options{})
	wantSummary(t, c, `0002c90300a1b2c4 [5555] [0x0002c90300a1b2c4]
virtual_machines_01 /srv/vm.img 0B 4096 writeback ro=false thin=true
  LIO-ORG|Virtual_Machine|5f1c2a9e-77b0-4c3d-9e21-a0b1c2d3e4f5|LIO-ORG Virtual_Machine:5f1c2a9e-77b0-4c3d-9e21-a0b1c2d3e4f5|naa=60014055f1c2a9e77b04c3d9e21a0b1c,true|eui=
archive /dev/vg0/archive 0B 512 writethrough ro=true thin=false
  LIO-ORG|IBLOCK|0A-x7|LIO-ORG IBLOCK:0A-x7|naa=60014050a70000000000000000000000,true|eui=
scratch ram: 64MiB 512 writethrough ro=false thin=false
  LIO-ORG|scratch|11111111-2222-3333-4444-555555555555|LIO-ORG scratch:11111111-2222-3333-4444-555555555555|naa=60014051111111122223333444455555,true|eui=
db1 [0x00000000000000000002c90300d4e5f6] [{0 virtual_machines_01 false} {300 archive true}]
host-0002c90300aaaaab [0xc4b2a10003c902000002c90300aaaaab] [{5 virtual_machines_01 true}]
`)
	wantNotes(t, r.NotCarried, `no lasting path for "/dev/sr0"`, "LUN 2 of", "iscsi", "starts empty", "reservations", "company_id", "16684", "block disks")
	wantNotes(t, r.HostChanges, "a guess", "port 5555", "service_id=00000000013f15b3", "initiator_ext=c4b2a10003c90200")
}

func TestARunningTargetFillsTheGaps(t *testing.T) {
	sys := fstest.MapFS{}
	for name, text := range map[string]string{
		"module/ib_srpt/parameters/srpt_service_guid":                    "0x0002c90300a1b2c3",
		"kernel/config/target/srpt/discovery_auth/rdma_cm_port":          "5000",
		"kernel/config/target/core/iblock_1/archive/wwn/vpd_unit_serial": "T10 VPD Unit Serial Number: 0A-x7",
		"kernel/config/target/core/iblock_1/archive/wwn/vendor_id":       "ACME",
		"kernel/config/target/core/iblock_1/archive/wwn/company_id":      "0xabcdef",
		"kernel/config/target/core/rd_mcp_2/scratch/wwn/vpd_unit_serial": "T10 VPD Unit Serial Number: another",
		"kernel/config/target/core/rd_mcp_2/scratch/wwn/vendor_id":       "OTHER",
	} {
		sys[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	r, c := convert(t, fixture(t, "saveconfig.json"), Options{Sys: sys})
	id := c.Disk("archive").Identity
	got := fmt.Sprintf("%s %v %s %x %s %d", c.Target.GUID, c.Target.NativePorts(), id.T10, id.NAA[:6], c.Disk("scratch").Identity.Vendor, len(r.HostChanges))
	if want := "0002c90300a1b2c3 [5000] ACME    IBLOCK:0A-x7 6abcdef0a700 LIO-ORG 3"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	_, c = convert(t, fixture(t, "scst.conf"), Options{Sys: sys, GUID: 7, Port: 9})
	if c.Target.GUID != 7 || c.Target.Listen[0].Port() != 9 {
		t.Errorf("the operator's values lost: %+v", c.Target)
	}
	r, c = convert(t, fixture(t, "scst.conf"), Options{GUID: 0x0005ad0000000001})
	wantNotes(t, r.HostChanges, "cannot be kept")
	if c.Target.GUID != 0 {
		t.Errorf("kept the GUID %s", c.Target.GUID)
	}
}

func TestLIOAccessIsNeverWidenedInSilence(t *testing.T) {
	text := fixture(t, "saveconfig.json")
	r, c := convert(t, strings.Replace(text, `"enable": true`, `"enable": false`, 1), Options{})
	wantNotes(t, r.NotCarried, "disabled", "nobody can log in")
	if len(c.Hosts) != 0 {
		t.Errorf("a disabled target gave %v", c.Hosts)
	}
	r, c = convert(t, strings.Replace(text, `"use_srq": 0`, `"generate_node_acls": 1`, 1), Options{})
	wantNotes(t, r.NotCarried, "demo mode")
	if got := fmt.Sprint(c.Host("everyone").Allow, c.Host("everyone").LUNs); got != "[any] [{0 virtual_machines_01 true} {1 archive true}]" {
		t.Errorf("demo mode gave %s", got)
	}
}

func TestSCST(t *testing.T) {
	r, c := convert(t, fixture(t, "scst.conf"), Options{})
	wantSummary(t, c, `001d2d0300a1b2c4 [5555] [0xe41d2d0300a1b2c4 0xe41d2d0300a1b2c5]
disk01 /srv/disk 01.img 0B 512 writeback ro=false thin=false
  SCST_FIO|disk01|27cddc71|SCST_FIO27cddc71-disk01|naa=,false|eui=3237636464633731
disk02 /srv/disk02.img 0B 4096 writethrough ro=false thin=false
  SCST_FIO|disk02|SN-2|SCST_FIO132a74e8-disk02|naa=,false|eui=6462000000000000
a_rather_long_device_name /dev/vg0/logs 0B 512 writeback ro=true thin=false
  SCST_BIO|a_rather_long_de|c107b8c|SCST_BIOc107b8c-a_rather_long_dev|naa=600a0b80001122330000445566778899,true|eui=
sink null: 2560GiB 512 writeback ro=false thin=true
  SCST_FIO|sink|5ac471d4|SCST_FIO5ac471d4-sink|naa=,false|eui=3561633437316434
banned [2001:db8::7] []
db [0xfe800000000000000002c90300d4e5f6 192.0.2.0/24] [{0 disk01 false} {1 disk02 true}]
everyone [any] [{0 sink false}]
`)
	wantNotes(t, r.NotCarried, "rotational 0", "nv_cache", `no lasting path for "2:0:1:0"`, "fe80:*:e5f?", "not enabled", "only some of the ports", "with dest= too")
}

func TestSCSTGivesAHostItsFirstGroup(t *testing.T) {
	r, c := convert(t, `HANDLER vdisk_fileio {
		DEVICE open { filename /a }
		DEVICE secret { filename /b }
	}
	TARGET_DRIVER ib_srpt {
		TARGET ib_srpt_target_0 { enabled 1
			GROUP db { LUN 0 secret
				INITIATOR 192.0.2.7
				INITIATOR 198.51.100.7 }
			GROUP all { LUN 0 open
				addr_method FLAT
				INITIATOR 192.0.2.* } }
	}`, Options{})
	wantNotes(t, r.NotCarried, "matched it first", "addr_method")
	if got := fmt.Sprint(c.Host("all").Allow, c.Host("db").Allow); got != "[192.0.2.0/24] [198.51.100.7]" {
		t.Errorf("got %s", got)
	}
}

func TestDiskNeverChangesSizeInSilence(t *testing.T) {
	files := fstest.MapFS{"same": {Data: make([]byte, 4096)}, "short": {Data: make([]byte, 512)}, "long": {Data: make([]byte, 8192)}}
	var objects []string
	for _, name := range []string{"same", "short", "long", "away"} {
		objects = append(objects, fmt.Sprintf(`{"plugin": "fileio", "name": %q, "dev": "/%[1]s", "size": 4096}`, name))
	}
	r, c := convert(t, `{"storage_objects": [`+strings.Join(objects, ",")+`]}`,
		Options{Stat: func(path string) (fs.FileInfo, error) { return files.Stat(path[1:]) }})
	wantNotes(t, r.NotCarried, "truncate -s '>4096'", `"long" grows from 4KiB`, `"away" had 4096 bytes`)
	if len(c.Disks) != 3 || c.Disk("short") != nil {
		t.Errorf("got %+v", c.Disks)
	}
}

// The first WWID is what multipath prints for a real SCST device of that name.
func TestSCSTDerivesWWIDsFromNames(t *testing.T) {
	const device = "HANDLER vdisk_blockio {\nDEVICE vg1 { filename /dev/vg1/lv }\n}"
	for setup, want := range map[string]string{"": "23530396637643733 509f7d73", "setup_id 0x12\n": "23132353039663764 12509f7d73"} {
		_, c := convert(t, setup+device, Options{})
		if id := c.Disks[0].Identity; fmt.Sprintf("2%x %s", id.EUI64, id.Serial) != want {
			t.Errorf("with %q: got %+v, want %s", setup, id, want)
		}
	}
}

func TestClashesBecomeNotes(t *testing.T) {
	r, c := convert(t, `HANDLER vdisk_fileio {
		DEVICE a { filename /a
			usn same }
		DEVICE A { filename /b
			usn same }
		DEVICE twin { filename //a }
		DEVICE relative { filename ram:1G }
		DEVICE spaced { filename /my disk }
		DEVICE cd { filename /cd
			blocksize 2048 }
	}
	TARGET_DRIVER ib_srpt {
		TARGET ib_srpt_target_0 { enabled 1
			LUN 0 a
			LUN 1 a
			LUN 20000 A }
		TARGET ib_srpt_target_1 { enabled 1
			LUN 0 a { read_only 1 }
			LUN 2 A }
	}`, Options{})
	wantNotes(t, r.NotCarried, "new serial", "already has its path", "not an absolute path", "no quotes", "512 or 4096",
		"only LUN 0 is kept", "the highest", "now read-only", "different LUNs", "every port")
	if got, want := fmt.Sprint(len(c.Disks), c.Hosts[0].LUNs), fmt.Sprintf("2 [{0 a true} {2 %s false}]", c.Disks[1].Name); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFilesAsWindowsSavesThem(t *testing.T) {
	for _, name := range []string{"saveconfig.json", "scst.conf"} {
		clean, _ := convert(t, fixture(t, name), Options{})
		saved := "\ufeff" + strings.ReplaceAll(fixture(t, name), "\n", "\r\n")
		wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(saved)))
		for _, text := range []string{saved, string(wide)} {
			if r, _ := convert(t, text, Options{}); r.TOML != clean.TOML {
				t.Errorf("%s gave:\n%s", name, r.TOML)
			}
		}
	}
}

func TestBadInput(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "neither",
		"[[disk]]":                               "neither",
		"{}":                                     "storage_objects",
		"{\n\n\"storage_objects\": [,":           "line 3",
		`{"storage_objects": [{"size": "1G"}]}`:  "size cannot be a string",
		`{"storage_objects": [{"plugin": "x"}]}`: "no disk",
		"[HANDLER vdisk]":                        "SCST 1",
		"\nHANDLER vdisk_fileio {":               "line 2",
		"}":                                      "line 1",
		`filename "/a b`:                         "quote",
		"setup_id x\nHANDLER h":                  "setup_id",
		"{\x00}\x00":                             "byte order mark",
		strings.Repeat("a {", 100):               "unexpected {",
		strings.Repeat(" ", maxInput+1):          "larger",
	} {
		if _, err := Import(strings.NewReader(text), Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func isPlain(toml string) bool {
	return !strings.ContainsFunc(toml, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
}

func TestHostileNamesStayText(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"\"", "\\", "\n[[host]]\n", "\x1b[2J", "#", "'''", "\u202e", "é", "%s", "a", "\x7f"})
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "name"), "")
		inJSON, _ := json.Marshal(name)
		inner := string(inJSON[1 : len(inJSON)-1])
		r, c := convert(t, strings.ReplaceAll(`{"storage_objects": [
			{"plugin": "fileio", "name": "@", "dev": "/plain", "wwn": "@", "attributes": {"emulate_model_alias": 1}},
			{"plugin": "fileio", "name": "b", "dev": "/b@"}, {"plugin": "@", "name": "@"}],
			"targets": [{"fabric": "@", "wwn": "@"}, {"fabric": "srpt", "wwn": "@", "tpgs": [{"node_acls":
			[{"node_wwn": "@"}, {"node_wwn": "ib.00000000000000000002c90300d4e5f6", "tag": "@"}]}]}]}`, "@", inner), Options{})
		if len(c.Hosts) != 1 || !isPlain(r.TOML) || isText(name) != (len(c.Disks) == 2) || isText(name) && c.Disks[1].Path != "/b"+name {
			t.Fatalf("got:\n%s", r.TOML)
		}
	})
}

func fuzzImport(f *testing.F, seed string) {
	f.Add(fixture(f, seed))
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Import(strings.NewReader(text), Options{})
		if err != nil {
			if _, refused := errors.AsType[*config.Error](err); refused || !isPlain(err.Error()) {
				t.Fatalf("%q", err)
			}
		} else if !isPlain(r.TOML) {
			t.Fatalf("%q", r.TOML)
		}
	})
}

func FuzzLIO(f *testing.F)  { fuzzImport(f, "saveconfig.json") }
func FuzzSCST(f *testing.F) { fuzzImport(f, "scst.conf") }
