package sim

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/scsi"
)

// This file keeps the model of each disk.

const maxDisks = 3

// pieceSectors is the least that the target moves of a command at once.
const pieceSectors = 8

// geometry is the shape of a disk, in sectors.
type geometry struct {
	block    int
	longest  int // of a command
	capacity int // to which it may grow
}

var (
	smallBlocks = geometry{block: 1, longest: 8, capacity: 24}
	largeBlocks = geometry{block: 8, longest: 16, capacity: 64}
)

func (g geometry) blockSize() int { return g.block * sectorSize }

// lba returns the address by which hosts know a sector.
func (g geometry) lba(sector int) uint64 { return uint64((ballastSize/sectorSize + sector) / g.block) }

type disk struct {
	*scsi.Disk
	geometry
	index       int
	medium      medium
	store       *faultstore.Store
	file        *stateFile // nil if the disk refuses APTPL
	config      scsi.DiskConfig
	reservation byte // the type that its hosts use
	hangsUntil  tick
	hung        bool // until the bystander has been judged
	reloading   bool
	startedBare bool // a target has started without its store, and so with no capacity

	history [][]version // by sector
	sizes   []size
	writes  []*command // all that may yet change it or copy from it, and some that may not
	// A store can tell whose an unmap or a copy is only by its extent, so no two have the same.
	unmaps, copies map[extent]*change
	sources        map[extent][]*change // the copies that read from it

	// The times at which the target said that a setting was in force.
	writesThrough, noWrites, closed tick
	lastFault, lastCut              tick

	clears    int  // the operator's requests to clear its reservations that are not done
	lastClear tick // when the latest of those was
}

// version is what a sector held from a time on.
type version struct {
	content  content
	from     tick
	by       *change // nil at the start and after a power cut
	promised bool    // a power cut must keep it, or something later
	lost     bool
}

func (w *world) addDisk() {
	d := &disk{
		geometry: pick(w, smallBlocks, smallBlocks, smallBlocks, largeBlocks), index: len(w.disks), reservation: pick[byte](w, 1, 3, 5, 6, 7, 8),
		unmaps: map[extent]*change{}, copies: map[extent]*change{}, sources: map[extent][]*change{},
	}
	d.medium = medium{
		data: make([]byte, d.capacity*sectorSize), sectors: d.capacity, logicalBlock: pick(w, sectorSize, d.blockSize()),
		features: backing.CanDiscard | backing.DiscardZeroes | pick(w, 0, backing.CanCopy), declines: w.declineCopy,
	}
	w.maybeLend(d)
	d.sizes = []size{{sectors: d.capacity}}
	d.store = faultstore.New(&d.medium, w.seed)
	d.config = scsi.DiskConfig{
		Identity: scsi.Identity{Serial: fmt.Sprint("disk", d.index), NAA: []byte{0: 0x30, 7: byte(d.index)}},
		Store:    d.served(), BlockSize: d.blockSize(), Writeback: w.oneIn(2),
	}
	if !w.oneIn(4) {
		d.file = &stateFile{asked: make(chan []byte), result: make(chan error)}
		d.config.KeepReservations = w.oneIn(4)
	}
	w.serve(d)

	// A pretended write fills the disk, so that no two disks look alike.
	first := &command{id: len(w.commands), kind: write, disk: d, landed: w.step, channel: &channel{nexus: nexus{host: &host{}}}}
	w.commands = append(w.commands, first)
	for sector := range d.capacity {
		first.content(sector).fill(d.medium.data[sector*sectorSize:])
		d.history = append(d.history, []version{{content: first.content(sector), promised: true}})
	}

	slow := pick(w, 0, 0.3, 0.7, 1)
	d.store.Hold(func(r *backing.Request) bool {
		w.entered(d, r)
		return w.rng.Float64() < slow || w.step < d.hangsUntil || d.hung
	})
	d.store.Observe(func(r *backing.Request) { w.landed(d, r) })
	w.disks = append(w.disks, d)
}

// serve gives the disk to a device server that has just started.
func (w *world) serve(d *disk) {
	var err error
	if d.file != nil {
		d.config.Reservations, err = d.file.open()
		w.must(err)
	}
	d.Disk, err = w.server.NewDisk(d.config.Identity.Serial, d.config)
	w.must(err)
	d.startedBare = d.startedBare || d.config.Store == nil
	w.trackDisk(d, true)
}

func (d *disk) now(sector int) content { return d.history[sector][len(d.history[sector])-1].content }

// since returns all that a sector has held from a time on.
func (d *disk) since(sector int, at tick) []version {
	history := d.history[sector]
	first := len(history) - 1
	for history[first].from >= at {
		first--
	}
	return history[first:]
}

// held reports whether a sector has had that content from a time on.
func (d *disk) held(sector int, at tick, c content) bool {
	return slices.ContainsFunc(d.since(sector, at), func(v version) bool { return v.content == c })
}

func (w *world) stepSomeStore() {
	if d := pick(w, w.disks...); w.step >= d.hangsUntil && !d.hung {
		for n := w.between(1, 3); n > 0 && d.store.ReleaseRandom(); n-- {
			continue
		}
		w.stepSave(d)
	}
}

func (w *world) promise(c *change) {
	for sector := c.first; sector < c.end(); sector++ {
		versions := c.disk.since(sector, c.landed)
		v := &versions[slices.IndexFunc(versions, func(v version) bool { return v.by == c })]
		v.promised = true
		if v.lost {
			w.fail(checkDurable, "%s was promised to be durable, after a power cut had taken sector %d", c, sector)
		}
	}
}

// promiseFlush covers the writes that were answered before the flush was sent.
func (d *disk) promiseFlush(sent tick) {
	if d.lastCut >= sent {
		return
	}
	for _, history := range d.history {
		for i := len(history) - 1; !history[i].promised; i-- {
			if v := &history[i]; v.by.cmd.good && inForce(v.by.cmd.answered, sent) {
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
	for sector, history := range d.history {
		left := d.medium.at(sector)
		for i := len(history) - 1; history[i].content != left; i-- {
			if history[i].promised {
				w.fail(checkDurable, "a power cut turned sector %d of disk %d from %v into %v", sector, d.index, history[i].content, left)
			}
			history[i].lost = true
			w.note(evRolledBack, sector, nil)
		}
		d.history[sector] = append(history, version{content: left, from: w.step, promised: true})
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
	d.lastFault = w.step
	if w.oneIn(2) {
		pick(w, held...).Fail(syscall.EIO)
	} else {
		pick(w, held...).ReleaseFailed(syscall.EIO)
	}
}
