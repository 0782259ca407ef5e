package daemon

import (
	"slices"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/disk/ceph"
	"github.com/srptd/srptd/internal/daemon/disk/local"
	"github.com/srptd/srptd/srp"
)

// A disk only asks whether its provider is a Watcher, so one that ceased to be would go unnoticed.
var _, _, _ disk.Watcher = (*local.Path)(nil), (*local.Disc)(nil), (*ceph.Provider)(nil)

// newProvider is the one place that knows the kinds of storage.
func (d *Daemon) newProvider(entry config.Disk) disk.Provider {
	if open := d.opts.Stores[entry.Name]; open != nil {
		return local.Custom{OpenStore: open}
	}
	if entry.Type == config.TypePassthrough {
		return &local.Passthrough{}
	}
	switch entry.Kind {
	case config.StoreRAM, config.StoreNull:
		return &local.Memory{}
	case config.StoreRBD:
		// The cluster's keys do not change while srptd runs.
		return &ceph.Provider{Cluster: d.opts.Config.Target.Ceph, Server: d.server, Ports: d.ports.list, Marks: gatewayMarks{d}, DropHosts: d.dropHostsOf}
	default:
		if entry.Type == config.TypeCDROM {
			return &local.Disc{}
		}
		return &local.Path{StateDir: d.opts.Config.StateDir}
	}
}

// openUnserved opens a pool's volume for an import, with no disk on it.
func (d *Daemon) openUnserved(entry config.Disk) (backing.Store, error) {
	if entry.Kind == config.StoreRBD {
		return ceph.OpenAlone(d.opts.Config.Target.Ceph, entry)
	}
	return backing.Open(entry.Path, backing.Options{})
}

// dropHostsOf ends the channels of the hosts that see a disk, so that they fail over.
func (d *Daemon) dropHostsOf(name string) (channels int) {
	cfg := d.Config()
	return d.disconnect(func(host string, _ srp.Peer) bool {
		entry := cfg.Host(host)
		return entry == nil || slices.ContainsFunc(entry.LUNs, func(m config.Mapping) bool { return m.Disk == name })
	})
}
