package ceph

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/disk/format"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/scsi"
)

// vet runs before anything is written to an image. One that is not the disk's is refused or,
// since it has neither the disk's reservations nor its gateways, is offered a new identity.
func vet(opened image, peers gateway.Cluster, r disk.Request, offer *gateway.Identity) error {
	err := r.Record.CheckStore(originOf(opened))
	switch {
	case r.Adoption == nil && err != nil:
		return err
	case errors.Is(err, state.ErrDifferentStore):
		fresh := disk.PinsOf(r.Entry).Fresh()
		offer.Serial, offer.NAA = fresh.Serial, hex.EncodeToString(fresh.NAA)
	}
	return checkFormat(opened, peers, r)
}

// examine makes the checks of an Open, as far as they can be made without joining.
func examine(opened image, peers gateway.Cluster, r disk.Request) error {
	if err := vet(opened, peers, r, new(gateway.Identity)); err != nil {
		return err
	}
	if size := opened.Info().Size; r.GrowTo > size && r.Record.HasStore {
		return fmt.Errorf("the image has %d bytes; enlarge it with `rbd resize`", size)
	}
	shared, served, err := gateway.ReadIdentity(peers)
	if err != nil || !served {
		return err
	}
	// What the entry does not pin, the disk takes from the image.
	own := identityOf(scsi.DiskConfig{Identity: disk.IdentityOf(r.Entry, r.Record)})
	own.BlockSize = cmp.Or(r.Entry.BlockSize, shared.BlockSize)
	if r.Entry.Identity.Serial == "" {
		own.Serial = shared.Serial
	}
	if len(r.Entry.Identity.NAA) == 0 && !r.Entry.Identity.NoNAA {
		own.NAA = shared.NAA
	}
	return checkIdentity(own, shared)
}

// checkFormat refuses an image that holds a container, unless a gateway has served it. Then a host may have written that.
func checkFormat(opened image, peers gateway.Cluster, r disk.Request) error {
	size := opened.Info().Size
	if !r.FirstUse(size) {
		return nil
	}
	container, err := format.Detect(sectorReader{opened}, size)
	if err != nil || container == nil {
		return err
	}
	// The record is read last: a gateway makes it before its hosts can write.
	_, served, err := gateway.ReadIdentity(peers)
	if err != nil || served {
		return err
	}
	return fmt.Errorf("%w; a program that cannot read RBD needs a file from `rbd export`", container.Refusal(r.Entry.Path, r.Entry.Path+"-raw"))
}

// checkIdentity says why a disk with this identity must not show an image that has another.
func checkIdentity(own, shared gateway.Identity) error {
	if own != shared {
		return fmt.Errorf("the image's identity is %+v and this configuration makes it %+v; give every gateway the same keys for this disk", shared, own)
	}
	return nil
}

// sectorReader reads whole sectors of a store that no poller uses yet.
type sectorReader struct{ store backing.Store }

func (s sectorReader) ReadAt(data []byte, offset int64) (int, error) {
	woken, done := make(chan struct{}, 1), false
	queue := backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() { woken <- struct{}{} }})
	defer queue.Close()
	r := &backing.Request{Op: backing.OpRead, Offset: offset, Data: data, Done: func() { done = true }}
	done = s.store.Submit(queue, r)
	for !done {
		<-woken
		queue.Poll()
	}
	if r.Err != nil {
		return 0, r.Err
	}
	return len(data), nil
}
