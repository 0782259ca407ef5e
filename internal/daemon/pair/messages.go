package pair

import (
	"errors"
	"fmt"
	"slices"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// The link carries JSON. Fields may be added; any other change needs other routes.
const (
	routeNews         = "/v1/news"
	routeReservations = "/v1/reservations"
)

// message is what the link carries, in either direction.
type message interface{ validate() error }

// moment is a point in the life of one process: Count grows with each change that the other machine should hear of.
type moment struct {
	Run   string `json:"run"`
	Count uint64 `json:"count"`
}

// covers reports whether m is no earlier than other.
func (m moment) covers(other moment) bool { return m.Run == other.Run && m.Count >= other.Count }

// question asks for news.
type question struct {
	// Heard is the moment of the last news. The answer waits a while for a later one, unless this is zero.
	Heard moment `json:"heard"`
	// Mirrored is set by a standby, and is the moment of the last update that it has applied.
	Mirrored *moment `json:"mirrored,omitempty"`
}

func (*question) validate() error { return nil }

// news is what a machine says of itself.
type news struct {
	At     moment      `json:"at"`
	Role   admin.Role  `json:"role"`
	Side   int         `json:"side"`
	Ports  []scsi.Port `json:"ports"`
	Config string      `json:"config"`
	// PairID and Promotions are what it last knew of the state directory.
	PairID     string `json:"pair_id"`
	Promotions uint64 `json:"promotions"`
	// Update comes from the active machine, for a standby that is behind.
	Update *update `json:"update,omitempty"`
}

func (n *news) validate() error {
	switch {
	case n.At.Run == "" || n.Side != 0 && n.Side != 1:
		return errors.New("it does not say which machine it is")
	case !slices.Contains([]admin.Role{admin.RoleStandby, admin.RolePromoting, admin.RoleActive, admin.RoleDemoting}, n.Role):
		return fmt.Errorf("it has the unknown role %.32q", n.Role)
	case len(n.Ports) >= state.PortsPerTarget || slices.ContainsFunc(n.Ports, func(p scsi.Port) bool { return !onSide(p.ID, n.Side) }):
		return errors.New("it has ports that are not of its side")
	case n.Update != nil && n.Update.Picture != nil:
		return n.Update.Picture.validate()
	}
	return nil
}

func onSide(port scsi.PortID, side int) bool {
	return int(port)/state.PortsPerTarget == side && port%state.PortsPerTarget != 0
}

// update has what changed since a moment. With a Picture come the reservations of all disks.
type update struct {
	Picture *Picture `json:"picture,omitempty"`
	// Reservations are by the name of the disk.
	Reservations map[string]revision `json:"reservations"`
}

// revision is a scsi.ReservationDocument.
type revision struct {
	// Source names the keeper that counts the revisions. Those of two keepers cannot be compared.
	Source string `json:"source"`
	Number uint64 `json:"number"`
	Data   []byte `json:"data"`
}

func (r revision) document() scsi.ReservationDocument {
	return scsi.ReservationDocument{Revision: r.Number, Data: r.Data}
}

// proposal is a standby's compare-and-set.
type proposal struct {
	Disk string `json:"disk"`
	// Mirrored tells whether the standby judged the host by the picture that is in force.
	Mirrored moment `json:"mirrored"`
	Source   string `json:"source"`
	Number   uint64 `json:"number"`
	// Next is nil for a comparison alone.
	Next []byte `json:"next,omitempty"`
}

func (p *proposal) validate() error {
	_, err := scsi.ReservationDocument{Data: p.Next}.Lasting()
	return err
}

// outcome is how a proposal ended.
type outcome string

const (
	accepted outcome = "accepted"
	// outdated comes with the current revision.
	outdated outcome = "outdated"
	// behind asks the standby to wait for an update.
	behind outcome = "behind"
	// unserved is for a disk that is not active there.
	unserved outcome = "unserved"
	failed   outcome = "failed"
)

// verdict answers a proposal.
type verdict struct {
	Outcome outcome  `json:"outcome"`
	Current revision `json:"current"`
}

func (v *verdict) validate() error {
	if !slices.Contains([]outcome{accepted, outdated, behind, unserved, failed}, v.Outcome) {
		return fmt.Errorf("the unknown outcome %.32q", v.Outcome)
	}
	_, err := v.Current.document().Lasting()
	return err
}
