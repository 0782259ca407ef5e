// Package local provides the stores of this machine alone: files, block devices, memory,
// and those of a program that embeds srptd.
package local

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// unshared is what all local providers have in common.
type unshared struct{}

func (unshared) Traits() disk.Traits                 { return disk.Traits{} }
func (unshared) Cancel()                             {}
func (unshared) Close()                              {}
func (unshared) Reservations() scsi.ReservationStore { return nil }
func (unshared) Describe(*admin.Disk)                {}
func (unshared) Stuck() bool                         { return false }

func (unshared) Advise(name string, failure error) string {
	if errors.Is(failure, syscall.ENOSPC) || errors.Is(failure, syscall.EDQUOT) {
		return "free some space, and writes succeed again"
	}
	return fmt.Sprintf("check the storage (dmesg); if that does not mend it, run `srptd disk reopen %s`", name)
}

// Memory provides RAM and null disks.
type Memory struct {
	unshared
	reservation
}

func (*Memory) Traits() disk.Traits { return disk.Traits{Volatile: true} }

func (m *Memory) Open(r disk.Request) (store backing.Store, _ state.Store, err error) {
	if r.Entry.Kind == config.StoreNull {
		return backing.NewNull(int64(r.Entry.Size)), state.Store{}, nil
	}
	if err := m.reserve(1); err != nil {
		return nil, state.Store{}, err
	}
	if r.Legacy != nil {
		store, err = backing.InheritRAM(r.Legacy.Descriptor, r.Legacy.Origin.Size)
	} else {
		store, err = backing.NewRAM(int64(r.Entry.Size))
	}
	return store, state.Store{}, err
}

func (m *Memory) Close() { m.release() }

func (*Memory) Examine(r disk.Request) (state.Store, error) {
	return state.Store{Size: int64(r.Entry.Size)}, nil
}

// Custom provides the store that a function of the embedding program opens. It is known by its entry's path.
type Custom struct {
	unshared
	OpenStore func(config.Disk, backing.Options) (backing.Store, error)
}

func (Custom) Traits() disk.Traits { return disk.Traits{Foreign: true} }

func customOrigin(entry config.Disk) state.Store {
	return state.Store{Fingerprint: "custom:" + entry.Path}
}

func (c Custom) Open(r disk.Request) (backing.Store, state.Store, error) {
	store, err := c.OpenStore(r.Entry, optionsOf(r))
	if store == nil && err == nil {
		err = errors.New("the program's function gave no store and no error")
	}
	return store, customOrigin(r.Entry), err
}

// Examine cannot ask a store that is not open, and so takes it to be as it was.
func (Custom) Examine(r disk.Request) (state.Store, error) {
	store := customOrigin(r.Entry)
	store.Size = max(r.Record.Store.Size, r.GrowTo)
	return store, nil
}
