package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp/wire"
)

var be = binary.BigEndian

// kind is what a command does.
type kind string

const (
	read         kind = "READ"
	write        kind = "WRITE"
	writeSame    kind = "WRITE SAME"
	swap         kind = "COMPARE AND WRITE"
	unmap        kind = "UNMAP"
	flush        kind = "SYNCHRONIZE CACHE"
	inquiry      kind = "INQUIRY"
	capacity     kind = "READ CAPACITY"
	extendedCopy kind = "EXTENDED COPY"
	// ballast is a VERIFY that holds 2 MiB of the pool and moves one block.
	ballast kind = "VERIFY"

	register     kind = "REGISTER"
	reserve      kind = "RESERVE"
	release      kind = "RELEASE"
	preempt      kind = "PREEMPT"
	preemptAbort kind = "PREEMPT AND ABORT"
	reserve6     kind = "RESERVE(6)"
	release6     kind = "RELEASE(6)"

	abortTask kind = "ABORT TASK"
	abortSet  kind = "ABORT TASK SET"
	clearSet  kind = "CLEAR TASK SET"
	reset     kind = "LOGICAL UNIT RESET"
)

var (
	functions = map[kind]wire.Function{abortTask: wire.AbortTask, abortSet: wire.AbortTaskSet, clearSet: wire.ClearTaskSet, reset: wire.ResetLUN}
	actions   = map[kind]byte{reserve: 1, release: 2, preempt: 4, preemptAbort: 5, register: 6}
)

// hearsOfResize reports whether the unit attention of a resize stops such a command.
func (k kind) hearsOfResize() bool { return k != inquiry && functions[k] == 0 && actions[k] == 0 }

// readsStore is for the kinds that may get MEDIUM ERROR. Linux would blame a write's on the path.
func (k kind) readsStore() bool { return k == read || k == swap || k == ballast }

// taskSize holds the longest read and a block to spare.
const taskSize = 3 * 4096

// command is a request of a host, and what is known of its fate.
type command struct {
	id        int
	kind      kind
	channel   *channel
	tag       wire.Tag
	attribute wire.Attribute
	disk      *disk
	extent
	fua, aptpl bool
	changes    []*change  // that it asks for, in order
	compare    []content  // what a swap expects
	victim     nexus      // of a preemption
	covers     []*command // writes that must not land once it has succeeded

	sent, answered, aborted tick
	landed                  tick // when its last change did
	good                    bool
	attention               initiator.SenseCode // the unit attention that it got
	inStore                 bool                // it has been seen there
	sealedBy                string              // why it must not land any more
}

func (cmd *command) String() string {
	return fmt.Sprintf("#%d %s disk %d %v attribute %d on %s", cmd.id, cmd.kind, cmd.disk.index, cmd.extent, cmd.attribute, cmd.channel)
}

// content returns what the command leaves in its ith sector.
func (cmd *command) content(i int) content {
	switch cmd.kind {
	case unmap:
		return zeros
	case writeSame:
		i %= cmd.disk.block
	}
	return contentOf(cmd.id, i)
}

func (w *world) chooseCommands() {
	w.kinds = slices.Repeat([]kind{read, write, write}, 8)
	for _, group := range [][]kind{
		{swap, swap}, {writeSame, unmap}, {flush}, {inquiry, capacity}, {extendedCopy, extendedCopy, extendedCopy}, {ballast, ballast}, {abortTask}, {abortTask, abortSet, clearSet}, {reset},
		{register, register, register, reserve, reserve, release, preempt, preemptAbort},
	} {
		w.kinds = append(w.kinds, slices.Repeat(group, pick(w, 0, 0, 1, 1, 2))...)
	}
	if w.oneIn(8) {
		w.kinds = append(w.kinds, reserve6, release6, release6)
	}
	if w.oneIn(10) {
		w.kinds = append(w.kinds, slices.Repeat([]kind{ballast}, 30)...)
	}
	w.ordering, w.aptplShare = pick(w, 3, 10, 1000), pick(w, 0, 0.5, 0.9, 1)
}

func (w *world) submitSomething(c *channel) {
	h := c.host
	if c.Outstanding() > c.Grant().Depth || c.Credits() <= 0 {
		return
	}
	if len(h.retries) > 0 {
		if old := h.retries[0]; w.submit(c, &command{kind: write, disk: old.disk, extent: old.extent}, nil) {
			h.retries = h.retries[1:]
			w.note(evRetry, old.id, old)
		}
		return
	}
	cmd := w.invent(pick(w, w.kinds...))
	if w.oneIn(w.ordering) {
		cmd.attribute = pick(w, wire.Ordered, wire.Ordered, wire.HeadOfQueue)
	}
	w.submit(c, cmd, nil)
}

// someDisk favours one disk, so that commands meet.
func (w *world) someDisk() *disk { return pick(w, w.disks[0], pick(w, w.disks...)) }

// someLength returns a multiple of unit, and favours short ones.
func (w *world) someLength(unit, longest int) int {
	return unit * w.between(1, min(pick(w, 2, longest), longest/unit))
}

// someExtent now and then ignores that the disk has shrunk.
func (w *world) someExtent(d *disk, sectors int) extent {
	size := pick(w, d.medium.sectors, d.medium.sectors, d.capacity)
	return extent{d.block * w.between(0, (size-sectors)/d.block), sectors}
}

func (w *world) invent(k kind) *command {
	d := w.someDisk()
	if k == ballast {
		d = pick(w, w.disks...)
	}
	sectors := w.someLength(d.block, d.longest)
	if k == swap {
		sectors = d.block
	}
	cmd := &command{kind: k, disk: d, extent: w.someExtent(d, sectors), fua: w.oneIn(5)}
	if k == unmap && d.unmaps[cmd.extent] != nil || k == extendedCopy && !w.inventSegments(cmd) {
		cmd.kind = write
	}
	return cmd
}

// submit reports whether the command was sent. Spoil, if set, changes the request first.
func (w *world) submit(c *channel, cmd *command, spoil func(*initiator.Request)) bool {
	profile, function := &c.host.options.Profile, functions[cmd.kind]
	if function != 0 && !slices.Contains(profile.Functions, function) && (cmd.kind != reset || !profile.LocalReset) {
		return false
	}
	if c.host == w.bystander && cmd.uses((*disk).mayHang) {
		return false
	}
	if len(c.idle) == 0 {
		task, err := c.NewTask(taskSize)
		w.must(err)
		c.idle = append(c.idle, task)
	}
	task := c.idle[len(c.idle)-1]
	cmd.id, cmd.channel, cmd.sent = len(w.commands), c, w.step
	if k := cmd.kind; k == write || k == writeSame || k == swap || k == unmap {
		cmd.changes = []*change{{cmd: cmd, disk: cmd.disk, extent: cmd.extent}}
	}
	task.ID, task.Request = cmd.id, w.encode(cmd, task.Data())
	r := &task.Request
	r.LUN, r.Attribute, r.Function = initiator.LUN(c.host.lun(cmd.disk)), cmd.attribute, function
	w.shape(c, r)
	if spoil != nil {
		spoil(r)
	}
	if err := c.Submit(task); errors.Is(err, initiator.ErrBusy) {
		return false
	} else if c.State() != initiator.Ended {
		w.must(err)
	}
	cmd.tag, c.idle = task.Tag(), c.idle[:len(c.idle)-1]
	w.commands, c.pending = append(w.commands, cmd), append(c.pending, cmd)
	w.note(evSubmit, cmd.first, cmd)
	w.sent(cmd)
	return true
}

// shape picks among the ways in which the host can describe its buffer.
func (w *world) shape(c *channel, r *initiator.Request) {
	if c.host.options.Profile.Formats&wire.FormatsIndirect == 0 {
		return
	}
	r.Form = pick(w, initiator.Auto, initiator.Auto, initiator.Direct, initiator.Indirect, initiator.Partial)
	if r.Form == initiator.Indirect || r.Form == initiator.Partial {
		r.PieceSize, r.Listed = pick(w, 400, 1024, 4096), w.rng.IntN(3)
	}
}

// encode returns the command's CDB and fills its buffer.
func (w *world) encode(cmd *command, data []byte) initiator.Request {
	const fua = 0x08
	d := cmd.disk
	lba, blocks, blockSize := d.lba(cmd.first), cmd.sectors/d.block, d.blockSize()
	fill := func(data []byte, sectors int) {
		for i := range sectors {
			cmd.content(i).fill(data[i*sectorSize:])
		}
	}
	r := initiator.Write16(0, lba, blocks, blockSize)
	switch cmd.kind {
	case read:
		r = initiator.Read16(0, lba, blocks, blockSize)
		r.Length += pick(w, 0, 0, blockSize)
	case write:
		fill(data, cmd.sectors)
	case writeSame:
		r.CDB[0], r.Length = 0x93, blockSize
		fill(data, d.block)
	case swap:
		r.CDB[0], r.Length = 0x89, 2*blockSize
		for i := range d.block {
			cmd.compare = append(cmd.compare, d.now(cmd.first+i))
			cmd.compare[i].fill(data[i*sectorSize:])
		}
		fill(data[blockSize:], d.block)
	case unmap:
		r.CDB, r.Length = [16]byte{0: 0x42, 8: 24}, 24
		copy(data, []byte{1: 22, 3: 16, 19: byte(blocks), 23: 0})
		be.PutUint64(data[8:], lba)
	case extendedCopy:
		r = w.encodeCopy(cmd, data)
	case flush:
		r = initiator.Request{CDB: [16]byte{0x35}}
	case inquiry:
		r = initiator.Request{CDB: [16]byte{0: 0x12, 3: 2}, Direction: initiator.DataIn, Length: sectorSize}
	case capacity:
		r = initiator.Request{CDB: [16]byte{0: 0x9e, 1: 0x10, 13: 32}, Direction: initiator.DataIn, Length: sectorSize}
	case ballast:
		r = initiator.Write16(0, 0, ballastSize/blockSize, blockSize)
		r.CDB[0], r.CDB[1], r.Length = 0x8f, 0x06, blockSize
		fill(data, d.block)
	case reserve6:
		r = initiator.Request{CDB: [16]byte{0x16}}
	case release6:
		r = initiator.Request{CDB: [16]byte{0x17}}
	case register, reserve, release, preempt, preemptAbort:
		r = w.encodeReserveOut(cmd, data)
	case abortTask, abortSet, clearSet, reset:
		r = initiator.Request{Victim: 1 << 60}
		if pending := cmd.channel.pending; len(pending) > 0 {
			r.Victim = pick(w, pending...).tag
		}
	}
	if r.Direction == initiator.DataIn {
		copy(data[:r.Length], untouched)
	}
	cmd.fua = cmd.fua && (cmd.kind == write || cmd.kind == swap)
	if cmd.fua {
		r.CDB[1] |= fua
	}
	return r
}

func (w *world) encodeReserveOut(cmd *command, data []byte) initiator.Request {
	const length, flagsField, aptpl = 24, 20, 0x01
	cmd.victim = cmd.channel.nexus
	if cmd.kind != register {
		other := pick(w, w.hosts...)
		cmd.victim = nexus{other, pick(w, other.routes...)}
	}
	clear(data[:length])
	be.PutUint64(data, cmd.channel.key())
	be.PutUint64(data[8:], cmd.victim.key())
	if cmd.kind == register && w.rng.Float64() < w.aptplShare && (cmd.disk.file != nil || w.oneIn(8)) {
		cmd.aptpl, data[flagsField] = true, aptpl
	}
	return initiator.Request{CDB: [16]byte{0x5f, actions[cmd.kind], cmd.disk.reservation, 8: length}, Direction: initiator.DataOut, Length: length}
}
