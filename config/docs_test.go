package config

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func readText(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

const (
	exampleFile   = "../packaging/srptd.toml"
	referenceFile = "../docs/configuration.md"
)

var settingMark = regexp.MustCompile(`(?m)^#([a-z\[])`)

func uncommentedExample(t testing.TB) string {
	return settingMark.ReplaceAllString(readText(t, exampleFile), "$1")
}

// valueKeys returns a table's keys, without those that open another table.
func valueKeys(table string) []string {
	return slices.DeleteFunc(schema()[table], func(key string) bool {
		return table == atTop && (key == "target" || key == "pair" || key == "api" || key == "disk" || key == "host" || key == "pool" || key == "map")
	})
}

func TestExampleAsInstalledServesNothing(t *testing.T) {
	if changes := Diff(defaultConfig(), mustParse(t, readText(t, exampleFile))); len(changes) != 0 {
		t.Errorf("got %v", changes)
	}
}

func TestExampleHasEveryKey(t *testing.T) {
	text := uncommentedExample(t)
	mustParse(t, text)
	root, _ := locate(text)
	disks := root.keys["disk"].items
	maps.Copy(disks[0].keys, disks[1].keys)
	for table, p := range map[string]*place{atTop: root, inTarget: root.keys["target"], inPair: root.keys["pair"], inAPI: root.keys["api"], inDisk: disks[0], inHost: root.keys["host"].items[0],
		inPool: root.keys["pool"].items[0], inMap: root.keys["map"].items[0]} {
		if got := slices.Sorted(maps.Keys(p.keys)); !slices.Equal(got, schema()[table]) {
			t.Errorf("%s the example has %v, want %v", table, got, schema()[table])
		}
	}
}

func TestExampleShowsTheDefaults(t *testing.T) {
	text, _, _ := strings.Cut(uncommentedExample(t), "# Example of")
	text = regexp.MustCompile(`# Example\..*\n.*`).ReplaceAllString(text, "")
	if changes := Diff(mustParse(t, "[[disk]]\nname='vm-store'\npath='/srv/vm.img'"), mustParse(t, text)); len(changes) != 0 {
		t.Errorf("got %v", changes)
	}
}

func TestReferenceMatchesTheCode(t *testing.T) {
	page := readText(t, referenceFile)
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (.*?) \\| (restart|upgrade|reload) \\|")
	for _, section := range []struct {
		heading, table, prelude string
		settings                []setting
	}{
		{"Top level", atTop, "", new(Config).settings()},
		{"`[target]`", inTarget, "[target]\n", new(Target).settings()},
		{"`[pair]`", inPair, "state_dir='/r'\n[pair]\nmachines=['192.0.2.1:1','192.0.2.2:1']\nkey_file='/k'\n", new(Pair).settings()},
		{"`[api]`", inAPI, "", new(API).settings()},
		{"`[[disk]]`", inDisk, "[[disk]]\nname='d'\npath='/d'\n", new(Disk).settings()},
		{"`[[host]]`", inHost, "", nil},
		{"`[[map]]`", inMap, "", nil},
		{"`[[pool]]`", inPool, "[[pool]]\nname='p'\npath='/p'\n", new(Pool).settings()},
	} {
		_, text, _ := strings.Cut(page, "\n## "+section.heading+"\n")
		text, _, _ = strings.Cut(text, "\n## ")
		var documented []string
		for _, m := range row.FindAllStringSubmatch(text, -1) {
			key, byDefault, restart := m[1], m[2], m[3] != "reload"
			documented = append(documented, key)
			i := slices.IndexFunc(section.settings, func(s setting) bool { return s.key == key })
			if i < 0 && section.settings != nil && key != "name" && key != "include" {
				t.Errorf("Diff does not compare %s", key)
			}
			if restart != (i >= 0 && section.settings[i].restart) {
				t.Errorf("the page wrongly says that %s needs a %s", key, m[3])
			}
			if byDefault[0] == '`' && !reflect.DeepEqual(mustParse(t, section.prelude), mustParse(t, section.prelude+key+"="+strings.Trim(byDefault, "`"))) {
				t.Errorf("the default of %s is not %s", key, byDefault)
			}
		}
		slices.Sort(documented)
		if !slices.Equal(documented, valueKeys(section.table)) {
			t.Errorf("%s the page has %v, want %v", section.table, documented, valueKeys(section.table))
		}
	}
	_, block, _ := strings.Cut(page, "```toml\n")
	block, _, _ = strings.Cut(block, "```")
	if c := mustParse(t, block); len(c.Hosts) != 1 {
		t.Errorf("the page's example gives %+v", c)
	}
}
