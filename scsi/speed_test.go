package scsi_test

import (
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/allocs"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// bareTransport does nothing but end its one task.
type bareTransport struct {
	task   scsi.Task
	buffer [4096]byte
}

func (b *bareTransport) Acquire(size, _ int) []byte { return b.buffer[:size] }
func (b *bareTransport) Withdraw() bool             { return false }
func (b *bareTransport) Respond()                   {}

// plainIO returns a function that does one write and one read on a null store.
func plainIO(tb testing.TB, reserved bool) func() {
	r := newRig(tb, func(c *scsi.DiskConfig) { c.Store = backing.NewNull(1 << 20) })
	if reserved {
		r.b.Must(registerWith(1, "c", "x", "y", "a"))
		r.b.Must(reserveAs(scsitest.ExclusiveAccessRegistrants, 1))
	}
	session, b := r.Lanes[0].Inner.Open(r.a.Host.Nexus), &bareTransport{}
	b.task = scsi.Task{Transport: b, InLength: len(b.buffer), OutLength: len(b.buffer)}
	return func() {
		for _, opcode := range [...]byte{0x2a, 0x28} {
			b.task.CDB = [16]byte{0: opcode, 8: 8}
			session.Submit(&b.task)
			if b.task.Result.Status != scsi.StatusGood {
				tb.Fatalf("status %x", b.task.Result.Status)
			}
			b.task.End()
		}
	}
}

func TestPlainIODoesNotAllocate(t *testing.T) {
	for _, reserved := range []bool{false, true} {
		if n := allocs.Steady(100, plainIO(t, reserved)); n != 0 {
			t.Errorf("reserved %v: %v allocations", reserved, n)
		}
	}
}

func BenchmarkWriteAndRead(b *testing.B) {
	for _, name := range []string{"free", "reserved"} {
		b.Run(name, func(b *testing.B) {
			pair := plainIO(b, name == "reserved")
			b.ReportAllocs()
			for b.Loop() {
				pair()
			}
		})
	}
}
