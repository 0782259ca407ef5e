package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// elsewhere marks an image that has a disk's identity and perhaps not its data: one that the disk
// is leaving or has left, or one that a move has not filled. It is set before that can be so. After a
// kill only the state directory of the gateway that set it says where the disk is, so that one may take it off.
type elsewhere struct {
	Gateway int    `json:"gateway"`
	Path    string `json:"path"`
}

// ErrElsewhere is matched by the refusal of an image whose disk is in another place.
var ErrElsewhere = errors.New("the image is out of date")

// Claim is why a gateway may join an image whose disk has been elsewhere.
type Claim struct {
	// Recorded says that the gateway's own record of the disk names this image.
	Recorded bool
	// Adopted says that the operator vouches for the image.
	Adopted bool
	// MovingFrom is where the disk is, if the image is the destination of its move.
	MovingFrom string
}

func (c Claim) check(r *record, number int) error {
	e := r.Elsewhere
	if e == nil || c.Adopted || c.MovingFrom != "" || c.Recorded && e.Gateway == number {
		return nil
	}
	return fmt.Errorf("%w: since a move, gateway %d has its disk at %q", ErrElsewhere, e.Gateway, e.Path)
}

// apply comes before the gateway is added to the members.
func (c Claim) apply(r *record, number int) {
	switch {
	case c.MovingFrom == "":
		r.Elsewhere = nil
	case !r.hasOthers(number): // Otherwise the move is refused.
		r.Elsewhere = &elsewhere{number, c.MovingFrom}
	}
}

func (r *record) hasOthers(number int) bool {
	return slices.ContainsFunc(r.Members, func(e entry) bool { return e.Number != number })
}

// CheckClaim makes Join's refusal without joining.
func CheckClaim(c Cluster, number int, claim Claim) error {
	r, err := read(c)
	if err != nil {
		return err
	}
	return claim.check(r, number)
}

// MarkElsewhere keeps all other gateways from joining, since the disk is about to go to that path. It fails if one has joined.
func (m *Member) MarkElsewhere(path string) error {
	var refusal error
	_, err := update(m.cluster, func(r *record) bool {
		switch {
		case !r.admits(m.address):
			refusal = ErrFenced
		case r.hasOthers(m.opts.Number):
			refusal = errors.New("another gateway serves it too")
		default:
			r.Elsewhere = &elsewhere{m.opts.Number, path}
		}
		return refusal == nil
	})
	return cmp.Or(err, refusal)
}

// Unmark takes off this gateway's mark, if it names that path.
func (m *Member) Unmark(path string) error {
	_, err := update(m.cluster, func(r *record) bool {
		if r.Elsewhere == nil || *r.Elsewhere != (elsewhere{m.opts.Number, path}) || !r.admits(m.address) {
			return false
		}
		r.Elsewhere = nil
		return true
	})
	return err
}
