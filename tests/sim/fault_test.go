package sim

import (
	"slices"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

func (w *world) chooseFaults() {
	w.faults = []func(){w.nap, w.repair}
	for _, fault := range []func(){
		w.nap, w.leapClock, w.hangStore, w.failRequest, w.failRequest, w.cutPower, w.changePolicy, w.changeDisk, w.changeRate, w.clearSomeReservations, w.kick,
		w.logInAgain, w.logInAgain, w.replaceStuckWriter, w.leave, w.vanish, w.fallSilent, w.cutMessage, w.misbehave, w.flood,
		w.takePortDown, w.loseDevice, w.failQueue, w.refuseMemory, w.resize, w.resize,
	} {
		if w.oneIn(3) {
			w.faults = append(w.faults, fault)
		}
	}
}

// startFaults sets the chances of those that are not picked step by step.
func (w *world) startFaults() {
	w.fabric.SetFaults(memfabric.Faults{Stall: pick(w, 0, 0.002, 0.02), Fail: pick(w, 0, 0, 0.001, 0.005)})
	w.saveFaults = pick(w, 0, 0, 0.2, 0.6)
}

func (w *world) stopFaults() {
	w.fabric.SetFaults(memfabric.Faults{})
	w.saveFaults = 0
	w.repair()
	for _, d := range w.disks {
		d.hangsUntil = 0
		d.SetRate(scsi.Rate{})
	}
	for _, h := range w.hosts {
		w.server.SetHostRate(h.name(), scsi.Rate{})
	}
}

func (w *world) maybeFault() {
	if w.oneIn(2) {
		pick(w, w.faults...)()
	}
}

// nap keeps a loop off the CPU.
func (w *world) nap() { pick(w, w.loops...).napUntil = w.step + tick(w.between(20, 400)) }

func (w *world) hangStore() { pick(w, w.disks...).hangsUntil = w.step + tick(w.between(100, 800)) }

// leapClock brings on the target's timeouts and its patrol.
func (w *world) leapClock() { w.clock += pick(w, time.Second, 21*time.Second) }

func (w *world) clearSomeReservations() { w.clearReservations(pick(w, w.disks...)) }

func (w *world) kick() {
	h := pick(w, w.hosts...)
	w.note(evKicked, h.index, nil)
	w.target.Disconnect(func(_ string, p srp.Peer) bool { return h.rule().Matches(p) }, func(int) {})
}

// someChannel returns a connected channel, or nil.
func (w *world) someChannel() *channel {
	if open := pick(w, w.hosts...).open; len(open) > 0 {
		if c := pick(w, open...); c.up && c.State() == initiator.Connected {
			return c
		}
	}
	return nil
}

// logInAgain replaces a host's channels while they are busy.
func (w *world) logInAgain() { w.dial(pick(w, w.hosts...), false) }

// replaceStuckWriter is a host whose write hangs and who logs in again, while a poller
// that may be the old channel's is off the CPU. Chance alone seldom brings the three together.
func (w *world) replaceStuckWriter() {
	d := w.someDisk()
	i := slices.IndexFunc(d.writes, func(cmd *command) bool {
		return cmd.kind == write && cmd.inStore && cmd.landed == 0 && cmd.sealedBy == "" && cmd.channel.State() == initiator.Connected
	})
	if i < 0 || len(w.loops) < 3 {
		return
	}
	d.hangsUntil = w.step + tick(w.between(300, 600))
	pick(w, w.loops[1:]...).napUntil = d.hangsUntil
	stuck, h := d.writes[i], d.writes[i].channel.host
	w.dial(h, false)
	h.retries = append(h.retries, stuck)
}

// leave closes a channel at any stage of its life, with or without a logout.
func (w *world) leave() {
	if c := w.someChannel(); c != nil && !c.bad && w.oneIn(3) {
		c.bad = true
		c.doomed = c.SendRaw(wire.AppendHeader(nil, wire.TypeInitiatorLogout, 0)) == nil
	} else if open := pick(w, w.hosts...).open; len(open) > 0 {
		w.close(pick(w, open...))
	}
}

// vanish cuts a host's power and boots it again. The target is told nothing.
func (w *world) vanish() {
	h := pick(w, w.hosts...)
	w.note(evVanished, h.index, nil)
	h.machine.Vanish()
	for _, c := range slices.Clone(h.open) {
		w.close(c)
	}
	h.machine, h.silent = w.fabric.NewHost(h.config), false
}

func (w *world) fallSilent() {
	h := pick(w, w.hosts...)
	w.note(evSilent, h.index, nil)
	h.silent = true
	h.machine.SetSilent(true)
}

func (w *world) cutMessage() {
	h := pick(w, w.hosts...)
	h.machine.CutNextMessage()
}

func (w *world) flood() {
	h := pick(w, w.hosts...)
	w.note(evFlood, h.index, nil)
	for range 6 {
		if c := w.dial(h, true); c != nil && !w.oneIn(4) {
			w.close(c)
		}
	}
}

// misbehave breaks the protocol, once, on some channel.
func (w *world) misbehave() {
	c := w.someChannel()
	if c == nil || c.bad {
		return
	}
	c.bad = true
	w.note(evMisbehaved, c.id, c)
	spoil := func(edit func(*wire.Buffer)) bool {
		return w.submit(c, w.invent(write), func(r *initiator.Request) {
			r.Form, r.PieceSize, r.Listed = initiator.Partial, sectorSize/2, 0
			r.Edit = func(iu []byte) []byte {
				var request wire.Command
				w.must(request.Decode(slices.Clone(iu), 0))
				edit(&request.Out)
				return request.Append(iu[:0], 0)
			}
		})
	}
	// A command that is refused for another reason first does not end the channel.
	switch w.rng.IntN(7) {
	case 0:
		c.doomed = c.SendRaw(wire.AppendHeader(nil, pick(w, wire.TypeCommand, wire.TypeResponse, wire.TypeCreditResponse), 0)) == nil
	case 1:
		c.doomed = c.SendRaw(make([]byte, srp.MaxRequest+1)) == nil
	case 2:
		c.doomed = spoil(func(b *wire.Buffer) { b.Table.Length = (srp.MaxDescriptors + 1) * wire.DescriptorSize })
	case 3:
		spoil(func(b *wire.Buffer) { b.Table.Length -= wire.DescriptorSize })
	case 4:
		spoil(func(b *wire.Buffer) { b.Table.Key ^= 1 << 30 })
	case 5:
		if len(c.pending) > 0 {
			// The target may have answered the tag already, and then runs this. An INQUIRY takes no
			// unit attention, which the model would never hear of.
			twin := wire.Command{Tag: pick(w, c.pending...).tag, CDB: []byte{0x12}}
			_ = c.SendRaw(twin.Append(nil, 0)) // A full send queue spares the target.
		}
	default:
		w.overspent = true
		for c.State() == initiator.Connected && w.submit(c, w.invent(read), func(r *initiator.Request) { r.Overspend = true }) {
			continue
		}
	}
}

func (w *world) cutOff(such func(route) bool) {
	for _, c := range w.openChannels() {
		c.cutOff = c.cutOff || such(c.route)
	}
}

func (w *world) takePortDown() {
	down := pick(w, pick(w, w.hosts...).routes...)
	w.note(evPortDown, int(down.id()), nil)
	w.adapters[down.slot].down[down.port] = true
	w.adapters[down.slot].SetPort(down.port, false)
	w.cutOff(func(r route) bool { return r == down })
}

func (w *world) loseDevice() {
	slot := w.rng.IntN(len(w.adapters))
	w.note(evDeviceLost, slot, nil)
	old := w.adapters[slot]
	old.Lose()
	w.adapters[slot] = &adapter{Device: w.fabric.AddDevice(old.Model(), w.deliver)}
	w.cutOff(func(r route) bool { return r.slot == slot })
}

func (w *world) failQueue() {
	if a, n := pick(w, w.adapters...), w.rng.IntN(2); w.oneIn(2) && a.FailCQ(n) || a.FailSRQ(n) {
		w.note(evQueueFailed, n, nil)
	}
}

func (w *world) refuseMemory() {
	a := pick(w, w.adapters...)
	w.note(evNoMemory, 0, nil)
	a.LimitMemory(a.Usage().Bytes + pick(w, 0, 80<<10, 1<<20))
}

// repair undoes the faults that last, and has hosts give up on channels that were cut off.
func (w *world) repair() {
	for _, a := range w.adapters {
		a.LimitMemory(-1)
		for port, down := range a.down {
			if down {
				a.down[port] = false
				a.SetPort(port, true)
			}
		}
	}
	for _, h := range w.hosts {
		if h.silent {
			h.silent = false
			h.machine.SetSilent(false)
		}
	}
	for _, c := range w.openChannels() {
		if c.cutOff {
			w.close(c)
		}
	}
}
