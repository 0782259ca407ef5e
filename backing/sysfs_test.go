package backing

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func fakeSysfs(t *testing.T, attributes map[string]string) sysDir {
	t.Helper()
	dir := t.TempDir()
	for name, value := range attributes {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(value+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return sysDir(dir)
}

// Keys and fingerprints are saved in state files, so their spelling must not change.
func TestDeviceIdentities(t *testing.T) {
	for _, c := range []struct{ attribute, value, key, fingerprint string }{
		{"dm/uuid", "LVM-abc", "dm:LVM-abc", "dm:LVM-abc"},
		{"dm/uuid", "", "", ""},
		{"md/uuid", "0a-0b", "md:0a-0b", "md:0a-0b"},
		{"md/uuid", "00000000-0000-0000-0000-000000000000", "", ""},
		{"wwid", "eui.01", "wwid:eui.01", "wwid:eui.01"},
		{"device/wwid", "t10.ATA  x\x1b", `wwid:t10.ATA  x\x1b`, `wwid:t10.ATA  x\x1b`},
		{"serial", "v1", "serial:v1", "serial:v1"},
		{"loop/backing_file", "/absent/a.img", "loop:/absent/a.img", ""},
	} {
		disk := fakeSysfs(t, map[string]string{c.attribute: c.value, "p2/partition": "2", "p2/start": "2048"})
		want := Identity{c.key, c.fingerprint}
		if got := identifyDevice(disk); got != want {
			t.Errorf("%s = %q gives %+v, want %+v", c.attribute, c.value, got, want)
		}
		if want.Key != "" {
			want.Key += ":part2"
		}
		if want.Fingerprint != "" {
			want.Fingerprint += ":part2@2048"
		}
		if got := identifyDevice(disk + "/p2"); got != want {
			t.Errorf("%s = %q gives its partition %+v, want %+v", c.attribute, c.value, got, want)
		}
	}
}

func TestDeviceFeatures(t *testing.T) {
	for _, c := range []struct {
		discard, zeroes string
		loop            bool
		want            Features
	}{
		{"0", "4096", true, CanZero},
		{"4096", "0", true, CanZero | CanDiscard},
		{"4096", "4096", false, CanZero | CanDiscard},
		{"4096", "4096", true, CanZero | CanDiscard | DiscardZeroes},
	} {
		var info Info
		describeDevice(&info, fakeSysfs(t, map[string]string{"queue/discard_max_bytes": c.discard, "queue/write_zeroes_max_bytes": c.zeroes}), c.loop)
		if info.Features != c.want {
			t.Errorf("%+v gives %06b", c, info.Features)
		}
	}
}

// No kernel that the tests boot has such a store. OpenZFS 2.3 gives its record size as the unit of direct I/O.
func TestLargeBlocksGetAdviceThatWorks(t *testing.T) {
	large := Info{LogicalBlock: 128 << 10, PhysicalBlock: 128 << 10, Features: CanZero | CanDiscard}
	if err := large.limitBlock(true); err == nil || !strings.Contains(err.Error(), `direct = "off"`) {
		t.Errorf("direct I/O gives %v", err)
	}
	if err := large.limitBlock(false); err != nil || large != (Info{LogicalBlock: 4096, PhysicalBlock: 128 << 10}) {
		t.Errorf("buffered I/O gives %+v, %v", large, err)
	}
	if err := (&Info{LogicalBlock: 4096}).limitBlock(true); err != nil {
		t.Error(err)
	}
}
