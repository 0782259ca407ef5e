package convert

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
)

// export is the least of an NBD server that qemu-img works with: one disk that is only read, or only written.
type export struct {
	size     int64
	reader   io.ReaderAt
	writer   io.WriterAt
	requests *atomic.Int64
}

const (
	nbdRequestMagic = 0x25609513
	nbdReplyMagic   = 0x67446698
	nbdExportName   = 1
	nbdHasFlags     = 1 << 0
	nbdReadOnly     = 1 << 1
	nbdMaxLength    = 32 << 20

	nbdRead       = 0
	nbdWrite      = 1
	nbdDisconnect = 2
)

type nbdOption struct {
	Magic        [8]byte
	Kind, Length uint32
}

type nbdRequest struct {
	Magic          uint32
	Flags, Command uint16
	Cookie         uint64
	Offset         int64
	Length         uint32
}

// serve returns nil when the connection ends, however it does: qemu-img's status says whether it had finished.
func (e export) serve(conn io.ReadWriter) error {
	if !e.greet(conn) {
		return nil
	}
	var buffer []byte
	for {
		var r nbdRequest
		if binary.Read(conn, big, &r) != nil || r.Command == nbdDisconnect {
			return nil
		}
		allowed := r.Command == nbdRead && e.reader != nil || r.Command == nbdWrite && e.writer != nil
		if r.Magic != nbdRequestMagic || !allowed || r.Length > nbdMaxLength || r.Offset < 0 || r.Offset > e.size-int64(r.Length) {
			return fmt.Errorf("qemu-img made a request that it should not: command %d for %d bytes at %d", r.Command, r.Length, r.Offset)
		}
		buffer = big.AppendUint64(big.AppendUint32(big.AppendUint32(buffer[:0], nbdReplyMagic), 0), r.Cookie)
		buffer = slices.Grow(buffer, int(r.Length))
		reply, data := buffer, buffer[len(buffer):][:r.Length]
		if r.Command == nbdRead {
			if _, err := e.reader.ReadAt(data, r.Offset); err != nil {
				return err
			}
			reply = reply[:len(reply)+len(data)]
		} else if !received(conn, data) {
			return nil
		} else if _, err := e.writer.WriteAt(data, r.Offset); err != nil {
			return fmt.Errorf("write at byte %d: %w", r.Offset, err)
		}
		e.requests.Add(1)
		if !sent(conn, reply) {
			return nil
		}
	}
}

// greet offers no options, so the client can only ask for the export, which has no name.
func (e export) greet(conn io.ReadWriter) bool {
	var clientFlags [4]byte
	var option nbdOption
	if !sent(conn, []byte("NBDMAGICIHAVEOPT\x00\x00")) || !received(conn, clientFlags[:]) ||
		binary.Read(conn, big, &option) != nil || option.Kind != nbdExportName || option.Length != 0 {
		return false
	}
	flags := uint16(nbdHasFlags)
	if e.writer == nil {
		flags |= nbdReadOnly
	}
	const reserved = 124
	return sent(conn, append(big.AppendUint16(big.AppendUint64(nil, uint64(e.size)), flags), make([]byte, reserved)...))
}

func sent(w io.Writer, p []byte) bool {
	_, err := w.Write(p)
	return err == nil
}

func received(r io.Reader, p []byte) bool {
	_, err := io.ReadFull(r, p)
	return err == nil
}
