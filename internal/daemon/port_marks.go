package daemon

import (
	"fmt"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/rdma"
)

// markPorts tells hosts which of the ports that exist now are non-optimized or preferred.
func (d *Daemon) markPorts() {
	d.ports.marking.Lock()
	defer d.ports.marking.Unlock()
	target, marks := &d.Config().Target, map[scsi.PortID]scsi.PortMarks{}
	for _, port := range d.fabric.Ports() {
		if id := d.ports.known(port.Device.GUID, port.Number); id != 0 {
			named := func(entry config.Port) bool { return selects(entry, port) }
			marks[id] = scsi.PortMarks{
				NonOptimized: slices.ContainsFunc(target.NonOptimizedPorts, named), Preferred: slices.ContainsFunc(target.PreferredPorts, named),
			}
		}
	}
	d.server.MarkPorts(marks)
}

func selects(entry config.Port, port rdma.Port) bool {
	return entry.Selects(port.Device.Name, uint8(port.Number), portGUID(port))
}

// idleMarks describes the marks of cfg that apply to no port that it uses.
func (d *Daemon) idleMarks(cfg *config.Config) (problems []string) {
	target, ports := &cfg.Target, d.fabric.Ports()
	check := func(key string, entries []config.Port) {
		for _, entry := range entries {
			named := slices.DeleteFunc(slices.Clone(ports), func(p rdma.Port) bool { return !selects(entry, p) })
			if len(named) == 0 {
				problems = append(problems, fmt.Sprintf("%s names %s, and this machine has no such port; `srptd status` lists its ports", key, entry))
			} else if !slices.ContainsFunc(named, func(p rdma.Port) bool { return target.UsesPort(p.Device.Name, uint8(p.Number), portGUID(p)) }) {
				problems = append(problems, fmt.Sprintf("%s names %s, which ports leaves out", key, entry))
			}
		}
	}
	check("non_optimized_ports", target.NonOptimizedPorts)
	check("preferred_ports", target.PreferredPorts)
	return problems
}

// noteAccess adds what hosts are told of a port.
func (d *Daemon) noteAccess(port *admin.Port) {
	for _, told := range d.server.Ports() {
		if port.Used && int(told.ID) == port.RelativeID {
			port.Access, port.Preferred = told.State.String(), told.Preferred
		}
	}
}
