package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
)

// portMark is what ALUA told hosts of a port. The old targets keep one for each disk, and srptd one for all.
type portMark struct{ nonOptimized, preferred bool }

// markPort records the ALUA group in which a disk had an SRP target of this machine.
func (p *plan) markPort(diskID, target string, state aluaState, preferred bool) {
	name, port, mark := p.diskNames[diskID], portOf(target), portMark{state != aluaOptimized, preferred}
	switch {
	case name == "":
	case port == 0 && mark != portMark{}:
		p.notef("disk %s loses the ALUA state of the target %q, whose name does not tell its port; set non_optimized_ports and preferred_ports", name, target)
	case port != 0:
		if state != aluaOptimized && state != aluaNonOptimized {
			p.notef("ALUA barred I/O to disk %s through port %s; srptd serves it there too, as non-optimized at best", name, config.Port{GUID: port})
		}
		if !slices.Contains(p.marks[port], mark) {
			p.marks[port] = append(p.marks[port], mark)
		}
	}
}

// marksTOML returns the keys of [target] for the marks on which all disks agreed.
func (p *plan) marksTOML() (keys string) {
	for _, key := range []struct {
		name string
		has  func(portMark) bool
	}{
		{"non_optimized_ports", func(m portMark) bool { return m.nonOptimized }},
		{"preferred_ports", func(m portMark) bool { return m.preferred }},
	} {
		var ports []string
		for _, guid := range p.ports {
			marks, port := p.marks[guid], config.Port{GUID: guid}.String()
			switch {
			case !slices.ContainsFunc(marks, key.has):
			case slices.ContainsFunc(marks, func(m portMark) bool { return !key.has(m) }):
				p.notef("port %s is left out of %s: its ALUA state differed from disk to disk, and srptd has one for all", port, key.name)
			default:
				ports = append(ports, port)
			}
		}
		if ports != nil {
			keys += fmt.Sprintf("%s = %s\n", key.name, quoteAll(ports))
			p.notef("the ALUA groups become marks of the ports, which hold for every disk; hosts see new group numbers, and cannot change a state")
		}
	}
	return keys
}

// markLIOPorts leaves out the disks for which nobody has set ALUA up. They take the marks of the others.
func (p *plan) markLIOPorts(storage map[string]lioStorage, target string, tpg lioTPG) {
	for _, lun := range tpg.LUNs {
		groups := storage[lun.Storage].ALUA
		i := slices.IndexFunc(groups, func(g lioGroup) bool { return g.Name == cmp.Or(lun.Group, lioDefaultGroup) })
		if i >= 0 && slices.ContainsFunc(groups, lioGroup.edited) {
			p.markPort(lun.Storage, target, groups[i].State, groups[i].Preferred != 0)
		}
	}
}

func (g lioGroup) edited() bool {
	return g.Name != lioDefaultGroup || g.State != aluaOptimized || g.Preferred != 0
}

// markSCSTPorts reads a DEVICE_GROUP. served has the names of this machine's enabled SRP targets.
func (p *plan) markSCSTPorts(devices *stanza, served map[string]bool) {
	const aluaStandby aluaState = 2
	members := devices.all("DEVICE")
	for _, group := range devices.all("TARGET_GROUP") {
		state, known := map[string]aluaState{"": aluaOptimized, "active": aluaOptimized, "nonoptimized": aluaNonOptimized}[strings.ToLower(group.value("state"))]
		if !known {
			state = aluaStandby
		}
		here, preferred := map[string]bool{}, group.on("preferred")
		for _, target := range group.all("TARGET") {
			if name := target.word(1); served[name] && !here[name] {
				here[name] = true
				for _, device := range members {
					p.markPort(device.word(1), name, state, preferred)
				}
			}
		}
		if len(here) == 0 {
			p.notef("the ALUA group %q of %q is left out, since it has no SRP port of this machine; %s", group.word(1), devices.word(1), oneMachine)
		}
	}
}
