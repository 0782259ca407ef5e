package sim

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// This file judges what the stores see, and keeps the model of each disk.

const maxDisks = 3

type disk struct {
	*scsi.Disk
	index       int
	medium      medium
	store       *faultstore.Store
	config      scsi.DiskConfig
	reservation byte // the type that its hosts use
	hangsUntil  tick
	reloading   bool

	history [diskBlocks][]version
	writes  []*command // all that may yet land, and some that may not
	unmaps  map[extent]*command

	// The times at which the target said that a setting was in force.
	writesThrough, noWrites, closed tick
	lastFault, lastCut              tick
}

// version is what a block held from a time on.
type version struct {
	content  content
	from     tick
	by       *command // nil at the start and after a power cut
	promised bool     // a power cut must keep it, or something later
	lost     bool
}

// landings are the latest of a channel's writes to a disk that have landed, by ID.
type landings struct{ ordered, queued int }

func (w *world) addDisk() {
	d := &disk{index: len(w.disks), unmaps: map[extent]*command{}, reservation: pick[byte](w, 1, 3, 5, 6, 7, 8)}
	d.store = faultstore.New(&d.medium, w.seed)
	name := fmt.Sprint("disk", d.index)
	d.config = scsi.DiskConfig{Identity: scsi.Identity{Serial: name}, Store: d.store, BlockSize: blockSize, Writeback: w.oneIn(2)}
	if !d.config.Writeback {
		d.writesThrough = w.step
	}
	var err error
	d.Disk, err = w.server.NewDisk(name, d.config)
	w.must(err)

	// A pretended write fills the disk, so that no two disks look alike.
	first := &command{id: len(w.commands), kind: write, disk: d, sealedBy: "the start", channel: &channel{nexus: nexus{host: &host{}}}}
	w.commands = append(w.commands, first)
	for lba := range d.history {
		first.content(lba).fill(d.medium.data[lba*blockSize:])
		d.history[lba] = []version{{content: first.content(lba), promised: true}}
	}

	slow := pick(w, 0, 0.3, 0.7, 1)
	d.store.Hold(func(r *backing.Request) bool {
		w.entered(d, r)
		return w.rng.Float64() < slow || w.step < d.hangsUntil
	})
	d.store.Observe(func(r *backing.Request) { w.landed(d, r) })
	w.disks = append(w.disks, d)
}

func (d *disk) now(lba int) content { return d.history[lba][len(d.history[lba])-1].content }

// since returns all that a block has held from a time on.
func (d *disk) since(lba int, at tick) []version {
	history := d.history[lba]
	first := len(history) - 1
	for history[first].from >= at {
		first--
	}
	return history[first:]
}

func (w *world) stepSomeStore() {
	if d := pick(w, w.disks...); w.step >= d.hangsUntil {
		for n := w.between(1, 3); n > 0 && d.store.ReleaseRandom(); n-- {
			continue
		}
	}
}

func (w *world) entered(d *disk, r *backing.Request) {
	if d.closed != 0 {
		w.fail(checkFence, "a request reached the store of disk %d after it was given back", d.index)
	}
	if faultstore.Changes(r) {
		w.owner(d, r).inStore = true
	}
}

// owner returns the command that asked for exactly this change.
func (w *world) owner(d *disk, r *backing.Request) *command {
	where := extent{int(r.Offset / blockSize), int(r.Length / blockSize)}
	cmd := d.unmaps[where]
	if r.Op == backing.OpWrite {
		cmd = w.author(contentIn(r.Data))
	}
	if cmd == nil || cmd.disk != d || cmd.extent != where || !cmd.kind.changesBlocks() {
		w.fail(checkModel, "disk %d got a change of %v that nobody asked for; the data is that of %v", d.index, where, cmd)
	}
	return cmd
}

func (w *world) landed(d *disk, r *backing.Request) {
	cmd := w.owner(d, r)
	w.note(evLanded, cmd.id, cmd)
	switch {
	case cmd.landed != 0:
		w.fail(checkModel, "%s landed twice", cmd)
	case cmd.sealedBy != "":
		w.fail(checkLate, "%s landed after %s", cmd, cmd.sealedBy)
	case d.noWrites != 0 || cmd.channel.host.rights[d.index].noWrites.since != 0:
		w.fail(checkFence, "%s landed after a reload had forbidden it", cmd)
	}
	cmd.landed = w.step
	w.checkReservation(cmd)
	w.checkOrder(cmd)
	w.checkOvertaking(cmd)
	if cmd.kind == swap {
		w.note(evSwapped, cmd.id, cmd)
		if d.now(cmd.lba) != cmd.compare && d.lastCut < cmd.sent {
			w.fail(checkAtomic, "%s expected %v, and landed on %v", cmd, cmd.compare, d.now(cmd.lba))
		}
	}
	for i := range cmd.blocks {
		lba := cmd.lba + i
		if got := contentIn(d.medium.data[lba*blockSize:]); got != cmd.content(i) {
			w.fail(checkModel, "%s left %v in block %d", cmd, got, lba)
		}
		d.history[lba] = append(d.history[lba], version{content: cmd.content(i), from: w.step, by: cmd})
	}
}

// checkReservation is SPC-4 5.13.1 for a write, at the moment that it lands.
func (w *world) checkReservation(cmd *command) {
	held := cmd.disk.Reservations()
	admits := func(r scsi.Registration) bool {
		return cmd.channel.is(r.Nexus) && (r.Holder || strings.Contains(held.Type, "registrants"))
	}
	switch {
	case held.ReservedBy == nil && held.Type == "":
	case held.ReservedBy != nil && cmd.channel.is(*held.ReservedBy), slices.ContainsFunc(held.Registrations, admits):
		w.note(evReserved, cmd.id, cmd)
	default:
		w.fail(checkFence, "%s landed against the reservation %+v", cmd, held)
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
		if last.ordered = cmd.id; last.queued > cmd.id {
			w.fail(checkOrder, "the ORDERED %s landed after the later #%d", cmd, last.queued)
		}
	}
	if cmd.attribute != wire.HeadOfQueue {
		last.queued = max(last.queued, cmd.id)
	}
}

func (w *world) checkOvertaking(cmd *command) {
	deadAt := cmd.channel.deadAt
	if deadAt == 0 {
		return
	}
	w.note(evDeadLanded, cmd.id, cmd)
	for lba := cmd.lba; lba < cmd.lba+cmd.blocks; lba++ {
		for _, v := range cmd.disk.since(lba, deadAt) {
			if v.by != nil && v.by.sent > deadAt {
				w.fail(checkOvertake, "%s, dead since step %d, landed on top of %s", cmd, deadAt, v.by)
			}
		}
	}
}

func (w *world) promiseWrite(cmd *command) {
	for lba := cmd.lba; lba < cmd.lba+cmd.blocks; lba++ {
		versions := cmd.disk.since(lba, cmd.landed)
		v := &versions[slices.IndexFunc(versions, func(v version) bool { return v.by == cmd })]
		if v.promised = true; v.lost {
			w.fail(checkDurable, "%s was promised to be durable, after a power cut had taken block %d", cmd, lba)
		}
	}
}

// promiseFlush covers the writes that were answered before the flush was sent.
func (d *disk) promiseFlush(sent tick) {
	if d.lastCut >= sent {
		return
	}
	for _, history := range &d.history {
		for i := len(history) - 1; !history[i].promised; i-- {
			if v := &history[i]; v.by.good && inForce(v.by.answered, sent) {
				v.promised = true
				break
			}
		}
	}
}

// cutPower cuts that of the store alone. The target lives on, to be asked what is left.
func (w *world) cutPower() {
	d := pick(w, w.disks...)
	w.note(evPowerCut, d.index, nil)
	d.lastCut, d.lastFault = w.step, w.step
	w.must(d.store.PowerCut(pick(w, 0.5, 1)))
	for lba, history := range &d.history {
		left := contentIn(d.medium.data[lba*blockSize:])
		for i := len(history) - 1; history[i].content != left; i-- {
			if history[i].lost = true; history[i].promised {
				w.fail(checkDurable, "a power cut turned block %d of disk %d from %v into %v", lba, d.index, history[i].content, left)
			}
			w.note(evRolledBack, lba, nil)
		}
		d.history[lba] = append(history, version{content: left, from: w.step, promised: true})
	}
}

// failRequest fails a request that is in a store, before or after it takes effect.
func (w *world) failRequest() {
	d := pick(w, w.disks...)
	held := d.store.Held()
	if len(held) == 0 {
		return
	}
	w.note(evStoreError, d.index, nil)
	if d.lastFault = w.step; w.oneIn(2) {
		pick(w, held...).Fail(syscall.EIO)
	} else {
		pick(w, held...).ReleaseFailed(syscall.EIO)
	}
}
