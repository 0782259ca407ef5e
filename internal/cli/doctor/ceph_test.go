package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
)

func TestCephAndItsGatewaysAreReported(t *testing.T) {
	self, up := admin.Gateway{State: admin.GatewaySelf}, admin.Gateway{Number: 2, Host: "b", State: admin.GatewayUp}
	overdue := admin.Gateway{Number: 3, Host: "c", State: admin.GatewayOverdue}
	for _, c := range []struct {
		ceph     admin.Ceph
		warnings int
		want     string
	}{
		{admin.Ceph{Health: admin.CephHealthy, Gateways: []admin.Gateway{self, up}}, 0, "gateway 2 on b is up"},
		{admin.Ceph{Health: admin.CephHealthy, Gateways: []admin.Gateway{self}}, 1, "no other gateway"},
		{admin.Ceph{Health: admin.CephHealthy, Gateways: []admin.Gateway{self, up, overdue}}, 1, "gateway 3 on c is overdue"},
		{admin.Ceph{Health: "HEALTH_WARN", Reasons: []string{"1 osds down"}, Gateways: []admin.Gateway{self, up}}, 1, "HEALTH_WARN: 1 osds down"},
	} {
		var e exam
		e.checkCeph(admin.Disk{Name: "a", Ceph: &c.ceph})
		if e.Warnings != c.warnings || !strings.Contains(fmt.Sprint(e.Findings), c.want) {
			t.Errorf("got %v, want %d warnings and %q", e.Findings, c.warnings, c.want)
		}
	}
}

func TestCephFileIsReplacedOnlyIfMissing(t *testing.T) {
	const conf, keyring = "/etc/ceph/ceph.conf", "/etc/ceph/keyring"
	for want, cause := range map[string]func(*fake){
		"setfacl -m u:99:r " + conf:                       func(f *fake) { f.denied = []string{conf} },
		"setfacl -m u:99:r " + keyring:                    func(f *fake) { f.denied = []string{keyring} },
		"| install -D -m 644 -o 99 /dev/stdin " + conf:    func(f *fake) { f.remove(conf) },
		"| install -D -m 600 -o 99 /dev/stdin " + keyring: func(f *fake) { f.remove(keyring) },
	} {
		f := newFake(t)
		f.write(conf, "", keyring, "")
		cause(f)
		var e exam
		e.Machine, e.Config = f.Machine, &config.Config{}
		e.Config.Target.Ceph = config.Ceph{Config: conf, User: "srptd", Keyring: keyring}
		e.checkCephFiles(config.Disk{Name: "a"})
		if got := fmt.Sprint(e.Findings); len(e.Findings) != 1 || !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}
