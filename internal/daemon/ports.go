package daemon

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// portNumbers keeps the relative target port IDs in memory, so that logins and
// status do not wait for the state directory's file system.
type portNumbers struct {
	dir     *state.Dir
	gateway int
	mu      sync.Mutex
	ids     map[adapterPort]scsi.PortID

	marks markBook
}

type adapterPort struct {
	device srp.GUID
	number int
}

// known returns a port's ID, or 0 if assign has not been called for it.
func (p *portNumbers) known(device srp.GUID, number int) scsi.PortID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ids[adapterPort{device, number}]
}

func (p *portNumbers) list() []scsi.PortID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.ids))
}

func (p *portNumbers) assign(device srp.GUID, number int) (scsi.PortID, error) {
	if id := p.known(device, number); id != 0 {
		return id, nil
	}
	id, err := p.dir.PortID(uint64(device), uint8(number))
	if err != nil {
		return 0, err
	}
	if id >= state.PortsPerTarget {
		return 0, fmt.Errorf("the state directory has known more than %d adapter ports; move its file of ports away", state.PortsPerTarget-1)
	}
	id += uint16(p.gateway * state.PortsPerTarget)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ids[adapterPort{device, number}] = scsi.PortID(id)
	return scsi.PortID(id), nil
}
