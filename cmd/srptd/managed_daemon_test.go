package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// It takes no snapshot, since that needs a file system with reflinks.
func TestImportsAndMovesByCommandKeepTheData(t *testing.T) {
	p := newProcess(t)
	in := func(name string) string { return filepath.Join(p.dir, name) }
	data := bytes.Repeat([]byte("12345678"), 1<<17)
	number := func(n int) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n)) }
	diff := fmt.Appendf(nil, "rbd diff v1\ns%sw%s%s%se", number(len(data)), number(0), number(len(data)), data)
	file, err := os.ReadFile(in("srptd.toml"))
	file = fmt.Appendf(file, "[[pool]]\nname = 'p'\npath = '%s'\n[[pool]]\nname = 'q'\npath = '%s'\n", in("p"), in("q"))
	must(t, errors.Join(err, os.WriteFile(in("srptd.toml"), file, 0o600), os.Mkdir(in("p"), 0o700), os.Mkdir(in("q"), 0o700),
		os.WriteFile(in("raw.img"), data, 0o600), os.WriteFile(in("ceph.diff"), diff, 0o600)))
	p.start()

	commands := fakeDaemon{t: t, dir: p.dir}
	for _, step := range []struct {
		line string
		code int
		want string
	}{
		{"disk import b --pool p ceph.diff", 2, "--unchecked"},
		{"disk import b --pool p ceph.diff --unchecked", 0, "disk b"},
		{"disk import c --pool p raw.img", 0, "disk c"},
		{"disk import d --pool p -", 2, "stream"},
		{"disk move b --pool q", 0, "disk b has moved to q"},
		{"disk move b --pool q", 0, "nothing was changed"},
		{"disk move b --path b.img", 0, "disk b has moved to " + in("b.img")},
		{"disk move c --pool q --rate 4KiB/s --detach", 0, "being moved"},
		{"disk move c --cancel", 0, "disk c"},
		{"disk show c", 0, "canceled"},
		{"disk move c --path c.img", 0, "has moved"},
		{"snapshot export c@none", 2, "none"},
	} {
		if got := commands.run(step.line); got.code != step.code || !strings.Contains(got.stdout+got.stderr, step.want) {
			t.Fatalf("%s gives %+v, want %d and %q", step.line, got, step.code, step.want)
		}
	}
	p.stop()
	for _, name := range []string{"b.img", "c.img"} {
		if got, err := os.ReadFile(in(name)); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%s has other data (%v)", name, err)
		}
	}
}
