package srp

import (
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

var _ scsi.PieceTransport = (*command)(nil)

// Continue implements scsi.PieceTransport. Each piece that has been moved is cut off the
// request, so that the last looks like a whole command.
func (c *command) Continue(in, out int) []byte {
	if in > 0 {
		c.fetch(sendingPiece, c.request.In.List, in)
		return nil
	}
	cutFront(&c.request.Out, c.out)
	c.out, c.tableSize = out, 0
	return c.fill()
}

// cutFront takes bytes off the start of a host's buffer, which is longer. It rewrites one descriptor in place.
func cutFront(b *wire.Buffer, bytes int) {
	left := uint32(bytes)
	b.Length -= left
	if b.Format == wire.FormatImmediate {
		b.Data = b.Data[left:]
		return
	}
	first := b.List.At(0)
	for first.Length <= left {
		left -= first.Length
		b.List = b.List[wire.DescriptorSize:]
		first = b.List.At(0)
	}
	first.Addr, first.Length = first.Addr+uint64(left), first.Length-left
	b.List[:0].Append(first)
}
