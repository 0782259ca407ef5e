package follow

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestLogoutSparesADiskOfAXenGuest(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a"))
	h.put(h.sys, map[string]string{"bus/xen-backend/devices/vbd-3-51712/physical_device": "8:10\n"})
	if _, err := h.Logout(t.Context(), []string{"host1"}); !strings.Contains(fmt.Sprint(err), "/dev/sd1a is a Xen guest's disk (vbd-3-51712)") {
		t.Errorf("logout: %v", err)
	}
	h.wantLUNs(1, 0)
}

func TestAnEnabledNamespaceOfNvmetIsAUse(t *testing.T) {
	h := newFakeHost(t)
	h.must(os.Symlink("/dev", h.dev))
	h.put(h.sys+"/kernel/config/nvmet/subsystems/nqn.a/namespaces", map[string]string{
		"1/device_path": "/dev/null\n", "1/enable": "1\n", "2/device_path": "/dev/zero\n", "2/enable": "0\n",
	})
	if u, err := h.survey(); err != nil || fmt.Sprint(u) != "map[char 1:3:[exported by nvmet (namespace 1 of nqn.a)]]" {
		t.Errorf("%v, %v", u, err)
	}
}
