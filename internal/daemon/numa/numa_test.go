package numa

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestCPUsNear(t *testing.T) {
	sys := fstest.MapFS{
		"class/infiniband/near0/device/numa_node":   {Data: []byte("0\n")},
		"class/infiniband/near1/device/numa_node":   {Data: []byte("1\n")},
		"class/infiniband/nowhere/device/numa_node": {Data: []byte("-1\n")},
		"class/infiniband/soft/node_guid":           {},
		"devices/system/node/online":                {},
		"devices/system/node/node0/cpu0":            {},
	}
	if got := CPUsNear(sys, "near0"); got != nil {
		t.Errorf("with one node, got the CPUs %v", got)
	}
	for _, name := range []string{"cpu1", "cpu12", "cpulist", "cpumap", "memory3"} {
		sys["devices/system/node/node1/"+name] = &fstest.MapFile{}
	}
	for device, want := range map[string][]int{"near0": {0}, "near1": {1, 12}, "nowhere": nil, "soft": nil, "gone": nil} {
		if got := CPUsNear(sys, device); !slices.Equal(got, want) {
			t.Errorf("%s: got the CPUs %v, want %v", device, got, want)
		}
	}
}
