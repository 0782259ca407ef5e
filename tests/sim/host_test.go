package sim

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// host is a machine with one entry in the policy.
type host struct {
	index   int
	config  memfabric.HostConfig
	machine *memfabric.Host
	options initiator.Options
	routes  []route
	wants   int // channels
	open    []*channel
	retries []*command // writes that were lost with a channel
	dialAt  tick       // it waits a while after a refusal

	allowed bool
	rights  []rights // by disk
	silent  bool
}

// rights are what the latest policy gives a host on a disk. The times are those
// at which the target said that a refusal was in force.
type rights struct {
	mapped, readOnly  bool
	everUnmapped      bool
	noReads, noWrites ban
}

// route is a target port.
type route struct{ slot, port int }

func (r route) id() scsi.PortID { return scsi.PortID(2*r.slot + r.port) }

// nexus is a host at a target port.
type nexus struct {
	host  *host
	route route
}

// key is the only reservation key that the nexus uses.
func (n nexus) key() uint64 { return uint64(n.host.index)<<8 | uint64(n.route.id()) }

type channel struct {
	*initiator.Channel
	nexus
	id       int
	replaces []*channel // what its login must end
	up       bool
	idle     []*initiator.Task
	pending  []*command
	answered int // the highest ID that got an answer; all before it have arrived
	landed   [maxDisks]landings

	deadAt tick // since when the target is known to have stopped it
	cutOff bool // the host may never hear of its end
	bad    bool // it has broken the protocol, so its answers mean nothing
	doomed bool // the target must end it
}

func (c *channel) String() string {
	return fmt.Sprintf("channel %d (%s host %d, port %d)", c.id, c.host.options.Profile.Name, c.host.index, c.route.id())
}

func (c *channel) markDead(now tick) {
	if c.deadAt == 0 {
		c.deadAt = now
	}
}

// is reports whether the target's name for a nexus means the channel's.
func (c *channel) is(id scsi.NexusID) bool {
	port := c.Grant().Initiator
	return id.Port == c.route.id() && strings.HasSuffix(id.Initiator, string(port[:]))
}

func (w *world) addHost() {
	i := len(w.hosts)
	h := &host{index: i, wants: 1, allowed: true, rights: make([]rights, len(w.disks))}
	h.options = initiator.Options{
		Profile: pick(w, initiator.Linux(), initiator.Linux(), initiator.Linux(), initiator.Linux(), initiator.Windows(), initiator.Windows(), initiator.IPXE()),
		Target:  targetID, Extension: uint64(i + 1), ReuseTags: w.oneIn(3), Depth: pick(w, 3, 8, 12),
	}
	if h.options.Profile.Immediate {
		h.wants = w.between(1, 3)
	}
	h.config = memfabric.HostConfig{
		IP: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}), GUID: srp.GUID(0x0002c9030f000000 + i<<4), Native: w.oneIn(3), Impatient: w.oneIn(2),
	}
	for range w.between(1, 2) {
		slot := w.rng.IntN(len(w.adapters))
		model := w.adapters[slot].Model()
		h.routes = append(h.routes, route{slot, w.between(1, model.Ports)})
		h.config.Native = h.config.Native && model.Link == srp.InfiniBand
	}
	for d := range h.rights {
		h.rights[d].mapped = d == 0 || !w.oneIn(4)
	}
	h.machine = w.fabric.NewHost(h.config)
	w.hosts = append(w.hosts, h)
}

// lun gives each host its own numbers for the disks.
func (h *host) lun(d *disk) int { return (d.index + h.index) % len(h.rights) }

func (h *host) name() string { return fmt.Sprint("host", h.index) }

func (h *host) rule() srp.Rule {
	if h.config.Native {
		return srp.Rule{GUID: h.config.GUID + 1}
	}
	return srp.Rule{Prefix: netip.PrefixFrom(h.config.IP, 32)}
}

func (w *world) stepSomeHost() {
	h := pick(w, w.hosts...)
	if len(h.open) < h.wants && w.step >= h.dialAt && w.oneIn(2) {
		w.dial(h, len(h.open) > 0)
	}
	if len(h.open) == 0 {
		return
	}
	c := pick(w, h.open...)
	w.poll(c)
	for n := w.between(1, 2); n > 0 && c.State() == initiator.Connected; n-- {
		w.submitSomething(c)
	}
}

// dial returns nil if there is no way to the target.
func (w *world) dial(h *host, keep bool) *channel {
	c := &channel{nexus: nexus{h, pick(w, h.routes...)}, id: len(w.channels)}
	options := h.options
	options.KeepChannels, options.Profile.LoginTag = keep, wire.Tag(c.id)
	var err error
	c.Channel, err = initiator.Dial(context.Background(), h.machine.Dialer(w.adapters[c.route.slot].Device, c.route.port), options)
	if err != nil {
		return nil
	}
	for _, old := range w.channels {
		if !keep && old.up && old.nexus == c.nexus && old.deadAt == 0 {
			c.replaces = append(c.replaces, old)
		}
	}
	w.channels, h.open = append(w.channels, c), append(h.open, c)
	w.note(evDial, c.id, c)
	return c
}

// poll takes what has arrived on a channel, and reports whether anything had.
func (w *world) poll(c *channel) (worked bool) {
	for task := c.Poll(); task != nil; task = c.Poll() {
		w.ended(w.commands[task.ID], task)
		worked = true
	}
	switch state := c.State(); {
	case state == initiator.Ended:
		w.close(c)
	case state == initiator.Connected && !c.up:
		w.loggedIn(c)
	default:
		return worked
	}
	return true
}

func (w *world) loggedIn(c *channel) {
	c.up = true
	w.note(evLogin, c.id, c)
	for _, old := range c.replaces {
		old.markDead(w.step)
	}
	if c.Grant().Depths != c.host.options.Profile.Depths {
		w.note(evClamped, c.id, c)
	}
	if int(c.Grant().Credits) < w.limits.Credits {
		w.note(evFewCredits, c.id, c)
	}
}

// close ends a channel from the host's side, if it has not ended yet.
func (w *world) close(c *channel) {
	err := c.Err()
	switch _, misconduct := errors.AsType[*initiator.ConductError](err); {
	case c.bad:
	case misconduct && strings.Contains(err.Error(), "credits"):
		w.fail(checkCredits, "%s: %v", c, err)
	case misconduct, errors.Is(err, memfabric.ErrRemoteAccess):
		w.fail(checkOnce, "%s: %v", c, err)
	}
	w.note(evClosed, c.id, c)
	if !c.up {
		c.host.dialAt = w.step + tick(w.between(0, 800))
	}
	if w.trace != nil {
		fmt.Fprintln(w.trace, "       the host's reason:", err)
	}
	for _, cmd := range slices.Clone(c.pending) {
		w.lost(cmd)
	}
	c.Close()
	c.host.open = slices.DeleteFunc(c.host.open, func(other *channel) bool { return other == c })
}

// openChannels returns a list that closing a channel does not change.
func (w *world) openChannels() (all []*channel) {
	for _, h := range w.hosts {
		all = append(all, h.open...)
	}
	return all
}
