package api

import (
	"cmp"
	"testing"
)

func TestHidePaths(t *testing.T) {
	for message, want := range map[string]string{
		`pool /srv/fast: open /srv/fast/srptd.a/disk: input/output error`: `pool (path): open (path): input/output error`,
		`nothing is at "/srv/my \"own\" disk"; try again`:                 `nothing is at (path); try again`,
		`pool rbd:disks: no answer (lvcreate: vg0/thin is full)`:          `pool (path): no answer (lvcreate: (path) is full)`,
		`disk a is mapped at /etc/srptd/srptd.toml:7; take that out`:      `disk a is mapped at (path); take that out`,
		`created host h, which allows 192.0.2.0/24, 2001:db8::/32`:        "",
		`GET /v1/openapi.json has its type`:                               "",
	} {
		if got := HidePaths(message); got != cmp.Or(want, message) {
			t.Errorf("%s gives %s", message, got)
		}
	}
}
