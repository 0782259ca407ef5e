package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk/mirror"
	"github.com/srptd/srptd/internal/daemon/state"
)

// begin notes the source, and words the request for the destination: that of a disk which has never had a store.
func (m *Move) begin(opening *Request) error {
	d := m.disk
	m.source, m.from, m.blockSize = d.store, d.openedAs.Path, d.record.BlockSize
	entry := at(d.openedAs, m.request.Path)
	m.spare = place{entry: entry, provider: d.env.NewProvider(entry), service: new(atomic.Bool)}
	*opening = Request{Entry: entry, Record: d.record, Unit: d.unitConfig(nil), MovingFrom: m.from, Wait: usualWait}
	opening.Record.HasStore, opening.Record.Store = false, state.Store{}
	// The unit keeps hosts from writing to a disk that is read-only.
	opening.Entry.Size, opening.Entry.Raw, opening.Entry.ReadOnly = config.Size(m.size), true, false
	d.connect(opening, m.spare.service)
	if m.spare.provider.Traits().Shared && !d.record.Has(d.record.Identity) {
		return refuse("its serial or naa is pinned to another than it was first served with, so hosts would be cut off from the image as from a new disk")
	}
	return m.checkSource()
}

func (m *Move) impatience() *time.Timer {
	return time.AfterFunc(m.request.Patience, func() { m.end(fmt.Errorf("the destination has not answered for %s", m.request.Patience)) })
}

// patiently fails the move if work on the destination takes too long, and still waits for it.
func (m *Move) patiently(work func() error) error {
	defer m.impatience().Stop()
	if err := work(); err != nil {
		return err
	}
	return context.Cause(m.ctx)
}

// Peeker is a Provider whose Open leaves a mark on the store, so a move must look at that first.
type Peeker interface {
	// Peek shows look the store, without a trace. It refuses one that has been another disk's.
	Peek(r Request, look func(backing.Store)) error
}

// open leaves the move with a destination that can take the disk, and reports whether that reads as zeros.
func (m *Move) open(r Request) (blank bool, err error) {
	dest := &m.spare
	var missing bool
	err = m.patiently(func() (err error) {
		missing, err = m.examine(&r)
		return err
	})
	if missing {
		m.request.Overwrite = false // The operator has seen nothing there to destroy.
	}
	if err == nil && missing && m.request.Making != nil {
		err = m.request.Making()
	}
	peeker, peeks := dest.provider.(Peeker)
	if err == nil && peeks {
		err = m.peek(peeker, r)
	}
	if err == nil {
		err = m.patiently(func() error { return m.openStore(r) })
	}
	if err == nil && !peeks {
		err = m.checkBlank(dest.store)
	}
	if dest.store != nil && m.request.Opened != nil {
		m.step("note the destination")
		// Somebody else may have made the file since it was missing.
		err = cmp.Or(err, m.request.Opened(dest.origin, missing && !errors.Is(err, mirror.ErrNotBlank)))
	}
	if err == nil {
		err = m.patiently(m.extend)
	}
	if err != nil {
		return false, err
	}
	plain := dest.store
	dest.store, err = m.disk.wrap(dest.entry, plain)
	if err != nil {
		return false, err
	}
	// What a wrapper that changes data makes of zeros is anyone's guess.
	blank = m.request.Fresh || !m.request.Overwrite
	return blank && backing.CopyOrigin(dest.store) == backing.CopyOrigin(plain), m.checkFit(r)
}

func unusable(cause error) error { return refuse("the destination cannot be used: %w", cause) }

// examine changes nothing, where opening would make a missing file.
func (m *Move) examine(r *Request) (missing bool, err error) {
	provider := m.spare.provider
	found, err := provider.Examine(*r)
	if errors.Is(err, backing.ErrEmpty) {
		r.GrowTo = m.size
		found, err = provider.Examine(*r)
	}
	if err != nil {
		return false, unusable(err)
	}
	if key, used := m.disk.env.Dir.UserOf(found); used {
		return false, refuse("%q is the store of disk %s", m.request.Path, key)
	}
	if provider.Traits().Shared && found.Size < m.usable() {
		return false, m.tooSmall(found.Size)
	}
	return found.Fingerprint == "" && found.Path == "", m.checkShape(found.Size, found.LogicalBlock)
}

// peek is patient only with the opening, since reading a large store takes long.
func (m *Move) peek(peeker Peeker, r Request) error {
	late := m.impatience()
	defer late.Stop()
	var verdict error
	err := peeker.Peek(r, func(store backing.Store) {
		late.Stop()
		verdict = m.checkBlank(store)
	})
	if err != nil {
		return unusable(err)
	}
	return verdict
}

func (m *Move) checkBlank(store backing.Store) error {
	if m.request.Fresh || m.request.Overwrite {
		return nil
	}
	err := mirror.CheckBlank(m.ctx, store, m.options(false))
	if errors.Is(err, mirror.ErrNotBlank) {
		return refuse("%q is not blank: %w; choose another path, or add --overwrite to destroy that", m.request.Path, err)
	}
	return err
}

func (m *Move) openStore(r Request) (err error) {
	dest := &m.spare
	for {
		dest.store, dest.origin, err = dest.provider.Open(r)
		if !errors.Is(err, ErrPending) || m.ctx.Err() != nil {
			break
		}
		time.Sleep(firstRetry)
	}
	if err != nil {
		return unusable(err)
	}
	return m.checkFit(r)
}

// checkShape lets a destination be too small, since a file can be extended.
func (m *Move) checkShape(size int64, block int) error {
	unit := int64(m.blockSize)
	switch {
	case block > m.blockSize:
		return refuse("the destination has %d-byte blocks and the disk %d-byte ones, and a move cannot change the block size", block, m.blockSize)
	case size/unit > m.size/unit && !m.request.Grow:
		return refuse("the destination has %d bytes and the disk %d; add --grow to give the disk that size", size, m.size)
	}
	return nil
}

func (m *Move) checkFit(r Request) error {
	info := m.spare.store.Info()
	if err := m.checkShape(info.Size, info.LogicalBlock); err != nil {
		return err
	}
	if err := checkAtomic(m.disk.wanted(), m.blockSize, info); err != nil {
		return refuse("the destination would not do: %w", err)
	}
	if info.ReadOnly {
		return refuse("the destination is write-protected")
	}
	if shared, ok := backing.As[SharedStore](m.spare.store); ok {
		if err := shared.CheckIdentity(r.Unit); err != nil {
			return refuse("%q has been another disk's; make a new image", m.request.Path)
		}
	}
	return checkAlone("the destination", m.spare.store, false)
}

// usable is the size of the disk's whole blocks.
func (m *Move) usable() int64 { return m.size / int64(m.blockSize) * int64(m.blockSize) }

func (m *Move) tooSmall(size int64) error {
	return refuse("the destination has only %d of the disk's %d bytes; enlarge it", size, m.usable())
}

func (m *Move) extend() error {
	have := m.spare.store.Info().Size
	if have >= m.usable() {
		return nil
	}
	_, err := backing.Grow(m.spare.store, m.usable())
	if errors.Is(err, errors.ErrUnsupported) {
		return m.tooSmall(have)
	}
	return err
}
