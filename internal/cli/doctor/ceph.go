package doctor

import (
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/version"
)

// checkCeph tells what the daemon knows of a disk's cluster and gateways.
func (e *exam) checkCeph(disk admin.Disk) {
	c := disk.Ceph
	if c == nil || len(c.Gateways) == 0 {
		return
	}
	if c.Health == admin.CephHealthy {
		e.ok("%s: Ceph is healthy", disk.Name)
	} else {
		e.add(Warning, "ceph health detail", "%s: Ceph's health is %s", disk.Name, c.HealthText())
	}
	if len(c.Gateways) == 1 {
		e.add(Warning, "ssh OTHER_GATEWAY srptd status", "%s: no other gateway serves it, so hosts have nowhere to fail over to", disk.Name)
	}
	for _, g := range c.Gateways[1:] {
		if g.State == admin.GatewayUp {
			e.ok("%s: gateway %d on %s is up", disk.Name, g.Number, g.Host)
		} else {
			e.add(Warning, "ssh "+quote(g.Host)+" srptd status", "%s: gateway %d on %s is %s", disk.Name, g.Number, g.Host, g.State)
		}
	}
}

// checkImage looks at what an RBD disk needs of this machine. It does not contact the cluster.
func (e *exam) checkImage(disk config.Disk) {
	const readable = 4
	ceph := e.Config.Target.Ceph
	switch {
	case !version.HasCeph:
		e.add(Failure, "apt-get install srptd-ceph", "%s: %s", disk.Name, version.NoCeph)
	case e.Access(e.path(ceph.Config), readable) != nil:
		e.add(Failure, "ssh CEPH_NODE ceph config generate-minimal-conf >"+quote(ceph.Config), "%s: user %d cannot read %s", disk.Name, e.UID, ceph.Config)
	case ceph.Keyring != "" && e.Access(e.path(ceph.Keyring), readable) != nil:
		e.add(Failure, "ssh CEPH_NODE ceph auth get "+quote("client."+ceph.User)+" >"+quote(ceph.Keyring),
			"%s: user %d cannot read %s", disk.Name, e.UID, ceph.Keyring)
	default:
		e.ok("%s: Ceph's configuration can be read; the daemon will check %s", disk.Name, disk.Path)
	}
}
