package daemon

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/rdma"
)

type marks = map[scsi.PortID]scsi.PortMarks

// markBook has the marks of this target's ports, and of those of the other Ceph gateways.
type markBook struct {
	reading sync.Mutex // keeps an earlier configuration's marks from overtaking a later one's; taken before mu

	mu     sync.Mutex
	own    marks // replaced, never changed in place
	others marks
}

// change tells the server of the marks as edit leaves them.
func (b *markBook) change(server *scsi.Server, edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit()
	all := marks{}
	maps.Copy(all, b.others)
	maps.Copy(all, b.own)
	server.MarkPorts(all)
}

// gatewayMarks implements ceph.Marks.
type gatewayMarks struct{ d *Daemon }

func (g gatewayMarks) Own() marks {
	b := &g.d.ports.marks
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.own
}

func (g gatewayMarks) Learn(gateway int, theirs marks) {
	if gateway == g.d.ports.gateway { // an earlier run of this one
		return
	}
	b, itsOwn := &g.d.ports.marks, func(id scsi.PortID, _ scsi.PortMarks) bool { return int(id/state.PortsPerTarget) == gateway }
	b.change(g.d.server, func() {
		kept := marks{}
		maps.Copy(kept, b.others)
		maps.DeleteFunc(kept, itsOwn)
		for id, m := range theirs {
			if itsOwn(id, m) {
				kept[id] = m
			}
		}
		b.others = kept
	})
}

// markPorts tells hosts which of the ports that exist now are non-optimized or preferred.
func (d *Daemon) markPorts() {
	book := &d.ports.marks
	book.reading.Lock()
	defer book.reading.Unlock()
	target, own := &d.Config().Target, marks{}
	for _, port := range d.fabric.Ports() {
		named := func(entry config.Port) bool { return selects(entry, port) }
		m := scsi.PortMarks{NonOptimized: slices.ContainsFunc(target.NonOptimizedPorts, named), Preferred: slices.ContainsFunc(target.PreferredPorts, named)}
		if id := d.ports.known(port.Device.GUID, port.Number); id != 0 && m != (scsi.PortMarks{}) {
			own[id] = m
		}
	}
	book.change(d.server, func() { book.own = own })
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
