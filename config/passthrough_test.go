package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestPassthroughNeedsAStablePath(t *testing.T) {
	const disk = "[[disk]]\nname = 'tape'\ntype = 'passthrough'\nread_only = true\npath = '%s'\n"
	for path, stable := range map[string]bool{
		"/dev/sg3": false, "/dev//nst0a": false, "/dev/st12": false, "/dev/sch0": false, "/dev/sr0": false, "/dev/bsg/2:0:1:0": false,
		"/dev/tape/by-id/scsi-35000e111-nst": true, "/dev/library": true,
	} {
		_, err := Parse("", fmt.Appendf(nil, disk, path))
		if stable != (err == nil) || err != nil && !strings.Contains(err.Error(), "/dev/tape/by-id") {
			t.Errorf("%s: %v", path, err)
		}
	}
	_, err := Parse("", fmt.Appendf(nil, disk+"[pair]\nmachines = ['192.0.2.1:5560', '192.0.2.2:5560']\nkey_file = '/k'\n", "/dev/library"))
	if err == nil || !strings.Contains(err.Error(), "a pair passes no device through") {
		t.Errorf("in a pair: %v", err)
	}
}
