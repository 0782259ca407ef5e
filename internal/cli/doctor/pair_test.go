package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
)

func TestStandbyIsExaminedWithoutItsVolume(t *testing.T) {
	standby := running(1 << 30)
	standby.Pair, standby.Disks[0].State = &admin.Pair{Role: admin.RoleStandby}, admin.DiskStandby
	for _, c := range []struct {
		name, want string
		change     func(*fake)
	}{
		{"no daemon", "", func(*fake) {}},
		{"a standby", "", func(f *fake) { f.daemon = standby }},
		{"no key", "does not exist", func(f *fake) { f.remove("/etc/key") }},
		{"an open key", "chmod 600", func(f *fake) { _ = os.Chmod(filepath.Join(f.Root, "/etc/key"), 0o644) }},
		{"another machine", "neither 203.0.113.1 nor 203.0.113.2", func(f *fake) { f.links = append(f.links[:1], f.links[2]) }},
		{"no local_dir", "may not create the machine's own directory /var/lib/srptd", func(f *fake) { f.denied = append(f.denied, "/var/lib") }},
	} {
		f := newFake(t)
		f.write("/etc/key", strings.Repeat("k", 32), "/mnt/x", "")
		f.remove("/srv")
		f.denied = []string{"/mnt"}
		c.change(f)
		cfg, err := config.Parse("f", []byte("state_dir='/mnt/state'\n[pair]\nmachines=['203.0.113.1:1','203.0.113.2:1']\nkey_file='/etc/key'\n"+
			"[[disk]]\nname='a'\npath='/srv/a.img'\n[[host]]\nname='h'\nallow=['any']\nluns={0='a'}\n"))
		if err != nil {
			t.Fatal(err)
		}
		report := Examine(f.Machine, Subject{Config: cfg, File: "f", Daemon: f.daemon})
		if report.Warnings > 0 || report.Failures != min(len(c.want), 1) || !strings.Contains(report.Text(), c.want) {
			t.Errorf("%s:\n%s", c.name, report.Text())
		}
	}
}
