package gateway

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Holder makes the clients of a disk hold their changes. The documentation of rbd.Peers describes each call.
type Holder interface {
	Hold(id [24]byte, limit time.Duration) (holding []string, err error)
	Release(id [24]byte) (held []string, err error)
}

// Hold is a time in which no gateway changes a disk. Its calls block while the cluster does not answer.
//
// Only a member can write, so it is enough that each member holds its changes, and that the list of
// members is the same afterwards. A gateway that has stopped or been fenced is not waited for.
type Hold struct {
	cluster Cluster
	holder  Holder
	id      [24]byte
	before  *record
}

// NewHold returns a hold that has not begun.
func NewHold(cluster Cluster, holder Holder) *Hold {
	h := &Hold{cluster: cluster, holder: holder}
	rand.Read(h.id[:])
	return h
}

// Begin returns nil once every member holds its changes, which each does until End or the deadline. Call End in any case.
func (h *Hold) Begin(deadline time.Time) (err error) {
	h.before, err = read(h.cluster)
	if err != nil {
		return err
	}
	holding, err := h.holder.Hold(h.id, time.Until(deadline))
	if err != nil {
		return err
	}
	return h.checkAll(holding, "does not answer, cannot finish its writes, or runs a release that cannot hold them")
}

// End lets changes go on. If Begin returned nil, End does so only if none has been made since.
func (h *Hold) End() error {
	if h.before == nil {
		return nil
	}
	held, err := h.holder.Release(h.id)
	if err != nil {
		return err
	}
	after, err := read(h.cluster)
	if err != nil {
		return err
	}
	// A change of the reservations adds one to both numbers, and any other only to the version.
	if after.Version-after.Revision != h.before.Version-h.before.Revision {
		return errors.New("a gateway has joined or left meanwhile")
	}
	return h.checkAll(held, "has not confirmed that it held its writes to the end")
}

func (h *Hold) checkAll(addresses []string, otherwise string) error {
	for _, e := range h.before.Members {
		if !slices.Contains(addresses, e.Address) {
			return fmt.Errorf("gateway %d on %q %s", e.Number, e.Host, otherwise)
		}
	}
	return nil
}
