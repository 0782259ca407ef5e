package sim

import (
	"slices"

	"github.com/srptd/srptd/internal/host/initiator"
)

// This file hangs disks for good, and judges what that does to a host that uses none of them.

// uses reports whether the command is sent to such a disk, or copies from or to one.
func (cmd *command) uses(such func(*disk) bool) bool {
	return such(cmd.disk) || slices.ContainsFunc(cmd.changes, func(c *change) bool {
		return such(c.disk) || c.source != nil && such(c.source)
	})
}

// mayHang is true of all disks but the bystander's.
func (d *disk) mayHang() bool { return d.index != 0 }

func (w *world) hangOtherDisks() {
	for _, d := range w.disks {
		d.hung = d.mayHang()
	}
}

// checkBystander requires that its commands end while the disks still hang, also those that wait for other hosts'.
func (w *world) checkBystander() {
	w.settle()
	for _, c := range slices.Clone(w.bystander.open) {
		if c.bad || !c.up || c.State() != initiator.Connected {
			continue
		}
		for _, k := range []kind{write, register, reset, read} {
			if c.Credits() > 0 && c.State() == initiator.Connected {
				w.submit(c, &command{kind: k, disk: w.disks[0], extent: extent{0, w.disks[0].longest}}, nil)
			}
			w.settle()
		}
		if c.State() == initiator.Connected && c.Outstanding() > 0 {
			w.fail(checkStall, "%s uses no hung disk, and waits for %v", c, c.pending)
		}
		if slices.ContainsFunc(w.disks, func(d *disk) bool { return len(d.store.Held()) > 0 }) {
			w.note(evBystander, c.id, c)
		}
	}
	for _, d := range w.disks {
		d.hung = false
	}
	w.bystander = nil
}

// split makes two changes of a write that the target has begun to carry out in pieces.
func (w *world) split(cmd *command, piece extent) {
	c := cmd.changes[0]
	if cmd.kind != write && cmd.kind != writeSame || len(cmd.changes) > 1 || c.entered || piece != (extent{c.first, pieceSectors}) || piece == c.extent {
		return
	}
	rest := &change{cmd: cmd, disk: c.disk, extent: extent{piece.end(), c.sectors - piece.sectors}}
	c.extent, cmd.changes = piece, append(cmd.changes, rest)
	w.note(evPieces, cmd.id, cmd)
}

// spare lets a copy finish the one write that it has in the store of another disk than the one
// that aborted it. That store may hang. Only the copy's own host waits for it, unless it preempts.
func (cmd *command) spare(by *command) {
	for _, c := range cmd.changes {
		if c.entered && c.disk != by.disk && cmd.sealedBy == "" && (by.kind == preemptAbort || by.channel.nexus != cmd.channel.nexus) {
			c.spared = true
		} else if c.disk == by.disk {
			c.spared = false
		}
	}
}

// seal says why none of the command's changes may land any more.
func (cmd *command) seal(why string) {
	cmd.sealedBy = why
	for _, c := range cmd.changes {
		c.spared = false
	}
}
