package admin

import (
	"context"
	"fmt"
)

// Role is what a machine of a pair is doing.
type Role string

// The roles.
const (
	RoleStandby   Role = "standby"
	RolePromoting Role = "promoting"
	RoleActive    Role = "active"
	RoleDemoting  Role = "demoting"
	// RoleUnreachable is only said of the other machine.
	RoleUnreachable Role = "unreachable"
)

// Pair is a machine's view of its pair.
type Pair struct {
	Role Role `json:"role"`
	// Peer is the other machine: standby, unreachable, or active, which it also is while it changes roles.
	Peer Role `json:"peer"`
	// Address and PeerAddress are the ends of the link.
	Address     string `json:"address"`
	PeerAddress string `json:"peer_address"`
	// Side is 0 or 1. The machine's ports are numbered from 256 times Side, plus 1.
	Side int `json:"side"`
	// Informed is false until the machine has been active, or has heard from an active one.
	Informed bool `json:"informed"`
	// ConfigDiffers says that the other machine has other disks, hosts or target IDs configured.
	ConfigDiffers bool `json:"config_differs"`
	// Promotions counts those of both machines, as far as this one knows.
	Promotions uint64 `json:"promotions"`
}

// PromoteRequest is the body of POST /v1/promote.
type PromoteRequest struct {
	// Init makes the state directory of a new pair.
	Init bool `json:"init,omitempty"`
	// Force goes ahead although the other machine may be active, the state directory is behind, or stores do not open.
	Force bool `json:"force,omitempty"`
}

// DemoteRequest is the body of POST /v1/demote.
type DemoteRequest struct{}

// Promote implements Service.
func (c *Client) Promote(ctx context.Context, r PromoteRequest) (Report, error) {
	return post(ctx, c, routePromote, r)
}

// Demote implements Service.
func (c *Client) Demote(ctx context.Context, r DemoteRequest) (Report, error) {
	return post(ctx, c, routeDemote, r)
}

func (p *page) pair(pair *Pair) {
	if pair != nil {
		p.line(fmt.Sprintf("This machine (%s) is %s; the other (%s) is %s", pair.Address, pair.Role, pair.PeerAddress, pair.Peer))
	}
}
