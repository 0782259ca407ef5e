package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/srptd/srptd/cm/dm"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/version"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

func (d *Daemon) targetStatus(ctx context.Context) (srp.Status, error) {
	result := make(chan srp.Status, 1)
	d.target.Status(func(s srp.Status) { result <- s })
	select {
	case s := <-result:
		return s, nil
	case <-ctx.Done():
		return srp.Status{}, ctx.Err()
	}
}

// Status implements admin.Service. It waits for no store and no reload.
func (d *Daemon) Status(ctx context.Context) (admin.Status, error) {
	target, err := d.targetStatus(ctx)
	if err != nil {
		return admin.Status{}, err
	}
	g, cfg, blocked, ids := d.inEffect(), d.Config(), *d.blocked.Load(), d.ids()
	status := admin.Status{
		Version: version.String(), PID: os.Getpid(), Started: d.started, Uptime: seconds(time.Since(d.started)),
		IDExt: config.GUID(ids.idExt).String(), IOCGUID: config.GUID(ids.guid).String(),
		AddTarget: listOf(d.lines.list(), same),
		Ports:     d.portStatus(cfg, target.Devices),
		Disks:     g.diskStatus(cfg),
		Space:     d.space.Status(),
		Hosts:     listOf(g.cfg.Hosts, func(h config.Host) admin.Host { return d.hostStatus(h, blocked, &target) }),
		Blocked:   listOf(blocked, same),
		Refusals:  listOf(target.Refusals, refusalStatus),
		Memory:    admin.Memory{Used: target.Memory, Limit: target.MemoryLimit},
		Counters:  countersOf(&target),
	}
	if len(cfg.Files) > 0 {
		status.ConfigFile = cfg.Files[0]
	}
	d.space.NoteAllocated(status.Disks)
	noteHungStores(status.Disks, silences(g.disks, target.Stats))
	status.Problems = d.problems(&status, target.Channels)
	return status, nil
}

// listOf never returns nil, so that JSON has a list wherever it may have one.
func listOf[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

func same(text string) string { return text }

func (d *Daemon) problems(status *admin.Status, channels []srp.ChannelStatus) []string {
	problems, informed := []string{}, true
	if d.pair != nil {
		var ofPair []string
		status.Pair, ofPair = d.pair.Status()
		problems, informed = append(problems, ofPair...), status.Pair.Informed
	}
	if err := d.fabric.Err(); err != nil {
		problems = append(problems, err.Error())
	} else if len(status.AddTarget) == 0 && informed {
		problems = append(problems, "no host can log in: no active RDMA port has an address that is listened on; run `srptd doctor`")
	}
	if len(status.Hosts) == 0 && informed {
		problems = append(problems, nobodyAllowed(d.Config()))
	}
	confined := len(d.Config().Target.Ports) > 0
	for _, p := range status.Ports {
		// Many adapters have a port with no cable, so only a chosen port is missed.
		if confined && p.Used && !p.Active {
			problems = append(problems, fmt.Sprintf("port %s:%d is %s; run `srptd doctor`", p.Device, p.Number, p.State))
		}
		// With SR-IOV a port is as its owner wants it, and only doctor warns.
		if p.Used && p.Discovery != "" && p.Discovery != discoveryAnswers && p.Discovery != dm.ErrDropped.Error() {
			problems = append(problems, fmt.Sprintf("port %s:%d cannot be discovered: %s", p.Device, p.Number, p.Discovery))
		}
	}
	problems = append(problems, d.idleMarks(d.Config())...)
	for _, k := range status.Disks {
		if k.Problem != "" {
			problems = append(problems, fmt.Sprintf("disk %s: %s", k.Name, k.Problem))
		}
	}
	problems = append(problems, spaceProblems(status.Space)...)
	problems = append(problems, d.closing.problems()...)
	problems = append(problems, d.overTCP.Problems()...)
	problems = append(problems, d.managed.Problems()...)
	for _, clash := range d.ledger.Withheld(listOf(channels, func(c srp.ChannelStatus) srp.Peer { return c.Peer })) {
		problems = append(problems, clash.Withheld())
	}
	if err := d.stateProblem.Load(); err != nil {
		problems = append(problems, (*err).Error())
	}
	if err := d.ledger.Err(); err != nil {
		problems = append(problems, err.Error())
	}
	if err := d.reloadFailure.Load(); err != nil {
		problems = append(problems, fmt.Sprintf("the last reload was refused: %v", *err))
	}
	return problems
}

const discoveryAnswers = "answering"

func (d *Daemon) portStatus(cfg *config.Config, devices []srp.DeviceStatus) []admin.Port {
	ports, agents := []admin.Port{}, d.agent.Status()
	for _, p := range d.fabric.Ports() {
		port := admin.Port{
			Device: p.Device.Name, Number: p.Number, Link: string(p.Link), State: string(p.State), Active: p.State == verbs.PortActive,
			GID: gidText(p.GID), Addresses: listOf(p.Addrs, netip.Addr.String),
			Used:       cfg.Target.UsesPort(p.Device.Name, uint8(p.Number), portGUID(p)),
			ReadDepths: admin.Depths(p.Device.Depths), MaxWork: p.Device.MaxWork, MaxCQ: p.Device.MaxCQ, MaxSRQ: p.Device.MaxSRQ,
		}
		port.RelativeID = int(d.ports.known(p.Device.GUID, p.Number))
		d.noteAccess(&port)
		for _, device := range devices {
			if device.GUID == p.Device.GUID && !device.Closing {
				port.Pollers = device.Pollers
			}
		}
		for _, agent := range agents {
			if agent.Port.Device != port.Device || agent.Port.Number != port.Number {
				continue
			}
			port.Discovery = discoveryAnswers
			if agent.Err != nil {
				port.Discovery = agent.Err.Error()
			}
		}
		ports = append(ports, port)
	}
	return ports
}

func gidText(gid srp.GID) string { return netip.AddrFrom16(gid).StringExpanded() }

func sourceText(peer srp.Peer) string {
	if peer.Source.IsValid() {
		return peer.Source.String()
	}
	return gidText(peer.SourceGID)
}

// noteHungStores puts a store's silence before any other problem of its disk, since it holds up every remedy.
func noteHungStores(disks []admin.Disk, overdue map[string]time.Duration) {
	for i := range disks {
		if wait := overdue[disks[i].Name]; wait >= storeWait {
			hung := fmt.Sprintf("its store has not answered a request for %s; check the storage (dmesg), and commands go on by themselves once it answers",
				wait.Round(time.Second))
			if disks[i].Problem != "" {
				hung += ". Also, " + disks[i].Problem
			}
			disks[i].Problem = hung
		}
	}
}

func (d *Daemon) hostStatus(entry config.Host, blocked []string, target *srp.Status) admin.Host {
	host := admin.Host{
		Name: entry.Name, Allow: listOf(entry.Allow, config.Allow.String), Blocked: slices.Contains(blocked, entry.Name),
		LUNs: listOf(entry.LUNs, func(m config.Mapping) admin.LUN {
			return admin.LUN{LUN: int(m.LUN), Disk: m.Disk, ReadOnly: m.ReadOnly}
		}),
		Channels: []admin.Channel{}, LostPaths: []admin.LostPath{},
	}
	for _, path := range target.LostPaths {
		if path.Host == entry.Name {
			host.LostPaths = append(host.LostPaths, admin.LostPath{
				Initiator: path.Peer.Initiator.String(), Source: sourceText(path.Peer),
				Device: path.Device, Port: path.Port, Since: path.Since, Reason: path.Reason,
			})
		}
	}
	paths := map[scsi.NexusID]bool{}
	for _, c := range target.Channels {
		if c.Host != entry.Name {
			continue
		}
		paths[c.Nexus] = true
		if d.isWindows(c.Peer, c.Native) {
			host.NoReconnect = true
		}
		host.Channels = append(host.Channels, admin.Channel{
			ID: c.Serial, Initiator: c.Peer.Initiator.String(), Source: sourceText(c.Peer), Native: c.Native,
			Device: c.Device, Port: c.Port, Poller: c.Poller, Since: c.Since,
			Asked: admin.Depths(c.Asked), Granted: admin.Depths(c.Granted), Immediate: c.Immediate, Credits: c.Credits, InFlight: c.InFlight,
		})
	}
	host.Paths = len(paths)
	slices.SortFunc(host.Channels, func(a, b admin.Channel) int { return cmp.Compare(a.ID, b.ID) })
	return host
}

// isWindows knows it by its port ID, which no other system builds from the target's id_ext.
func (d *Daemon) isWindows(peer srp.Peer, native bool) bool {
	extension, _ := peer.Initiator.Halves()
	return native && extension == d.ids().idExt
}

func refusalStatus(r srp.Refusal) admin.Refusal {
	refusal := admin.Refusal{
		Last: r.Last, Count: r.Count, Initiator: r.Peer.Initiator.String(), Source: sourceText(r.Peer), Cause: string(r.Cause), Reason: r.Detail,
	}
	if r.Cause == srp.CauseNotAllowed {
		refusal.Admit = fmt.Sprintf("allow = [%q]", r.Peer.Rule())
	}
	return refusal
}
