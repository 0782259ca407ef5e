package doctor

import (
	"strings"
	"testing"
)

func TestQuirksOfDriversAndDistributions(t *testing.T) {
	const device, loaded = deviceClass + "/mlx4_0/", "/sys/module/ib_srpt/x"
	for _, c := range []struct {
		name               string
		files              []string
		target             string
		failures, warnings int
		want               string
	}{
		{"no GUID beside a good device", []string{device + "node_guid", "0000:0000:0000:0000"}, "", 0, 1, "node_guid"},
		{"no GUID on the chosen device", []string{device + "node_guid", "0000:0000:0000:0000"}, "ports = ['mlx4_0']", 1, 0, "node GUID of 0"},
		{"no GUID on an unused device", []string{device + "node_guid", "0000:0000:0000:0000"}, "ports = ['rxe0']", 0, 0, ""},
		{"SR-IOV", []string{device + "iov/ports", ""}, "", 0, 1, "num_vfs"},
		{"a virtual function", []string{device + "device/vendor", "0x15b3", device + "device/device", "0x1004"}, "", 0, 1, "SR-IOV"},
		{"SR-IOV without discovery", []string{device + "iov/ports", ""}, "native = 'off'", 0, 0, ""},
		{"loaded at boot", []string{"/etc/rdma/modules/rdma.conf", "# target\nib_srpt\nib_iser"}, "", 0, 1, "/etc/rdma/modules/rdma.conf"},
		{"loaded, and at boot", []string{loaded, "", "/etc/modules-load.d/a.conf", " ib-srpt"}, "", 1, 1, "/etc/modules-load.d/a.conf"},
		{"commented out", []string{"/etc/rdma/modules/infiniband.conf", "# ib_srpt"}, "", 0, 0, ""},
	} {
		f := newFake(t)
		f.target = c.target
		f.write(c.files...)
		if r := f.examine(); r.Failures != c.failures || r.Warnings != c.warnings || !strings.Contains(r.Text(), c.want) {
			t.Errorf("%s:\n%s", c.name, r.Text())
		}
	}
}
