package doctor

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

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
			e.add(Warning, "ssh -- "+quote(g.Host)+" srptd status", "%s: gateway %d on %s is %s", disk.Name, g.Number, g.Host, g.State)
		}
	}
}

// checkImage looks at what an RBD disk needs of this machine. It does not contact the cluster.
func (e *exam) checkImage(disk config.Disk) {
	if !version.HasCeph {
		e.add(Failure, "make package-ceph && apt-get install ./dist/srptd-ceph_*.deb && systemctl enable --now srptd  # hosts lose their disks in between",
			"%s: %s", disk.Name, version.NoCeph)
		return
	}
	e.checkCephFiles(disk)
}

func (e *exam) checkCephFiles(disk config.Disk) {
	ceph := e.Config.Target.Ceph
	for _, file := range []struct{ path, printer, mode string }{
		{ceph.Config, "ceph config generate-minimal-conf", "644"},
		{ceph.Keyring, "ceph auth get " + quote("client."+ceph.User), "600"},
	} {
		if file.path == "" {
			continue
		}
		err := e.Access(e.path(file.path), unix.R_OK)
		if err == nil {
			continue
		}
		// A file that exists is never replaced, since other Ceph clients may depend on it.
		fix := e.grant("r", file.path)
		if errors.Is(err, fs.ErrNotExist) {
			fix = fmt.Sprintf("ssh CEPH_NODE %s | install -D -m %s -o %d /dev/stdin %s", quote(file.printer), file.mode, e.UID, quote(file.path))
		}
		e.add(Failure, fix, "%s: user %d cannot read %s: %v", disk.Name, e.UID, file.path, err)
		return
	}
	e.ok("%s: Ceph's configuration can be read; the daemon will check %s", disk.Name, disk.Path)
}
