package metrics

import "github.com/srptd/srptd/internal/admin"

var (
	cephHealth   = gauge("ceph_health", "0 for HEALTH_OK, 1 for HEALTH_WARN, 2 for HEALTH_ERR, 3 if unknown.", "disk")
	cephWritable = gauge("ceph_writable", "0 while this gateway has hosts retry their writes.", "disk")
	cephGateways = gauge("ceph_gateways", "The image's gateways, as this one sees them.", "disk", "state")
	cephFences   = counter("ceph_fences_total", "Gateways that have been fenced off the image.", "disk")
)

func (s sink) ceph(disk string, c *admin.Ceph) {
	if c == nil {
		return
	}
	health, known := map[string]float64{admin.CephHealthy: 0, "HEALTH_WARN": 1, "HEALTH_ERR": 2}[c.Health]
	if !known {
		health = 3
	}
	s.put(cephHealth, health, disk)
	s.put(cephWritable, flag(c.Writable), disk)
	// Until this gateway has read the image's record, a 0 would make old fences look new.
	if c.Fences > 0 || len(c.Gateways) > 0 {
		s.put(cephFences, float64(c.Fences), disk)
	}
	counts := map[admin.GatewayState]float64{admin.GatewaySelf: 0, admin.GatewayUp: 0, admin.GatewayOverdue: 0, admin.GatewayFencing: 0}
	for _, g := range c.Gateways {
		counts[g.State]++
	}
	for state, count := range counts {
		s.put(cephGateways, count, disk, string(state))
	}
}
