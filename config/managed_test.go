package config

import (
	"slices"
	"strings"
	"testing"
)

const mapsPrelude = "[[disk]]\nname='a'\npath='/a'\n[[disk]]\nname='b'\npath='/b'\n[[host]]\nname='h'\nallow='any'\nluns={5='a'}\n"

func TestMapJoinsItsHostsLUNs(t *testing.T) {
	c := mustParse(t, mapsPrelude+"[[map]]\ndisk='B'\nhost=' H'\nlun=2\nread_only=true\n[[map]]\ndisk='made'\nhost='h'\nlun=3\n")
	if want := []Mapping{{2, "b", true}, {5, "a", false}}; !slices.Equal(c.Hosts[0].LUNs, want) || len(c.Maps) != 2 {
		t.Errorf("got %v and %v, want %v and two maps", c.Hosts[0].LUNs, c.Maps, want)
	}
}

func TestPoolAndMapMistakes(t *testing.T) {
	for toml, want := range map[string]string{
		"[[map]]\ndisk='b'\nhost='h'\nlun=5":                                 `the LUN "5 of h" is also at`,
		"[[map]]\ndisk='a'\nhost='h'\nlun=6":                                 "a host sees a disk at most once",
		"[[map]]\ndisk='b'\nhost='h'":                                        `"lun" is missing`,
		"[[pool]]\nname='p'\npath='srv'":                                     "not an absolute path",
		"[[pool]]\nname='p'\npath='lvm:-vg/thin'":                            `is not like "lvm:group/thinpool"`,
		"[[pool]]\nname='p'\npath='lvn:vg/thin'":                             `did you mean "lvm"?`,
		"[[pool]]\nname='p'\npath='/p'\n[[pool]]\nname='q'\npath='/p/../p/'": "a place can be only one pool",
	} {
		if _, err := Parse("f", []byte(mapsPrelude+toml)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", toml, err, want)
		}
	}
}
