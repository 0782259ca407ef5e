package sim

import (
	"slices"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
)

// This file makes and judges EXTENDED COPY. The disk that the command is sent to
// need not be the source or the destination of any of its segments.

// inventSegments reports whether it found any that the stores can tell from all others.
func (w *world) inventSegments(cmd *command) bool {
	for range w.between(1, 3) {
		c := &change{cmd: cmd, disk: w.someDisk(), source: w.someDisk()}
		sectors := w.someLength(max(c.disk.block, c.source.block), pieceSectors) // A store could not tell whose a piece is.
		c.extent, c.from = w.someExtent(c.disk, sectors), w.someExtent(c.source, sectors)
		same := func(other *change) bool { return other.disk == c.disk && other.extent == c.extent }
		if c.disk.copies[c.extent] == nil && !slices.ContainsFunc(cmd.changes, same) {
			cmd.changes = append(cmd.changes, c)
		}
	}
	return len(cmd.changes) > 0
}

// encodeCopy is SPC-4 6.4, with a target descriptor for every disk.
func (w *world) encodeCopy(cmd *command, data []byte) initiator.Request {
	const header, identification, binaryCode, naa, blockToBlock, noListID, countsDestination = 16, 0xe4, 0x01, 0x03, 0x02, 0x18, 0x02
	list := append(data[:0], []byte{1: noListID, header - 1: 0}...)
	for _, d := range w.disks {
		target := [32]byte{0: identification, 4: binaryCode, 5: naa, 7: byte(len(d.config.Identity.NAA))}
		copy(target[8:], d.config.Identity.NAA)
		be.PutUint16(target[30:], uint16(d.blockSize()))
		list = append(list, target[:]...)
	}
	segments := len(list)
	for _, c := range cmd.changes {
		flags, counted := byte(0), c.source
		if w.oneIn(2) {
			flags, counted = countsDestination, c.disk
		}
		list = append(list, blockToBlock, flags, 0, 24, 0, byte(c.source.index), 0, byte(c.disk.index), 0, 0, 0, byte(c.sectors/counted.block))
		list = be.AppendUint64(be.AppendUint64(list, c.source.lba(c.from.first)), c.disk.lba(c.first))
	}
	be.PutUint16(list[2:], uint16(segments-header))
	be.PutUint32(list[8:], uint32(len(list)-segments))
	return initiator.Request{CDB: [16]byte{0: 0x83, 13: byte(len(list))}, Direction: initiator.DataOut, Length: len(list)}
}

// declineCopy has a store turn down some of the copies that it is asked to make by itself.
func (w *world) declineCopy() bool {
	declined := w.oneIn(5)
	if declined {
		w.note(evCopyDeclined, 0, nil)
	}
	return declined
}

// noteRead is called when the source is read. That may be for another command,
// which can only hide a fault.
func (c *change) noteRead() {
	channel := c.cmd.channel
	if !c.mayRead && (c.cmd.sealedBy == "" || c.spared) {
		c.mayRead = channel.host.rights[c.source.index].noReads.since == 0 && channel.mayRead(c.source.Reservations())
	}
}

// checkCopy judges a segment that has just landed, before the model has taken it in.
func (w *world) checkCopy(c *change, r *backing.Request) {
	cmd, overlaps := c.cmd, c.source == c.disk && c.from.overlaps(c.extent)
	if r.Op == backing.OpCopy {
		w.note(evCopyOffloaded, cmd.id, c)
		w.checkReach(c.source, c.from)
		if overlaps {
			w.fail(checkCopy, "%s was left to the store, which cannot copy onto its source", c)
		}
		c.mayRead = false
		c.noteRead()
	} else {
		w.note(evCopyBuffered, cmd.id, c)
	}
	if !c.mayRead {
		w.fail(checkFence, "%s read its source against a reservation or a reload", c)
	}
	began := cmd.sent
	if i := slices.Index(cmd.changes, c); i > 0 {
		began = cmd.changes[i-1].landed
	}
	if began == 0 {
		w.fail(checkCopy, "%s landed before the segment ahead of it", c)
	}
	for i := range c.sectors {
		if got := c.disk.medium.at(c.first + i); !c.source.held(c.from.first+i, began, got) {
			w.fail(checkCopy, "%s left %v in sector %d, which its source did not hold meanwhile", c, got, c.first+i)
		}
	}
	switch {
	case overlaps:
		w.note(evCopyOverlaps, cmd.id, c)
	case c.source.block != c.disk.block:
		w.note(evCopyMixed, cmd.id, c)
	case c.source != c.disk:
		w.note(evCopyAcross, cmd.id, c)
	}
}

// copyRefused reports whether something on the disks of a copy's segments explains its sense.
func (w *world) copyRefused(cmd *command, sense initiator.Sense) bool {
	const copyAborted, outOfRange, unreachable = 0xa, 0x0000, 0x0d02
	explains := func(d *disk, where extent) bool {
		switch {
		case sense.Is(copyAborted, outOfRange):
			return cmd.changes[0].landed == 0 && d.lacked(where, cmd.sent)
		case sense.Is(copyAborted, unreachable):
			return cmd.changes[0].landed == 0 && cmd.channel.host.rights[d.index].everUnmapped
		}
		return sense.Key == copyAborted && d.lastFault >= cmd.sent
	}
	return slices.ContainsFunc(cmd.changes, func(c *change) bool { return explains(c.disk, c.extent) || explains(c.source, c.from) })
}

// countCopy counts the ways in which copies end early.
func (w *world) countCopy(cmd *command, result *initiator.Result) {
	if cmd.changes[0].landed != 0 && cmd.landed == 0 {
		w.note(evCopyPartial, cmd.id, cmd)
	}
	switch {
	case result.Outcome == initiator.Aborted, result.Status == initiator.TaskAborted:
		w.note(evCopyAborted, cmd.id, cmd)
	case result.Status == initiator.ReservationConflict:
		w.note(evCopyConflict, cmd.id, cmd)
	}
}
