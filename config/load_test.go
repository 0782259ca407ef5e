package config

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/srptd/srptd/internal/text"
)

const sample = `log_level = "debug"
[target]
guid = "0002c90300a1b2c3"
listen = ["192.0.2.1:5000"]
[[disk]]
name = "vm-store"
path = "/srv/vm.img"
size = "1TiB"
cache = "writeback"
[[disk]]
name = "scratch"
path = "ram:64MiB"
thin = false
[[host]]
name = "db1"
allow = ["192.0.2.7", "0x0002c90300d4e5f6"]
luns = { 10 = "vm-store", 2 = { disk = "scratch", read_only = true } }
`

func mustParse(t testing.TB, text string) *Config {
	t.Helper()
	c, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// wantProblems checks that err has exactly these lines. Each is "position|part of the message".
func wantProblems(t *testing.T, err error, want ...string) {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || len(e.Problems) != len(want) {
		t.Fatalf("got:\n%v\nwant:\n%s", err, strings.Join(want, "\n"))
	}
	for i, p := range e.Problems {
		pos, part, _ := strings.Cut(want[i], "|")
		if !strings.HasSuffix(p.Pos.String(), pos) || !strings.Contains(p.Message, part) {
			t.Errorf("got %s\nwant %s", p, want[i])
		}
	}
}

func TestSample(t *testing.T) {
	c := mustParse(t, sample)
	disks := []Disk{
		{Pos: Position{"f", 5}, Name: "vm-store", Kind: StorePath, Path: "/srv/vm.img", Size: 1 << 40, Cache: WriteBack, Direct: Auto, Thin: true},
		{Pos: Position{"f", 10}, Name: "scratch", Kind: StoreRAM, Path: "ram:", Size: 64 << 20, Cache: WriteThrough, Direct: Auto},
	}
	if !reflect.DeepEqual(c.Disks, disks) {
		t.Errorf("disks are %+v", c.Disks)
	}
	got := fmt.Sprintln(c.LogLevel, c.Target.GUID, c.Target.Listen, *c.Host("DB1"), c.Disk("none"))
	want := "debug 0002c90300a1b2c3 [192.0.2.1:5000] {f:14 db1 [192.0.2.7 0x0002c90300d4e5f6] [{2 scratch true} {10 vm-store false}] {0 0B}} <nil>\n"
	if got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + crlf,
		"CR":               strings.ReplaceAll(sample, "\n", "\r"),
		"UTF-16LE":         inUTF16(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16BE":         inUTF16(binary.BigEndian, "\ufeff"+sample),
		"two BOMs":         "\ufeff\ufeff" + sample,
		"no last line end": strings.TrimSpace(sample),
		"case and spaces": strings.NewReplacer(`"debug"`, `" DEBUG "`, "writeback", "Write-Back", "1TiB", "1 tib", "c903", "C903",
			`10 = "vm-store"`, `10 = "VM-Store "`, `"db1"`, `"DB1"`, "ram:", "RAM:", `"/srv`, `" /srv`).Replace(sample),
		"quotes and brackets": strings.NewReplacer(`"0002c90300a1b2c3"`, "0x0002c90300a1b2c3", "false", `"No"`,
			`"1TiB"`, "1_099_511_627_776", `["192.0.2.1:5000"]`, `'192.0.2.1:5000'`).Replace(sample),
	} {
		if got, err := Parse("f", []byte(text)); err != nil || !reflect.DeepEqual(got, mustParse(t, sample)) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEveryMistakeIsReportedOnItsLine(t *testing.T) {
	_, err := Parse("f", []byte(`statedir = "/x"
metrics = """
[[disk]] # not a table
"""
[target]
socket = "/run/s"
guid = "0005ad0000000001"
listen = [ # a comment with ] and "
  ":5555",
  "192.0.2.1",
]
credits = 2
[[disk]]
name = "a"
path = "/srv/a"
size = "10GB"
cache = "writebak"
serial = "S"
[[disk]]
name = "A"
path = "/srv//a"
serial = "S"
read_only = "maybe"
[[disk]]
name = "store"
pth = "/srv/b"
[[disk]]
name = "ram"
path = "ram:"
naa = "none"
[[disk]]
name = "odd"
path = "/srv/odd"
block_size = 4096
size = "6KiB"
[[host]]
name = "h"
allow = ["any", "192.0.2.7"]
[host.luns]
0 = "stor"
1 = { disk = "a", readonly = true }
"01" = "odd"
16384 = "ram"
3 = "a"
[[host]]
name = "h"
allow = "192.0.2.7/32"
`))
	wantProblems(t, err,
		`f:1|did you mean "state_dir"?`, "f:2|metrics:", "f:6|belongs at the top", "f:7|quirk", "f:10|overlaps 0.0.0.0:5555",
		"f:12|from 4 to 1024", `f:16|write "10GiB"`, `f:17|did you mean "writeback"?`, `f:20|"a" is also at f:14`,
		"f:21|also at f:15", "f:22|also at f:18", "f:23|not true or false", `f:26|did you mean "path"?`, "f:29|needs a size",
		"f:30|needs eui64 or t10", "f:35|nearest below is 4KiB", `f:40|did you mean "store"?`, `f:41|did you mean "read_only"?`,
		"f:41|mapped twice", "f:43|0 to 16383", "f:44|already LUN 1", "f:46|also at f:37", "f:47|also at f:38")
}

func TestASyntaxErrorIsReportedOnItsLineWithTheFix(t *testing.T) {
	for line, want := range map[string]string{
		"size = 10GiB":        `size = "10GiB"`,
		"path = /srv/a # old": `path = "/srv/a"`,
		"read_only = True":    "read_only = true",
		"allow = [any]":       "each entry in quotes",
		"size =\u00a0'1G'":    "no-break space",
		"size = „1G“":         "U+201E",
		"size =":              "",
		`serial = "open`:      "",
		"serial = 'caf\xe9'":  "UTF-8",
		"thin = false":        "already",
		"[[host]":             "",
		"\x00":                "zero bytes",
	} {
		_, err := Parse("f", []byte(strings.Replace(sample, "[[host]]", line+"\n[[host]]", 1)))
		wantProblems(t, err, "f:14|"+want)
	}
}

func TestUTF16IsNotGuessed(t *testing.T) {
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		_, err := Parse("f", []byte(inUTF16(order, sample)))
		wantProblems(t, err, "f:1|UTF-16 without a byte order mark")
	}
}

func TestWrongShapes(t *testing.T) {
	for text, want := range map[string]string{
		"[disk]\nname='a'\npath='/a'":                "f:1|[[disk]]",
		"[[target]]":                                 "f:1|[target]",
		"[[disks]]":                                  `f:1|did you mean "disk"?`,
		"disk = 3":                                   "f:1|expected a table",
		"\nsocket = ['/a']":                          "f:2|single value",
		"socket = '/a'\nsocket = '/b'":               "f:2|already",
		"socket = “/a”":                              "f:1|curly",
		"\n\n[target":                                "f:3|",
		"[target]\nnative = false\nlisten = []":      "f:3|no host could log in",
		"[target]\nguid = 123":                       "f:2|not a GUID",
		"host = [{name='h', allow=[],\nluns=['a']}]": "f:2|expected a table",
		`"\u001b[2J" = 1`:                            `f:1|"\x1b[2J"`,
		"a = " + strings.Repeat("[", 1e5):            "f:1|nested",
		strings.Repeat("a.", 1e5) + "a = 1":          "f:1|nested",
		strings.Repeat(" ", maxBytes+1):              "f|larger than 4MiB",
	} {
		_, err := Parse("f", []byte(text))
		wantProblems(t, err, want)
	}
}

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestIncludes(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"[etc]/main.toml":         `include = ["conf.d/*.toml", "conf.d/b.toml", "absent/*.toml", "*.toml"]`,
		"[etc]/conf.d/a.toml":     "[[host]]\nname='h'\nallow='any'\nluns.0='d'",
		"[etc]/conf.d/b.toml":     "\n[[disk]]\nname='d'\npath='/d'",
		"[etc]/conf.d/.#b.toml":   "an editor's lock",
		"[etc]/conf.d/b.toml.bak": "an old copy",
	})
	c, err := Load(dir + "/[etc]/main.toml")
	if err != nil {
		t.Fatal(err)
	}
	if len(c.Files) != 3 || len(c.Hosts) != 1 || c.Disks[0].Pos != (Position{dir + "/[etc]/conf.d/b.toml", 2}) {
		t.Errorf("got %+v", c)
	}
}

func TestIncludeGoesUpFromWhereALinkLeads(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"real/etc/main.toml": `include = ["../conf.d/*.toml"]`,
		"real/conf.d/a.toml": "[[disk]]\nname='d'\npath='/d'",
	})
	if err := os.Symlink("real/etc", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	if c, err := Load(dir + "/link/main.toml"); err != nil || len(c.Disks) != 1 {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestNothingIsDroppedOrWidenedInSilence(t *testing.T) {
	_, err := Parse("f", []byte(`[target]
ports = []
pkeys = []
[[disk]]
name = "a"
path = "/a"
[[host]]
name = "h"
allow = "any"
luns.0.disk = "a"
luns.0 = "b"`))
	wantProblems(t, err, "f:2|empty", "f:3|empty", "f:11|already set")
}

func TestBadIncludes(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"main.toml": "include = [\n'gone.toml',\n'd',\n'pipe',\n'*/a.toml',\n'main.toml/*',\n'd/*']",
		"d/a.toml":  "include = 'b'\n[target]",
	})
	if err := syscall.Mkfifo(dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Load(dir + "/main.toml")
	wantProblems(t, err, "main.toml:2|no such file", "main.toml:3|directory", "main.toml:4|not a regular file",
		"main.toml:5|last part", "main.toml:6|not a directory", "a.toml:1|main file", "a.toml:2|main file")
	_, err = Load(dir + "/none")
	wantProblems(t, err, "none|no such file")
}

func TestAnEmptyFileIsRefused(t *testing.T) {
	dir := writeFiles(t, map[string]string{"empty": "\ufeff\r\n", "comment": "# nothing yet"})
	_, err := Load(dir + "/empty")
	wantProblems(t, err, "empty|is empty")
	if _, err := Load(dir + "/comment"); err != nil {
		t.Error(err)
	}
}

func TestProblemsAreCapped(t *testing.T) {
	_, err := Parse("f", []byte(strings.Repeat("[[disk]]\n", 1000)))
	if lines := strings.Split(err.Error(), "\n"); len(lines) != maxProblems+1 || !strings.Contains(lines[maxProblems], "stopped") {
		t.Errorf("got %d lines, ending %q", len(lines), lines[len(lines)-1])
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(inUTF16(binary.LittleEndian, "\ufeff"+sample)))
	f.Add([]byte(uncommentedExample(f)))
	f.Add([]byte("disk=[{name='''a''''', \"p\\u0061th\"=\"/\\\"\"}]\n[[host]]\n[host.luns.0]\nx=1979-05-27 07:32:00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		l := newLoader() // includes are not followed, so only this input is read
		l.readFile("f", data, l.topKeys())
		c, err := l.finish()
		if err == nil {
			if changes := Diff(c, c); len(changes) != 0 {
				t.Errorf("differs from itself: %v", changes)
			}
			for _, d := range c.Disks {
				if d.Name == "" || d.Path == "" || d.Size%512 != 0 {
					t.Errorf("accepted %+v", d)
				}
			}
			return
		}
		lines := 1 + strings.Count(text.Decode(data), "\n")
		for _, p := range l.problems {
			if p.Message != text.Printable(p.Message) || p.Pos.Line > lines {
				t.Errorf("bad problem %q", p)
			}
		}
	})
}
