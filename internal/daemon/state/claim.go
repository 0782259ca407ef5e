package state

import (
	"errors"
	"maps"
	"slices"
)

// claim is a disk in use. No two claims share a designator.
type claim struct {
	pins Pins
	// record is as it was last read or written, or zero before the first Claim has made it.
	record diskRecord
}

// designators returns the serial and the NAA that hosts are shown, as far as they are known.
func (c claim) designators() []designator {
	id := c.record.disk(c.pins).Identity
	return Pins{Serial: id.Serial, NAA: id.NAA}.designators()
}

// addFresh adds to fresh the pins that neither an earlier claim nor the record has.
func (c claim) addFresh(fresh map[designator]Key, key Key, earlier claim) {
	known := slices.Concat(earlier.pins.designators(), c.record.served())
	for _, des := range c.pins.designators() {
		if !slices.Contains(known, des) {
			fresh[des] = key
		}
	}
}

// Claim puts a disk in use and returns its record, made at random if it had none.
// It fails with a *DuplicateError if another disk in use has the same serial or NAA,
// and with a *PredecessorError if another was last served with a pin. Claiming again
// replaces the pins; a failed call leaves the earlier claim.
func (d *Dir) Claim(key Key, pins Pins) (Disk, error) {
	next := claim{pins: pins}
	err := d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		earlier, had := d.claimOf(key)
		err := f.update(&next.record, func(found bool) error {
			switch {
			case found:
			case earlier.record.exists(): // It was removed while in use.
				next.record = earlier.record
			default:
				first := Pins{Serial: pins.Serial, NAA: pins.NAA}.Fresh()
				next.record = diskRecord{Serial: first.Serial, NAA: first.NAA, BlockSize: 512}
			}
			fresh := map[designator]Key{}
			next.addFresh(fresh, key, earlier)
			if len(fresh) > 0 {
				if err := d.checkPredecessors(fresh, d.allClaims()); err != nil {
					return err
				}
			}
			return d.setClaim(key, next)
		})
		if err != nil && (!had || d.setClaim(key, earlier) != nil) {
			d.Release(key)
		}
		return err
	})
	if err != nil {
		return Disk{}, err
	}
	return next.record.disk(pins), nil
}

// Wish is a disk of a configuration.
type Wish struct {
	Key  Key
	Pins Pins
}

// Plan is a set of disks that can be in use together.
type Plan struct {
	dir    *Dir
	wishes map[Key]Pins
	// Each disk is in one of these.
	claims  map[Key]claim
	damaged map[Key]error
}

// Plan checks that these disks, and no others, could all be claimed. It gives the errors
// of Claim, but a damaged record stops only its own disk, later. It writes nothing, reads no
// record of a disk in use, and goes through the directory at most once.
func (d *Dir) Plan(wishes []Wish) (*Plan, error) {
	p := &Plan{dir: d, wishes: map[Key]Pins{}, claims: map[Key]claim{}, damaged: map[Key]error{}}
	inUse, holders, fresh := d.allClaims(), map[designator]Key{}, map[designator]Key{}
	for _, wish := range wishes {
		p.wishes[wish.Key] = wish.Pins
		earlier, had := inUse[wish.Key]
		next := claim{pins: wish.Pins, record: earlier.record}
		if !had {
			err := d.with(wish.Key.fileName(kindDisk), kindDisk, func(f file) error {
				f.known = nil // The disk is not in use yet.
				_, err := f.load(&next.record)
				return err
			})
			if _, damaged := errors.AsType[*FileError](err); damaged {
				p.damaged[wish.Key] = err
				continue
			} else if err != nil {
				return nil, err
			}
		}
		if err := hold(holders, wish.Key, next); err != nil {
			return nil, err
		}
		next.addFresh(fresh, wish.Key, earlier)
		p.claims[wish.Key] = next
	}
	return p, d.checkPredecessors(fresh, p.claims)
}

// Disk returns what is known of a disk of the plan: its pins, and its record if it has one. The
// error is that of a damaged record, and then the pins alone count.
func (p *Plan) Disk(key Key) (Disk, error) {
	record := p.claims[key].record
	return record.disk(p.wishes[key]), p.damaged[key]
}

// Apply claims the plan's disks and releases all others. A new disk's record is made by its first Claim.
func (p *Plan) Apply() {
	d := p.dir
	d.mu.Lock()
	defer d.mu.Unlock()
	changed := maps.Clone(p.claims)
	for key, earlier := range d.claims {
		pins, stays := p.wishes[key]
		if stays && pins.Equal(earlier.pins) {
			delete(changed, key)
			continue
		}
		d.releaseLocked(key)
		if stays {
			changed[key] = claim{pins: pins, record: earlier.record}
		}
	}
	for key, c := range changed {
		// This fails only if an identity has changed since Plan. The disk's own Claim then says so.
		_ = d.setClaimLocked(key, c)
	}
}

// hold enters a claim's designators, unless another disk holds one of them.
func hold(holders map[designator]Key, key Key, c claim) error {
	designators := c.designators()
	for _, des := range designators {
		if other, held := holders[des]; held && other != key {
			return &DuplicateError{Key: key, Other: other, Field: des.field, Value: des.value}
		}
	}
	for _, des := range designators {
		holders[des] = key
	}
	return nil
}

func (d *Dir) claimOf(key Key) (claim, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c, ok := d.claims[key]
	return c, ok
}

func (d *Dir) allClaims() map[Key]claim {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.claims)
}

func (d *Dir) setClaim(key Key, c claim) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.setClaimLocked(key, c)
}

// updateClaim gives a disk's claim its new record, if the disk is still in use.
func (d *Dir) updateClaim(key Key, r diskRecord) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	c, claimed := d.claims[key]
	if !claimed {
		return nil
	}
	return d.setClaimLocked(key, claim{pins: c.pins, record: r})
}

// setClaimLocked replaces a disk's claim, or changes nothing.
func (d *Dir) setClaimLocked(key Key, c claim) error {
	if err := hold(d.holders, key, c); err != nil {
		return err
	}
	kept := c.designators()
	for _, des := range d.claims[key].designators() {
		if !slices.Contains(kept, des) {
			delete(d.holders, des)
		}
	}
	d.claims[key] = c
	return nil
}

// Release ends a disk's claim, so that another may have its identity. Its files stay.
func (d *Dir) Release(key Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.releaseLocked(key)
}

func (d *Dir) releaseLocked(key Key) {
	for _, des := range d.claims[key].designators() {
		delete(d.holders, des)
	}
	delete(d.claims, key)
}
