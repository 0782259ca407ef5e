package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// This file judges what the stores see.

// change is one request that a command should make of a store. A copy has one
// for each segment, and every other command at most one.
type change struct {
	cmd  *command
	disk *disk
	extent
	landed  tick
	entered bool // it has been seen in the store
	spared  bool // it may land though its command is sealed

	source  *disk // nil unless it is a copy's
	from    extent
	mayRead bool // its source was read while the host had the right to
}

func (c *change) String() string {
	if c.source == nil {
		return c.cmd.String()
	}
	return fmt.Sprintf("%s, from disk %d %v to disk %d %v,", c.cmd, c.source.index, c.from, c.disk.index, c.extent)
}

// landings are the latest of a channel's writes to a LUN that have landed, by ID.
type landings struct{ ordered, queued int }

func (w *world) entered(d *disk, r *backing.Request) {
	if r.Op != backing.OpFlush && (r.Offset|r.Length)%int64(d.blockSize()) != 0 {
		w.fail(checkModel, "disk %d got a request for %d bytes at %d, which are not whole blocks", d.index, r.Length, r.Offset)
	}
	where := extentAt(r.Offset, r.Length)
	w.checkReach(d, where)
	if faultstore.Changes(r) {
		c := w.owner(d, r)
		c.entered, c.cmd.inStore = true, true
	} else if r.Op == backing.OpRead {
		for _, c := range d.sources[where] {
			c.noteRead()
		}
	}
}

// checkReach requires that the target still has the store, and that part of it.
func (w *world) checkReach(d *disk, where extent) {
	if d.closed != 0 {
		w.fail(checkFence, "a request used the store of disk %d after it was given back", d.index)
	}
	if !d.hadSize(w.step, func(sectors int) bool { return where.end() <= sectors }) {
		w.fail(checkSize, "a request used %v of disk %d, which had shrunk to %d sectors", where, d.index, d.medium.sectors)
	}
}

// owner returns the change that r is.
func (w *world) owner(d *disk, r *backing.Request) *change {
	where := extentAt(r.Offset, r.Length)
	var c *change
	var author *command
	switch r.Op {
	case backing.OpDiscard:
		c = d.unmaps[where]
	case backing.OpCopy:
		c = d.copies[where]
	default:
		// Data that has landed before is on its way again only in a copy.
		author, c = w.author(contentIn(r.Data)), d.copies[where]
		if author == nil || len(author.changes) == 0 || author.changes[0].disk != d {
			break
		}
		w.split(author, where)
		for _, own := range author.changes {
			// A copy may bring an aborted write's first piece to where its second would have gone.
			if own.extent == where && (own.landed == 0 && author.aborted == 0 || c == nil) {
				c = own
			}
		}
	}
	if c == nil || c.disk != d || c.extent != where {
		w.fail(checkModel, "disk %d got a change of %v that nobody asked for; the data is that of %v", d.index, where, author)
	}
	return c
}

func (w *world) landed(d *disk, r *backing.Request) {
	c := w.owner(d, r)
	cmd := c.cmd
	w.note(evLanded, cmd.id, c)
	if d.geometry == largeBlocks {
		w.note(evLargeLanded, cmd.id, c)
	}
	switch {
	case c.landed != 0:
		w.fail(checkModel, "%s landed twice", c)
	case cmd.sealedBy != "" && !c.spared:
		w.fail(checkLate, "%s landed after %s", c, cmd.sealedBy)
	case d.noWrites != 0 || cmd.channel.host.rights[d.index].noWrites.since != 0:
		w.fail(checkFence, "%s landed after a reload had forbidden it", c)
	}
	c.landed = w.step
	if c == cmd.changes[len(cmd.changes)-1] {
		cmd.landed = w.step
	}
	w.checkReach(d, c.extent)
	w.checkReservation(c)
	w.checkOrder(cmd)
	w.checkOvertaking(c)
	if cmd.kind == swap {
		w.checkSwap(cmd)
	}
	if cmd.kind == extendedCopy {
		w.checkCopy(c, r)
	}
	for i := range c.sectors {
		sector := c.first + i
		got := d.medium.at(sector)
		if cmd.kind != extendedCopy && got != cmd.content(sector-cmd.first) {
			w.fail(checkModel, "%s left %v in sector %d", c, got, sector)
		}
		d.history[sector] = append(d.history[sector], version{content: got, from: w.step, by: c})
	}
}

func (w *world) checkSwap(cmd *command) {
	w.note(evSwapped, cmd.id, cmd)
	if w.isSent(cmd.disk, cmd.extent) {
		w.fail(checkAtomic, "%s landed on blocks that a READ is being sent from", cmd)
	}
	for i, expected := range cmd.compare {
		if found := cmd.disk.now(cmd.first + i); found != expected && cmd.disk.lastCut < cmd.sent {
			w.fail(checkAtomic, "%s expected %v, and landed on %v", cmd, expected, found)
		}
	}
}

func isReserved(held scsi.Reservations) bool { return held.ReservedBy != nil || held.Type != "" }

// mayWrite is SPC-4 5.13.1 for a write.
func (c *channel) mayWrite(held scsi.Reservations) bool {
	admits := func(r scsi.Registration) bool {
		return c.is(r.Nexus) && (r.Holder || strings.Contains(held.Type, "registrants"))
	}
	return !isReserved(held) || held.ReservedBy != nil && c.is(*held.ReservedBy) || slices.ContainsFunc(held.Registrations, admits)
}

// mayRead is the same for a read.
func (c *channel) mayRead(held scsi.Reservations) bool {
	return strings.HasPrefix(held.Type, "write exclusive") || c.mayWrite(held)
}

// checkReservation judges a write at the moment that it lands.
func (w *world) checkReservation(c *change) {
	held := c.disk.Reservations()
	if !c.cmd.channel.mayWrite(held) {
		w.fail(checkFence, "%s landed against the reservation %+v", c, held)
	}
	if isReserved(held) {
		w.note(evReserved, c.cmd.id, c)
	}
	if held.Type != "" && held.Generation == 0 { // Nobody has registered since the target started.
		w.note(evReservedBefore, c.cmd.id, c)
	}
}

// checkOrder is SAM-5 8.6 for the writes of one channel.
func (w *world) checkOrder(cmd *command) {
	last := &cmd.channel.landed[cmd.disk.index]
	if last.ordered > cmd.id {
		w.fail(checkOrder, "%s landed after the later, ORDERED #%d", cmd, last.ordered)
	}
	if cmd.attribute == wire.Ordered {
		w.note(evOrdered, cmd.id, cmd)
		last.ordered = cmd.id
		if last.queued > cmd.id {
			w.fail(checkOrder, "the ORDERED %s landed after the later #%d", cmd, last.queued)
		}
	}
	if cmd.attribute != wire.HeadOfQueue {
		last.queued = max(last.queued, cmd.id)
	}
}

func (w *world) checkOvertaking(c *change) {
	deadAt := c.cmd.channel.deadAt
	if deadAt == 0 {
		return
	}
	w.note(evDeadLanded, c.cmd.id, c)
	for sector := c.first; sector < c.end(); sector++ {
		for _, v := range c.disk.since(sector, deadAt) {
			if v.by != nil && v.by.cmd.sent > deadAt {
				w.fail(checkOvertake, "%s, dead since step %d, landed on top of %s", c, deadAt, v.by)
			}
		}
	}
}
