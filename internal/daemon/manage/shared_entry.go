package manage

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// Several gateways can use one Ceph pool. Each of its disks has an entry on the pool's board, which
// changes by compare-and-swap. These rules keep the gateways' catalogs in step with it:
//
//   - An operation locks the entry. While a gateway has the lock, its own record is the truth, and it
//     publishes each change before it records it. The lock outlasts a kill, so only that gateway
//     settles the operation. At all other times the entry is the truth, and records follow it.
//   - A gateway claims a disk in the entry before a host sees it, and until no map is left.
//   - What destroys or replaces the data makes the lock exclusive, which any other claim prevents.
//     Gateways that only know the disk then close it, and the operation waits for that.
//
//	shared_entry.go   the entry
//	shared_board.go   a pool's board, and the last reading of it
//	shared_align.go   brings an entry and a record into agreement
//	shared_hooks.go   fetches, locks and claims, for operations
//	shared_publish.go puts their records in entries, and excludes other gateways
//	shared_watch.go   follows the other gateways
//	shared_forget.go  takes over from one that is gone
//	shared_hold.go    holds their writes for a snapshot

const entryFormat = 1

// entry is what the gateways know of one disk. One that has been read is never changed in place.
type entry struct {
	Format int `json:"format"`
	// Version grows with each write, so that one which lands late finds another value.
	Version uint64 `json:"version"`
	// Board is the board's ID, which tells a deleted disk from a board that has been lost.
	Board string `json:"board"`
	// Epoch grows when a lock becomes exclusive, and so before the data can change under a gateway.
	Epoch uint64 `json:"epoch"`
	// Disk has the pool's name at the gateway that wrote it.
	Disk   catalog.Disk `json:"disk"`
	WWID   string       `json:"wwid,omitempty"`
	Claims []gateway    `json:"claims,omitempty"`
	Lock   entryLock    `json:"lock,omitzero"`

	stored []byte // as it was read
}

// gateway is one target that uses the pool.
type gateway struct {
	// ID is its number and its catalog's ID, so that two which share either by mistake are still told apart.
	ID     string `json:"id"`
	Number int    `json:"number"`
	Host   string `json:"host"`
}

func (g gateway) String() string { return fmt.Sprintf("gateway %d on %q", g.Number, g.Host) }

// entryLock is zero while no operation has the disk.
type entryLock struct {
	By gateway `json:"by"`
	// Doing and Lengthy are as in activity.
	Doing     string `json:"doing"`
	Lengthy   bool   `json:"lengthy,omitempty"`
	Exclusive bool   `json:"exclusive,omitempty"`
	// Moving is set for a move into or out of the pool. The entry ends if the disk is then elsewhere.
	Moving bool `json:"moving,omitempty"`
}

func (e *entry) lockedBy(g gateway) bool { return e.Lock.By.ID == g.ID }

func (e *entry) lockedAgainst(g gateway) bool { return e.Lock.By.ID != "" && !e.lockedBy(g) }

func (e *entry) excludes(g gateway) bool { return e.Lock.Exclusive && e.lockedAgainst(g) }

func (e *entry) claimedBy(g gateway) bool {
	return slices.ContainsFunc(e.Claims, func(other gateway) bool { return other.ID == g.ID })
}

func (e *entry) setClaim(g gateway, claimed bool) {
	if e.claimedBy(g) == claimed {
		return
	}
	e.Claims = slices.DeleteFunc(slices.Clone(e.Claims), func(other gateway) bool { return other.ID == g.ID })
	if claimed {
		e.Claims = append(e.Claims, g)
	}
}

func (e *entry) setDisk(d catalog.Disk) {
	d.Sharing = catalog.Sharing{}
	e.Disk = d
}

// lockedError says that another gateway has the disk.
type lockedError struct {
	error
	lengthy bool
}

func (e lockedError) Unwrap() error { return e.error }

func (e *entry) lockRefusal(poolName string) error {
	return lockedError{api.Conflict.Errorf("disk %s is %s at %s; try again when that has ended, or %s",
		e.Disk.Name, e.Lock.Doing, e.Lock.By, wayOut(poolName, e.Lock.By)), e.Lock.Lengthy}
}

// checkUnclaimed refuses a disk that another gateway has mapped.
func (e *entry) checkUnclaimed(poolName string, self gateway) error {
	for _, other := range e.Claims {
		if other.ID != self.ID {
			return api.Conflict.Errorf("disk %s is mapped at %s; unmap it there, or %s", e.Disk.Name, other, wayOut(poolName, other))
		}
	}
	return nil
}

func wayOut(poolName string, g gateway) string {
	return fmt.Sprintf("if that gateway is gone for good, run `srptd pool forget-gateway %s %d`", poolName, g.Number)
}

func (e *entry) encode() ([]byte, error) {
	if e == nil {
		return nil, nil
	}
	return json.Marshal(e)
}

// decodeEntry returns nil for no data.
func decodeEntry(name string, data []byte) (*entry, error) {
	if len(data) == 0 {
		return nil, nil
	}
	e := &entry{stored: data}
	err := json.Unmarshal(data, e)
	switch {
	case e.Format > entryFormat:
		return nil, fmt.Errorf("the pool's entry for disk %q has format %d, and this program reads format %d; upgrade it", clip(name), e.Format, entryFormat)
	case err != nil:
	case e.Format != entryFormat || e.Disk.Name != name || !e.Disk.Pooled():
		err = errors.New("it describes no such disk")
	default:
		err = e.Disk.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the pool's entry for disk %q is damaged (%w); the manual's page on Ceph says how to mend it", clip(name), err)
	}
	return e, nil
}
