package sim

import (
	"slices"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/faultstore"
)

// This file resizes disks, and judges what hosts are told of it.

// size is a disk's size from the start of one resize to the end of the next. In
// between, a command may meet either.
type size struct {
	sectors     int
	from, until tick
}

// hadSize reports whether the disk has had such a size from a time on.
func (d *disk) hadSize(at tick, such func(sectors int) bool) bool {
	for _, s := range slices.Backward(d.sizes) {
		if inForce(s.until, at) {
			break
		}
		if such(s.sectors) {
			return true
		}
	}
	return false
}

// lacked reports whether the disk has been too small for an extent from a time on.
func (d *disk) lacked(where extent, at tick) bool {
	return d.hadSize(at, func(sectors int) bool { return where.end() > sectors })
}

// endOldSize records that a reload of the disk is done.
func (w *world) endOldSize(d *disk) {
	if n := len(d.sizes); n > 1 && d.sizes[n-2].until == 0 {
		d.sizes[n-2].until = w.step
	}
}

func (w *world) resize() {
	d := w.someDisk()
	sectors := pick(w, d.capacity, d.block*w.between(d.longest/d.block, d.capacity/d.block))
	if d.reloading || d.config.Store == nil || sectors == d.medium.sectors {
		return
	}
	if sectors > d.medium.sectors {
		w.note(evGrown, sectors, nil)
	} else {
		w.note(evShrunk, sectors, nil)
	}
	if slices.ContainsFunc(d.store.Held(), func(h *faultstore.Held) bool { return extentAt(h.Request.Offset, h.Request.Length).end() > sectors }) {
		w.note(evShrunkUnder, sectors, nil)
	}
	w.setSize(d, sectors)
	w.configure(d, false)
}

// setSize must be followed by configure.
func (w *world) setSize(d *disk, sectors int) {
	if sectors != d.medium.sectors {
		d.medium.sectors, d.sizes = sectors, append(d.sizes, size{sectors: sectors, from: w.step})
	}
}

func (w *world) checkCapacity(cmd *command, data []byte) {
	d, lastLBA, blockSize := cmd.disk, be.Uint64(data), int(be.Uint32(data[8:]))
	w.note(evCapacity, int(lastLBA), cmd)
	if blockSize != d.blockSize() || !d.hadSize(cmd.sent, func(sectors int) bool { return d.lba(sectors)-1 == lastLBA }) {
		w.fail(checkSize, "%s returned the last address %d and blocks of %d bytes, which the disk did not have meanwhile", cmd, lastLBA, blockSize)
	}
}

const capacityChanged initiator.SenseCode = 0x2a09

func (w *world) checkCapacityAttention(cmd *command) {
	w.note(evToldOfSize, cmd.id, cmd)
	// A host that asked while the disk had no store is told to ask again.
	askedInVain := func(old *command) bool {
		return old.kind == capacity && !old.good && old.disk == cmd.disk && old.channel.nexus == cmd.channel.nexus
	}
	if len(cmd.disk.sizes) == 1 && !cmd.disk.startedBare && !slices.ContainsFunc(w.commands, askedInVain) {
		w.fail(checkSize, "%s was told of a new capacity, and the disk has had only one", cmd)
	}
}

// checkHostsWereTold requires that, after a resize, a nexus gets a unit attention
// before it succeeds in anything. That answer may be overtaken, so this waits for
// the end of the seed.
func (w *world) checkHostsWereTold(d *disk) {
	for _, s := range d.sizes[1:] {
		told := map[nexus]tick{} // when the first command was sent that may have got it
		for _, cmd := range w.commands {
			if cmd.disk == d && told[cmd.channel.nexus] == 0 && cmd.mayHaveBeenTold(s.from) {
				told[cmd.channel.nexus] = cmd.sent
			}
		}
		for _, cmd := range w.commands {
			if cmd.disk != d || !cmd.good || !cmd.kind.hearsOfResize() || cmd.sent <= s.from {
				continue
			}
			if at := told[cmd.channel.nexus]; at == 0 || at > cmd.answered {
				w.fail(checkSize, "%s succeeded, and its host had not been told of the resize at step %d", cmd, s.from)
			}
		}
	}
}

// mayHaveBeenTold reports whether the command can have taken the unit attention of a
// resize, or one of a reset, which says that anything may have changed.
func (cmd *command) mayHaveBeenTold(resized tick) bool {
	const anyReset = 0x29
	if cmd.answered == 0 {
		return functions[cmd.kind] == 0 && cmd.kind != inquiry && !inForce(cmd.channel.deadAt, resized) && !inForce(cmd.aborted, resized)
	}
	return cmd.answered >= resized && (cmd.attention == capacityChanged || cmd.attention>>8 == anyReset)
}
