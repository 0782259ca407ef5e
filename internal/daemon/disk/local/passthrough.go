package local

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/sg"
)

// Passthrough provides a real SCSI device. It opens that in the background, since a drive may
// take hours to answer, and neither a start nor a stop should wait for it.
type Passthrough struct {
	unshared
	opening *deviceOpening
	last    atomic.Pointer[sg.Device]
}

// deviceOpening is one try. Its outcome is set when done is closed.
type deviceOpening struct {
	path   string
	done   chan struct{}
	device *sg.Device
	err    error
}

func (p *Passthrough) Open(r disk.Request) (backing.Store, state.Store, error) {
	if p.opening != nil && p.opening.path != r.Entry.Path {
		p.Cancel()
	}
	if p.opening == nil {
		node, err := findDevice(r.Entry)
		if err != nil {
			return nil, state.Store{}, err
		}
		// Opening takes a device's unit attentions, so another's device is left alone.
		if err := r.Record.CheckStore(deviceOrigin(r.Entry, node)); err != nil && r.Adoption == nil {
			return nil, state.Store{}, err
		}
		o := &deviceOpening{path: r.Entry.Path, done: make(chan struct{})}
		p.opening = o
		go func() {
			defer close(o.done)
			o.device, o.err = sg.Open(node)
		}()
	}
	const longestWait = 2 * time.Second
	o := p.opening
	select {
	case <-o.done:
	case <-time.After(min(r.Wait, longestWait)):
		return nil, state.Store{}, disk.ErrPending
	}
	p.opening = nil
	if o.err != nil {
		return nil, state.Store{}, o.err
	}
	p.last.Store(o.device)
	return o.device, deviceOrigin(r.Entry, o.device.Node()), nil
}

// Examine does not open the device, which this process or the one before it may hold.
func (*Passthrough) Examine(r disk.Request) (state.Store, error) {
	node, err := findDevice(r.Entry)
	if err == nil {
		err = sg.CheckRawIO()
	}
	return deviceOrigin(r.Entry, node), err
}

func findDevice(entry config.Disk) (sg.Node, error) {
	node, err := sg.Local().Find(entry.Path)
	if err != nil {
		return node, err
	}
	if err := node.Check(); err != nil {
		return node, fmt.Errorf("%q: %w", entry.Path, err)
	}
	return node, nil
}

// deviceOrigin knows a device by its serial number, and one that has none by its model and path.
func deviceOrigin(entry config.Disk, n sg.Node) state.Store {
	info := new(sg.Device).Info()
	store, model := state.Store{Size: info.Size, LogicalBlock: info.LogicalBlock}, fmt.Sprintf("%s %s %s", n.Type, n.Vendor, n.Model)
	if n.Serial != "" {
		store.Fingerprint = model + " " + n.Serial
	} else {
		store.Path = model + " at " + entry.Path
	}
	return store
}

func (p *Passthrough) Cancel() {
	if o := p.opening; o != nil {
		p.opening = nil
		go func() {
			<-o.done
			if o.err == nil {
				_ = o.device.Close() // No host has used it.
			}
		}()
	}
}

func (p *Passthrough) Close() { p.Cancel() }

func (*Passthrough) Advise(string, error) string {
	return "check the device and its cable (dmesg); the host was told, and must position a tape before it goes on"
}

// Describe takes out what is true only of disks.
func (p *Passthrough) Describe(status *admin.Disk) {
	status.Size, status.BlockSize, status.Cache, status.Serial, status.NAA = 0, 0, "", "", ""
	if device := p.last.Load(); device != nil && status.State == admin.DiskOnline {
		node, about := device.Node(), status.Passthrough
		status.Serial = node.Serial
		about.Node, about.Type, about.Model = node.Generic, node.Type.String(), node.Vendor+" "+node.Model
		about.MaxTransfer = device.Description().MaxTransfer
	}
}
