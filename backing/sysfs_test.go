package backing

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/srptd/srptd/backing/internal/blockdev"
)

func fakeSysfs(t *testing.T, attributes map[string]string) blockdev.Dir {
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
	return blockdev.Dir(dir)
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
