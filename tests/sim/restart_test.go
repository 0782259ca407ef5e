package sim

import (
	"syscall"

	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/scsi"
)

// restart replaces the target and its fabric. The stores, the state files and the
// configuration stay, and the hosts log in again.
func (w *world) restart() {
	killed := !w.oneIn(4)
	if !killed {
		w.note(evRestarted, 0, nil)
		w.stopFaults()
		w.shutDown()
	}
	var wants [maxDisks]*scsi.Reservations
	for _, d := range w.disks {
		want, known := d.survivors()
		if d.file.saving() && w.oneIn(2) {
			w.note(evKilledSaving, d.index, nil)
			d.file.finishSave(true, syscall.ECANCELED)
		} else if known {
			wants[d.index] = &want
			w.countSurvivors(d, want)
		}
	}
	if killed {
		w.kill()
	}

	old := w.adapters
	w.adapters, w.loops, w.arrivals, w.policiesDone = nil, nil, nil, w.policies
	w.newFabric()
	w.server = scsi.NewServer()
	for _, d := range w.disks {
		if d.file != nil {
			d.file.astray = false // What it holds is in force from here on.
		}
		w.serve(d)
		if want := wants[d.index]; want != nil {
			w.checkSurvivors(d, d.Reservations(), *want)
		}
	}
	w.startTarget()
	for _, a := range old {
		w.plugIn(a.Model())
	}
	for _, h := range w.hosts {
		h.machine, h.silent, h.dialAt = w.fabric.NewHost(h.config), false, 0
	}
	w.setPolicy()
	w.startFaults()
}

func (w *world) countSurvivors(d *disk, want scsi.Reservations) {
	switch held := d.Reservations(); {
	case want.Type != "":
		w.note(evSurvived, d.index, nil)
	case len(want.Registrations) == 0 && len(held.Registrations) > 0:
		w.note(evForgotten, d.index, nil)
	}
}

// kill is SIGKILL: no loop takes another step, and each request that is in a store lands or does not.
func (w *world) kill() {
	w.note(evKilled, 0, nil)
	for _, c := range w.openChannels() {
		w.close(c)
	}
	if misuse := w.fabric.Violations(); misuse != nil {
		w.fail(checkFabric, "%v", misuse)
	}
	for _, d := range w.disks {
		d.lastFault = w.step
		for _, h := range d.store.Held() {
			if w.oneIn(2) {
				h.Release()
			} else {
				h.Fail(syscall.ECANCELED)
			}
		}
		d.file.abandon()
		if d.medium.lent != nil {
			d.medium.lent.pins = 0 // They end with the process.
		}
	}
	for _, c := range w.channels {
		c.markDead(w.step)
	}
}

func (w *world) newFabric() {
	w.fabric = memfabric.NewStepped(w.rng.Uint64())
	w.fabric.UseArena(w.arena)
}
