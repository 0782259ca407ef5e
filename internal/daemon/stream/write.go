package stream

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
)

// maxZeros keeps a record of zeros within what librbd takes in one call.
const maxZeros = 1 << 30

// Write writes the stream that leads from one snapshot to another. If from is zero it is
// a whole stream, which leaves out all zeros, and diff.Base is not used.
// What it has written before an error has no trailer, so Verify refuses it.
func Write(ctx context.Context, w io.Writer, from, to Snapshot, blockSize int, diff Diff) error {
	header := Header{From: from, To: to, Size: diff.Data.Size(), BlockSize: blockSize}
	if !isBlockSize(blockSize) {
		return fmt.Errorf("a stream's disk cannot have %d-byte blocks", blockSize)
	}
	if err := to.check(); err != nil {
		return err
	}
	if header.Whole() {
		diff.Base = Blank
	} else if err := from.check(); err != nil {
		return err
	}
	e := &encoder{out: bufio.NewWriterSize(w, 64<<10), sum: sha256.New()}
	start := []byte(banner)
	if !header.Whole() {
		start = appendText(append(start, byte(tagFrom)), from.Name)
	}
	start = appendText(append(start, byte(tagTo)), to.Name)
	e.put(binary.LittleEndian.AppendUint64(append(start, byte(tagSize)), uint64(header.Size)))
	if err := diff.CopyTo(ctx, e); err != nil {
		return err
	}
	return e.finish(header)
}

func (s Snapshot) check() error {
	if s.Name == "" || s.ID == "" {
		return errors.New("a stream's snapshot needs a name and an ID")
	}
	if len(s.Name) > maxText || len(s.ID) > maxText {
		return fmt.Errorf("a snapshot's name and ID can have at most %d bytes", maxText)
	}
	return nil
}

func appendText(b []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(text))), text...)
}

// encoder is a Target that turns changes into records.
type encoder struct {
	out   *bufio.Writer
	sum   hash.Hash
	zeros Extent // held back, since the next change may extend it
	err   error  // of out, which refuses all writes after its first failure
}

func (e *encoder) put(b []byte) {
	e.sum.Write(b)
	_, e.err = e.out.Write(b)
}

func (e *encoder) record(t tag, offset, length int64) {
	b := binary.LittleEndian.AppendUint64([]byte{byte(t)}, uint64(offset))
	e.put(binary.LittleEndian.AppendUint64(b, uint64(length)))
}

func (e *encoder) flushZeros() {
	if e.zeros.Length > 0 {
		e.record(tagZeros, e.zeros.Offset, e.zeros.Length)
	}
	e.zeros = Extent{}
}

func (e *encoder) WriteAt(data []byte, offset int64) (int, error) {
	e.flushZeros()
	e.record(tagData, offset, int64(len(data)))
	e.put(data)
	if e.err != nil {
		return 0, e.err
	}
	return len(data), nil
}

func (e *encoder) Zero(offset, length int64) error {
	if offset != e.zeros.End() || e.zeros.Length+length > maxZeros {
		e.flushZeros()
		e.zeros.Offset = offset
	}
	e.zeros.Length += length
	return e.err
}

// finish sends the end record and the trailer in one write. rbd closes its pipe
// once it has read the end record, so a later write could fail.
func (e *encoder) finish(h Header) error {
	e.flushZeros()
	if err := e.out.Flush(); err != nil {
		return err
	}
	end := binary.LittleEndian.AppendUint32(append([]byte{byte(tagEnd)}, trailerBanner...), trailerVersion)
	e.put(binary.LittleEndian.AppendUint32(appendText(appendText(end, h.From.ID), h.To.ID), uint32(h.BlockSize)))
	e.put(e.sum.Sum(nil))
	return e.out.Flush()
}
