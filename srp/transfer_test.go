package srp_test

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// roomy is a Linux host whose limits are the target's.
var roomy = linuxWith(func(p *initiator.Profile) { p.MaxTransfer, p.Depth = 2*scsi.MaxTransfer, 200 })

func TestEveryDescriptorForm(t *testing.T) {
	each(t, func(r *rig) {
		c := r.Login(r.NewHost(), roomy)
		for i, shape := range []struct {
			form                    initiator.Form
			size, pieceSize, listed int
		}{
			{form: initiator.Immediate, size: block},
			{form: initiator.Immediate, size: 8192},
			{form: initiator.Direct, size: block},
			{form: initiator.Direct, size: scsi.MaxTransfer},
			{initiator.Indirect, 4096, 4096, 0},
			{initiator.Indirect, 4096, 17, 0},
			{initiator.Indirect, 255 * block, block, 0},
			{initiator.Indirect, 511 * block, block, 0},
			{initiator.Partial, 64 << 10, 1000, 0},
			{initiator.Partial, 64 << 10, 4096, 12},
			{initiator.Partial, scsi.MaxTransfer, block, 1},
		} {
			// Each form is checked against direct descriptors, so that two faults cannot cancel.
			data := noise(shape.size, byte(i))
			result := do(r, c, shaped(write(0, 3, shape.size), shape.form, shape.pieceSize, shape.listed), data)
			if result.Err() != nil || result.Residual != 0 {
				r.Fatalf("%+v: %+v", shape, result)
			}
			wantData(r, c, read(0, 3, shape.size), data)
			if shape.form != initiator.Immediate {
				wantData(r, c, shaped(read(0, 3, shape.size), shape.form, shape.pieceSize, shape.listed), data)
			}
		}
		wantAllCredits(r, c)
	})
}

func TestImmediateDataNeedsNoRDMA(t *testing.T) {
	each(t, func(r *rig) {
		r.Must(login(r).Write(r.Ctx(), 0, 0, block, noise(8192, 1)))
		if reads := r.Fabric.Stats().Reads; reads != 0 {
			r.Errorf("%d RDMA READs", reads)
		}
	})
}

// editCommand changes a request's SRP_CMD on its way out.
func editCommand(q request, edit func(*wire.Command)) request {
	q.Edit = func(iu []byte) []byte {
		var command wire.Command
		if err := command.Decode(bytes.Clone(iu), 68); err != nil {
			panic(err)
		}
		edit(&command)
		return command.Append(nil, 68)
	}
	return q
}

func TestEmptyDescriptorsAreSkipped(t *testing.T) {
	each(t, func(r *rig) {
		c, data := login(r), noise(8192, 1)
		r.Must(c.Write(r.Ctx(), 0, 0, block, data))
		wantData(r, c, editCommand(shaped(read(0, 0, 8192), initiator.Indirect, 4096, 0), func(c *wire.Command) {
			empty, list := wire.Descriptor{Key: 0xbad}, c.In.List
			c.In.List = wire.Descriptors{}.Append(empty).Append(list.At(0)).Append(empty).Append(list.At(1)).Append(empty)
			c.In.Table.Length = uint32(len(c.In.List))
		}), data)
	})
}

func TestResiduals(t *testing.T) {
	inquiry := request{CDB: [16]byte{0: 0x12, 4: 36}, Direction: initiator.DataIn}
	each(t, func(r *rig) {
		c := login(r)
		for name, x := range map[string]struct {
			request  request
			buffer   int
			residual wire.Residual
			sense    initiator.SenseCode
		}{
			"short reply":         {inquiry, 100, 64, 0},
			"short read":          {read(0, 0, block), 4096, 4096 - block, 0},
			"short indirect read": {shaped(read(0, 0, block), initiator.Partial, 300, 1), 4096, 4096 - block, 0},
			"short write":         {shaped(write(0, 99, block), initiator.Direct, 0, 0), 4096, 4096 - block, 0},
			"short immediate":     {write(0, 99, block), 4096, 4096 - block, 0},
			"no blocks":           {read(0, 0, 0), block, block, 0},
			"read overflow":       {read(0, 0, 4096), block, block - 4096, 0x0e03},
			"write overflow":      {write(0, 0, 4096), block, block - 4096, 0x0e03},
			"failed read":         {read(0, srptest.DiskSize/block, block), block, block, 0x2100},
			"failed write":        {write(7, 0, block), block, block, 0x2500},
		} {
			before := noise(x.buffer, 9)
			buffer := bytes.Clone(before)
			result := do(r, c, x.request, buffer)
			if result.Residual != x.residual || result.Sense.Code != x.sense || (result.Err() == nil) != (x.sense == 0) {
				r.Errorf("%s: residual %d, %v", name, result.Residual, result.Err())
			}
			if untouched := min(result.Moved, x.buffer); !bytes.Equal(buffer[untouched:], before[untouched:]) {
				r.Errorf("%s: the buffer changed beyond its first %d bytes", name, untouched)
			}
		}
		wantData(r, c, read(0, 0, 4096), make([]byte, 4096))
		wantData(r, c, read(0, 100, 4096), make([]byte, 4096))
	})
}

func TestFailedReadSendsNoStaleBytes(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		c := r.Login(host, options{})
		wantWorking(r, c)
		r.Stores[0].Fail(faultstore.Any, syscall.EIO)
		buffer := make([]byte, 16<<10)
		wantSense(r, do(r, c, read(0, 0, len(buffer)), buffer), initiator.MediumError, 0x1100)
		if !bytes.Equal(buffer, make([]byte, len(buffer))) {
			r.Error("the host's buffer was written")
		}
	})
}

func TestOddCommands(t *testing.T) {
	each(t, func(r *rig) {
		c, data := login(r), noise(block, 1)
		long := write(0, 0, block)
		long.ExtraCDB = make([]byte, 16)
		r.Must(do(r, c, long, data).Err())
		wantData(r, c, read(0, 0, block), data)
		wantSense(r, do(r, c, request{CDB: [16]byte{0x7F}, ExtraCDB: make([]byte, 16)}, nil), initiator.IllegalRequest, 0x2000)
		wantSense(r, do(r, c, request{Attribute: wire.ACA}, nil), initiator.IllegalRequest, 0x4900)
		wantSense(r, do(r, c, request{LUN: 1}, nil), initiator.IllegalRequest, 0x2500)
		backwards := write(0, 0, block)
		backwards.Direction = initiator.DataIn
		wantSense(r, do(r, c, backwards, data), initiator.IllegalRequest, 0x0e03)
		for lun, want := range []bool{false, true} {
			if got := do(r, c, request{LUN: initiator.LUN(lun), Notify: wire.NotifyOnFailure}, nil).Solicited; got != want {
				r.Errorf("LUN %d: solicited is %t", lun, got)
			}
		}
	})
}

func TestOrderedWaitsAndHeadOfQueueDoesNot(t *testing.T) {
	each(t, func(r *rig) {
		c := login(r)
		first := hold(r, c, write(0, 0, block))
		ordered, after := start(r, c, request{Attribute: wire.Ordered}), start(r, c, request{})
		r.Must(do(r, c, request{Attribute: wire.HeadOfQueue}, nil).Err())
		wantQuiet(r, c)
		r.Stores[0].ReleaseAll()
		wantOrder(r, c, first, ordered, after)
	})
}

// wantOrder requires that exactly these tasks end, in this order.
func wantOrder(r *rig, c *session, tasks ...*initiator.Task) {
	r.Helper()
	r.Settle()
	for i, want := range append(tasks, nil) {
		if got := c.Poll(); got != want || c.Err() != nil {
			r.Fatalf("place %d went to %+v; the channel's error is %v", i, got, c.Err())
		}
	}
}

// Every credit is spent on many pieces, far beyond the send queue and the read depth.
func TestFullQueuesLoseNothing(t *testing.T) {
	const size = 64 << 10
	srptest.Each(t, config{Policy: srp.Policy{Credits: 200}}, func(r *rig) {
		host := r.NewHost()
		c := r.Login(host, roomy)
		for _, command := range []func(int, uint64, int) request{write, read} {
			host.SetSilent(true)
			var tasks []*initiator.Task
			var buffers [][]byte
			for i := range c.Grant().Depth {
				q, buffer := command(0, uint64(i*size/block), size), make([]byte, size)
				if q.Direction == initiator.DataOut {
					buffer = noise(size, byte(i))
				}
				task, err := c.Start(r.Ctx(), shaped(q, initiator.Indirect+initiator.Form(i%2), 1024, 3), buffer)
				r.Must(err)
				tasks, buffers = append(tasks, task), append(buffers, buffer)
			}
			host.SetSilent(false)
			for i, task := range tasks {
				if err := await(r, c, task).Err(); err != nil || !bytes.Equal(buffers[i], noise(size, byte(i))) {
					r.Fatalf("command %d: wrong data or %v", i, err)
				}
			}
		}
		wantAllCredits(r, c)
		if stalls := r.Status().Stalls; stalls.SendQueue == 0 || stalls.ReadDepth == 0 {
			r.Errorf("the queues were never full: %+v", stalls)
		}
	})
}

func TestTagMayBeReusedAtOnce(t *testing.T) {
	each(t, func(r *rig) {
		c := r.Login(r.NewHost(), options{ReuseTags: true})
		for range 20 {
			wantWorking(r, c)
		}
	})
}

func TestWindowsHabits(t *testing.T) {
	srptest.Each(t, config{Policy: srp.Policy{Credits: 1}}, func(r *rig) {
		host := r.NewHost()
		c := r.Login(host, windows)
		// Its IU sizes and credit floor. Its profile ends a channel at any CRED_REQ or AER.
		g := c.Grant()
		if g.MaxRequest != 4148 || g.MaxResponse&(g.MaxResponse-1) != 0 || g.MaxResponse > 512 || g.Credits < 3 || g.MaxTransfer != 255*4096 {
			r.Errorf("granted %+v", g)
		}

		// Always indirect. With a longer IU, 1 MiB goes in 256 pieces, whose count wraps to 0.
		longer := windows
		longer.Profile.MaxRequest += wire.DescriptorSize
		uncapped := r.Login(r.NewHost(), longer)
		for size, c := range map[int]*initiator.Channel{block: c, 255 * 4096: c, 1 << 20: uncapped} {
			data, before := noise(size, byte(size>>12)), r.Fabric.Stats()
			r.Must(c.Write(r.Ctx(), 0, 0, block, data))
			wantData(r, c, read(0, 0, size), data)
			if after, pieces := r.Fabric.Stats(), (size+4095)/4096; after.Reads-before.Reads != pieces || after.Writes-before.Writes != pieces {
				r.Errorf("%d bytes took from %+v to %+v", size, before, after)
			}
		}
		cut := read(0, 0, 1<<20) // The same, if the IU is only as long as the wrapped count says.
		cut.Edit = func(iu []byte) []byte { return iu[:68] }
		r.Must(uncapped.Write(r.Ctx(), 0, 0, block, noise(1<<20, 0)))
		wantData(r, uncapped, cut, noise(1<<20, 0))

		// No overflow flag on a good command, even if the buffer is below the allocation length.
		r.Must(do(r, c, request{CDB: [16]byte{0: 0x12, 4: 255}, Direction: initiator.DataIn}, make([]byte, 36)).Err())
		// Fixed-format sense, also for an LBA that does not fit it.
		wantSense(r, do(r, c, read(0, 1<<40, block), make([]byte, block)), initiator.IllegalRequest, 0x2100)
		// Changes of the LUN map arrive as unit attentions.
		r.SetPolicy(srp.Policy{Hosts: []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}, LUNs: scsi.LUNMap{0: r.LUNs[0], 1: r.LUNs[0]}}}})
		wantSense(r, do(r, c, request{}, nil), initiator.UnitAttention, 0x3f0e)

		// A silent reset forgets a command. Its late answer forces a reconnect, which works at once.
		forgotten := hold(r, c, write(0, 0, block))
		r.Must(c.Manage(r.Ctx(), wire.ResetLUN, 0, 0))
		if got := await(r, c, forgotten).Outcome; got != initiator.Forgotten {
			r.Fatalf("outcome %d", got)
		}
		wantWorking(r, c)
		r.Stores[0].ReleaseAll()
		if err := c.AwaitEnd(r.Ctx()); !errors.Is(err, initiator.ErrReconnect) {
			r.Fatal(err)
		}
		wantWorking(r, r.Login(host, windows))
	})
}
