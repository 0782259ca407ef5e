package srp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/srptd/srptd/srp/wire"
)

// Peer is what a login shows of who sent it. None of it is authenticated.
type Peer struct {
	Initiator wire.PortID
	// GUID is the half of Initiator that is not the extension.
	GUID GUID
	// Source is invalid for a native login.
	Source    netip.Addr
	SourceGID GID
}

// Rule returns a rule that admits the peer on all its channels and ports of origin.
func (p Peer) Rule() Rule {
	switch {
	case p.Source.IsValid():
		return Rule{Prefix: netip.PrefixFrom(p.Source, p.Source.BitLen())}
	case p.GUID != 0:
		return Rule{GUID: p.GUID}
	default:
		return Rule{ID: p.SourceGID}
	}
}

// Rule names peers. One field is set.
type Rule struct {
	Any bool
	// Prefix matches the source address, and so never a native login.
	Prefix netip.Prefix
	// GUID matches that of the initiator port ID, whatever its extension, or of the source GID.
	GUID GUID
	// ID matches the whole initiator port ID or the source GID.
	ID [16]byte
}

// String spells the rule as the configuration does.
func (r Rule) String() string {
	switch {
	case r.Any:
		return "any"
	case r.Prefix.IsSingleIP():
		return r.Prefix.Addr().String()
	case r.Prefix.IsValid():
		return r.Prefix.String()
	case r.GUID != 0:
		return fmt.Sprintf("0x%016x", uint64(r.GUID))
	default:
		return wire.PortID(r.ID).String()
	}
}

// specificity ranks a match. Prefixes lie between byAny and byGUID, by length.
type specificity int

const (
	unmatched specificity = 0
	byAny     specificity = 1
	byPrefix  specificity = 2
	byGUID    specificity = 200
	byGID     specificity = 201
	byPortID  specificity = 202
)

// Matches reports whether the rule names p.
func (r Rule) Matches(p Peer) bool { return r.rank(p) != unmatched }

func (r Rule) rank(p Peer) specificity {
	hasID := r.ID != [16]byte{}
	switch {
	case r.Any:
		return byAny
	case r.Prefix.Contains(p.Source):
		return byPrefix + specificity(r.Prefix.Bits())
	case r.GUID != 0 && (r.GUID == p.GUID || r.GUID == p.SourceGID.guid()):
		return byGUID
	case hasID && r.ID == p.Initiator:
		return byPortID
	case hasID && r.ID == p.SourceGID:
		return byGID
	}
	return unmatched
}

// hostIndex lists the entries, by their place in Policy.Hosts, under each rule that
// names one peer. Those with wider rules are under the zero Rule. Without it a
// reload would hold every nexus against every entry.
type hostIndex map[Rule][]int

func indexHosts(hosts []Host) hostIndex {
	index := hostIndex{}
	for i, host := range hosts {
		for _, rule := range host.Allow {
			if rule.Any || rule.Prefix.IsValid() && !rule.Prefix.IsSingleIP() {
				rule = Rule{}
			}
			index[rule] = append(index[rule], i)
		}
	}
	return index
}

// candidates returns, in order, the entries that may match p.
func (x hostIndex) candidates(p Peer) []int {
	found := slices.Concat(
		x[Rule{}], x[Rule{Prefix: netip.PrefixFrom(p.Source, p.Source.BitLen())}],
		x[Rule{GUID: p.GUID}], x[Rule{GUID: p.SourceGID.guid()}], x[Rule{ID: p.Initiator}], x[Rule{ID: p.SourceGID}],
	)
	slices.Sort(found)
	return slices.Compact(found)
}

func (g GID) guid() GUID { return GUID(binary.BigEndian.Uint64(g[8:])) }

// hostFor returns the host entry whose rules name p most specifically.
func (policy *Policy) hostFor(p Peer) (*Host, *refusal) {
	for _, rule := range policy.Blocked {
		if rule.Matches(p) {
			return nil, refuse(CauseBlocked, wire.RejectNexus, "the operator has blocked %s; if it may write again, undo it with srptd unblock", rule)
		}
	}
	var best, tied *Host
	bestRank := unmatched
	for _, i := range policy.index.candidates(p) {
		host := &policy.Hosts[i]
		rank := unmatched
		for _, rule := range host.Allow {
			rank = max(rank, rule.rank(p))
		}
		if rank > bestRank {
			best, tied, bestRank = host, nil, rank
		} else if rank == bestRank {
			tied = host
		}
	}
	switch {
	case best == nil:
		return nil, refuse(CauseNotAllowed, wire.RejectNexus,
			"no host entry allows this initiator; admit it with allow = [%q] in a [[host]], or without a file by --allow %[1]s", p.Rule())
	case tied != nil:
		return nil, refuse(CauseAmbiguous, wire.RejectNexus,
			"hosts %q and %q match this initiator equally well; remove it from one", best.Name, tied.Name)
	case best.Blocked:
		return nil, refuse(CauseBlocked, wire.RejectNexus, "the operator has blocked host %q; if it may write again, undo it with srptd unblock", best.Name)
	}
	return best, nil
}
