package doctor

import (
	"fmt"
	"strings"
	"testing"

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
