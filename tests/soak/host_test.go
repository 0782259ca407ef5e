package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/internal/workload"
)

// host owns a region of each disk, and knows what every page of it may hold.
type host struct {
	*soak
	id      int
	random  *rand.Rand
	book    *workload.Book
	version workload.Version
	channel *initiator.Channel
	machine *memfabric.Host
}

// fate is what a host may conclude from the end of a command.
type fate int

const (
	done fate = iota
	refused
	unknown
)

// judge fails on any outcome that none of the faults explains.
func (h *host) judge(disk int, err error) (fate, error) {
	_, loggedOut := errors.AsType[*initiator.LogoutError](err)
	if loggedOut || errors.Is(err, initiator.ErrDisconnected) || errors.Is(err, initiator.ErrClosed) {
		h.tally.add("outcome: channel lost", 1)
		return unknown, nil
	}
	outcome := srptest.Outcome(err)
	h.tally.add("outcome: "+outcome, 1)
	switch {
	case err == nil:
		return done, nil
	case errors.Is(err, initiator.ErrAborted), outcome == initiator.TaskAborted.String(),
		outcome == "4/4400" && disk == fragileDisk:
		return unknown, nil
	case strings.HasPrefix(outcome, "6/"), outcome == "2/0401", outcome == "2/0403", outcome == "7/2700",
		outcome == initiator.ReservationConflict.String() && disk == fencedDisk,
		outcome == "5/2500" && disk == guestDisk, outcome == "e/1d00" && disk == plainDisk:
		return refused, nil
	}
	return unknown, fmt.Errorf("disk %d: %w", disk, err)
}

// connect logs in unless the channel is alive. It keeps trying while the host is blocked.
func (h *host) connect(ctx context.Context) (err error) {
	if h.channel != nil && h.channel.State() != initiator.Ended {
		return nil
	}
	h.close()
	profile := initiator.Linux()
	profile.Immediate = h.random.IntN(2) == 0
	for {
		h.channel, h.machine, err = h.target.login(ctx, h.id, profile)
		if _, rejected := errors.AsType[*initiator.RejectError](err); !rejected {
			if _, err = h.judge(-1, err); h.channel != nil || err != nil {
				h.tally.add("logins", 1)
				return err
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (h *host) close() {
	if h.channel != nil {
		h.channel.Close()
		h.channel = nil
	}
}

func (h *host) step(ctx context.Context) error {
	if err := h.connect(ctx); err != nil {
		return err
	}
	defer h.batches.Add(1)
	switch n := h.random.IntN(100); {
	case n < 3 && h.id == 0:
		return h.fence(ctx)
	case n < 15:
		return h.increment(ctx)
	default:
		return h.batch(ctx)
	}
}

type transfer struct {
	workload.Command
	extent  workload.Extent
	write   bool
	version workload.Version
}

// batch sends reads and writes that do not overlap, and may disturb them.
func (h *host) batch(ctx context.Context) error {
	const slots, slotPages = 8, regionPages / 8
	var sent []transfer
	for _, slot := range h.random.Perm(slots * diskCount)[:12] {
		disk, pages := slot/slots, 1<<h.random.IntN(3)
		if h.random.IntN(20) == 0 {
			pages = slotPages
		}
		first := firstPage(disk) + h.id*regionPages + slot%slots*slotPages + h.random.IntN(slotPages-pages+1)
		x := transfer{extent: workload.Extent{Disk: disk, First: first, Pages: pages}, write: h.random.IntN(2) == 0}
		request := x.extent.Read()
		if x.write {
			h.version++
			if h.random.IntN(12) > 0 {
				x.version = h.version
			}
			request = x.extent.Write(x.version, h.random.IntN(8) == 0)
		}
		var err error
		x.Command, err = workload.Start(ctx, h.channel, request)
		if err != nil {
			if _, err = h.judge(disk, err); err != nil {
				return err
			}
			break
		}
		sent = append(sent, x)
	}
	if len(sent) > 0 {
		if _, err := h.judge(sent[0].extent.Disk, h.disturb(ctx, sent[h.random.IntN(len(sent))])); err != nil {
			return err
		}
	}
	for _, x := range sent {
		if err := h.finish(ctx, x); err != nil {
			return err
		}
	}
	return nil
}

func (h *host) disturb(ctx context.Context, victim transfer) error {
	lun := initiator.LUN(victim.extent.Disk)
	manage := func(function wire.Function) func() error {
		return func() error {
			err := h.channel.Manage(ctx, function, lun, victim.Task.Tag())
			if _, declined := errors.AsType[*initiator.CodeError](err); declined && victim.extent.Disk == guestDisk {
				return nil
			}
			return err
		}
	}
	faults := []struct {
		name string
		do   func() error
	}{
		{"abort", manage(wire.AbortTask)},
		{"LUN reset", manage(wire.ResetLUN)},
		{"hang up", func() error { h.channel.Close(); return nil }},
		{"host loses power", func() error { h.machine.Vanish(); return nil }},
		{"message cut short", func() error { h.machine.CutNextMessage(); return nil }},
	}
	n := h.random.IntN(12 * len(faults))
	if n >= len(faults) {
		return nil
	}
	h.tally.add("fault: "+faults[n].name, 1)
	return faults[n].do()
}

func (h *host) finish(ctx context.Context, x transfer) error {
	result, err := h.channel.Await(ctx, x.Task)
	if err == nil {
		err = result.Err()
	}
	end, err := h.judge(x.extent.Disk, err)
	switch {
	case err != nil:
		return fmt.Errorf("%+v, write %t: %w", x.extent, x.write, err)
	case !x.write && end == done:
		h.tally.add("pages checked on "+diskName(x.extent.Disk), x.extent.Pages)
		return h.book.Settle(x.extent, x.Data)
	case !x.write:
	case end == done:
		h.book.Certain(x.extent, x.version)
	case end == unknown, x.version == workload.Zeros: // UNMAP can be stopped between its pieces.
		h.book.Maybe(x.extent, x.version)
	}
	return nil
}

// insist repeats a command until it succeeds.
func (h *host) insist(ctx context.Context, request scsitest.Request) ([]byte, error) {
	for {
		if err := h.connect(ctx); err != nil {
			return nil, err
		}
		data, err := workload.Do(ctx, h.channel, request)
		if end, err := h.judge(int(request.LUN), err); end == done || err != nil {
			return data, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

var counter = workload.Extent{Disk: plainDisk, First: counterPage, Pages: 1}

// increment races the other hosts to raise the counter with COMPARE AND WRITE.
func (h *host) increment(ctx context.Context) error {
	old, err := h.insist(ctx, counter.Read())
	if err != nil {
		return err
	}
	value, err := workload.VersionOf(old, counter.Disk, counter.First)
	if err != nil {
		return err
	}
	_, err = workload.Do(ctx, h.channel, scsitest.Sector.CompareAndWrite(counter.LBA(), old, counter.Data(value+1)))
	end, err := h.judge(counter.Disk, err)
	switch end {
	case done:
		h.tally.add("increments", 1)
	case unknown:
		h.tally.add("increments in doubt", 1)
	case refused:
	}
	return err
}

// fence reserves a disk, and requires that no other host's page changes until it is released.
func (h *host) fence(ctx context.Context) error {
	const key = 0xfe
	victim := workload.Extent{Disk: fencedDisk, First: (1 + h.random.IntN(hostCount-1)) * regionPages, Pages: regionPages / 2}
	var seen [][]byte
	for _, request := range []scsitest.Request{
		workload.Persistent(scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, key)),
		scsitest.ReserveOut(scsitest.Reserve, scsitest.WriteExclusive, key, 0),
		victim.Read(),
		victim.Read(),
		scsitest.ReserveOut(scsitest.Release, scsitest.WriteExclusive, key, 0),
	} {
		data, err := h.insist(ctx, request.On(fencedDisk))
		if err != nil {
			return fmt.Errorf("fence: %w", err)
		}
		if request.In > 0 {
			seen = append(seen, data)
			h.awaitTraffic(4)
		}
	}
	if !bytes.Equal(seen[0], seen[1]) {
		return errors.New("a write landed on a reserved disk")
	}
	h.tally.add("fences", 1)
	return nil
}
