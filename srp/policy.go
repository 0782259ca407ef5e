package srp

import (
	"cmp"
	"slices"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// Host is a set of initiators and the disks that they see.
type Host struct {
	Name  string
	Allow []Rule
	LUNs  scsi.LUNMap
	// Blocked refuses the entry's initiators, even those that a wider entry allows.
	Blocked bool
}

// Policy says who may log in, and on what terms. A limit of 0 means its default.
// New limits apply to later logins.
type Policy struct {
	Hosts []Host
	// Blocked peers are refused whatever Hosts says.
	Blocked []Rule
	// MaxNexuses is the most nexuses with channels at once: 1024 by default.
	MaxNexuses int
	// MaxChannels is the most channels in all: 4096 by default.
	MaxChannels int
	// PathChannels is the most channels that a nexus gets at a first login such as Linux makes: 512 by default.
	// A host that had more can still reconnect; without Options.ChannelBook, after a restart only at its second try.
	PathChannels int
	// Credits is the grant to a channel while memory lasts: 64 by default. More than 64
	// go to only one channel for each 16 MiB of Options.MemoryLimit.
	Credits int
	// LoginRate is how many logins one peer may try each second: 200 by default.
	LoginRate int
	// LUNs, if set, gives the disks that an initiator sees, in place of its host's LUNs.
	// The control loop calls it at each login, and for each nexus when the policy is set.
	// It must not block.
	LUNs func(Peer, *Host) scsi.LUNMap

	index hostIndex
}

const (
	// maxNexusChannels is enough for a Linux host, which opens up to one for each CPU.
	maxNexusChannels = 512
	// minCredits keeps a Windows host going: it stops sending when it has 2 left.
	minCredits = 4
	maxCredits = 1024
)

func (policy *Policy) applyDefaults() {
	policy.MaxNexuses = cmp.Or(policy.MaxNexuses, 1024)
	policy.MaxChannels = cmp.Or(policy.MaxChannels, 4096)
	policy.PathChannels = min(cmp.Or(policy.PathChannels, maxNexusChannels), maxNexusChannels)
	policy.Credits = min(max(cmp.Or(policy.Credits, 64), minCredits), maxCredits)
	policy.LoginRate = cmp.Or(policy.LoginRate, 200)
}

func (policy *Policy) lunsOf(peer Peer, host *Host) scsi.LUNMap {
	if policy.LUNs == nil {
		return host.LUNs
	}
	return policy.LUNs(peer, host)
}

// Matcher returns a function that gives the entry under which the policy would let a
// peer in, or nil.
func (policy *Policy) Matcher() func(Peer) *Host {
	indexed := *policy
	indexed.index = indexHosts(policy.Hosts)
	return func(peer Peer) *Host {
		host, _ := indexed.hostFor(peer)
		return host
	}
}

// SetPolicy replaces the policy; until the first call nobody gets in. Hosts that
// lose access are dropped, and the others get their new LUN maps. Once no command
// can reach a disk against the new policy or an earlier one, done is called.
func (t *Target) SetPolicy(policy Policy, done func()) {
	policy.applyDefaults()
	policy.index = indexHosts(policy.Hosts)
	t.mail.Post(func() { t.changePolicy(&policy, done) })
}

// AddLUN adds an entry to the LUNs of a host of the last policy, which must not be nil, at a far lower cost than SetPolicy
// of a large one. Each initiator that is logged in gets it if shows says so. Both functions run on the control loop, with no login between them.
func (t *Target) AddLUN(host string, lun scsi.LUN, mapping scsi.Mapping, shows func(Peer) bool, done func()) {
	t.mail.Post(func() {
		defer done()
		i := slices.IndexFunc(t.policy.Hosts, func(h Host) bool { return h.Name == host })
		if i < 0 {
			return
		}
		t.policy.Hosts[i].LUNs[lun] = mapping
		for _, n := range t.nexuses.all {
			if n.host == host && shows(n.peer) {
				n.scsi.AddLUN(lun, mapping)
			}
		}
		t.countDisk(mapping.Disk.Name())
	})
}

// Disconnect ends the channels that match accepts, and tells done their number.
// Their hosts are free to log in again. Both functions run on the control loop.
func (t *Target) Disconnect(match func(host string, peer Peer) bool, done func(channels int)) {
	t.mail.Post(func() {
		t.forgetLostPaths(match)
		done(t.endAll(logout(wire.LogoutUnspecified, errOperator), func(c *connection) bool { return match(c.nexus.host, c.peer) }))
	})
}
