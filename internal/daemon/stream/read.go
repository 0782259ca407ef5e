package stream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
)

// Limits say which streams Verify accepts. Beyond these, the records of a stream may cover
// no more bytes than its disk has, and may be no longer than twice that and 1 MiB.
// So MaxSize bounds the time to verify or apply a stream, and the space to keep it.
type Limits struct {
	// MaxSize is the largest disk, in bytes. Zero means 1 EiB, which is also the most.
	MaxSize int64
	// AllowNoTrailer accepts what "rbd export-diff" writes. Damage to its data cannot be found.
	AllowNoTrailer bool
}

const maxSize = 1 << 60

// Verified is a stream that Verify has read to its end.
type Verified struct {
	Header
	HasTrailer           bool
	DataBytes, ZeroBytes int64 // how much of the disk it writes, and how much it zeroes

	sum [sha256.Size]byte // of the whole stream
}

// Verify reads a stream to its end, and changes nothing. To apply one that comes
// through a pipe, keep a copy with io.TeeReader.
func Verify(ctx context.Context, r io.Reader, limits Limits) (*Verified, error) {
	in, err := Begin(r, limits)
	if err != nil {
		return nil, err
	}
	return in.Finish(ctx, Discard)
}

// Sum returns the SHA-256 of the whole stream.
func (v *Verified) Sum() [sha256.Size]byte { return v.sum }

// Incoming is a stream of which only the header has been read. That is not verified yet, and lacks the IDs and the block size.
type Incoming struct {
	Header
	d      *decoder
	limits Limits
}

// Begin is the first half of Verify.
func Begin(r io.Reader, limits Limits) (*Incoming, error) {
	d := newDecoder(r)
	if err := d.header(min(cmp.Or(limits.MaxSize, maxSize), maxSize)); err != nil {
		return nil, err
	}
	return &Incoming{d.seen.Header, d, limits}, nil
}

// Finish is the second half of Verify. It makes the changes before it can know that they
// are sound, so the target must be one that the caller throws away after an error.
func (in *Incoming) Finish(ctx context.Context, target Target) (*Verified, error) {
	if err := in.d.rest(ctx, target); err != nil {
		return nil, err
	}
	if !in.d.seen.HasTrailer && !in.limits.AllowNoTrailer {
		return nil, ErrNoTrailer
	}
	return &in.d.seen, nil
}

// Apply reads the verified stream again from r, and makes its changes to a target of at
// least v.Size bytes. The caller flushes the target afterwards.
//
// holds is the snapshot that the target equals, or zero if it is blank. It is held against
// the stream's base by ID, or by name if there is no trailer. Nobody else may be able to
// change r: that is found, but perhaps only after the target was written.
// An Apply that was cut short can be run again on the same target.
func (v *Verified) Apply(ctx context.Context, r io.Reader, target Target, holds Snapshot) error {
	switch {
	case v.Whole() && holds != Snapshot{}:
		return fmt.Errorf("%w: a whole stream needs a blank disk", ErrWrongBase)
	case v.HasTrailer && holds.ID != v.From.ID, !v.HasTrailer && holds.Name != v.From.Name:
		return fmt.Errorf("%w, which is the snapshot %q with the ID %q", ErrWrongBase, v.From.Name, v.From.ID)
	}
	changed := fmt.Errorf("%w: it is not the one that was verified", ErrDamaged)
	d := newDecoder(r)
	if err := d.header(maxSize); err != nil {
		return err
	}
	if d.seen.Size != v.Size || d.seen.From.Name != v.From.Name || d.seen.To.Name != v.To.Name {
		return changed
	}
	if err := d.rest(ctx, target); err != nil {
		return err
	}
	if d.seen.sum != v.sum {
		return changed
	}
	return nil
}

// Discard is a Target that drops all changes.
var Discard Target = discard{}

type discard struct{}

func (discard) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }
func (discard) Zero(_, _ int64) error                  { return nil }

// decoder reads a stream once. After its first error, reads do nothing and give zeros.
type decoder struct {
	in       *bufio.Reader
	sum      hash.Hash
	position int64
	err      error
	next     tag // read, and not yet handled
	seen     Verified
}

func newDecoder(r io.Reader) *decoder {
	return &decoder{in: bufio.NewReaderSize(r, 64<<10), sum: sha256.New()}
}

func (d *decoder) fail(err error) { d.err = cmp.Or(d.err, err) }

func (d *decoder) damaged(why string) {
	d.fail(fmt.Errorf("%w at byte %d: %s", ErrDamaged, d.position, why))
}

func (d *decoder) fill(p []byte) []byte {
	if d.err != nil {
		return p
	}
	n, err := io.ReadFull(d.in, p)
	d.sum.Write(p[:n])
	d.position += int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		d.damaged("it ends too soon")
	}
	d.fail(err)
	return p
}

func (d *decoder) take(n int) []byte { return d.fill(make([]byte, n)) }
func (d *decoder) uint32() uint32    { return binary.LittleEndian.Uint32(d.take(4)) }
func (d *decoder) uint64() uint64    { return binary.LittleEndian.Uint64(d.take(8)) }
func (d *decoder) advance()          { d.next = tag(d.take(1)[0]) }

func (d *decoder) text() string {
	n := d.uint32()
	if n > maxText {
		d.damaged(fmt.Sprintf("a name has %d bytes", n))
		return ""
	}
	return string(d.take(int(n)))
}

func (d *decoder) atEnd() bool {
	_, err := d.in.Peek(1)
	if !errors.Is(err, io.EOF) {
		d.fail(err)
	}
	return err != nil
}

// header reads the banner and the records that describe the stream, which come in any order.
func (d *decoder) header(largest int64) error {
	switch string(d.take(len(banner))) {
	case banner:
	case "rbd diff v2\n":
		return errors.New("the stream has version 2 of the rbd diff format, and srptd reads version 1")
	default:
		d.damaged(`it does not start with "rbd diff v1"`)
	}
	had := map[tag]bool{}
	for d.advance(); d.err == nil && (d.next == tagFrom || d.next == tagTo || d.next == tagSize); d.advance() {
		if had[d.next] {
			d.damaged(fmt.Sprintf("the record %q is repeated", d.next))
		}
		had[d.next] = true
		switch d.next {
		case tagFrom:
			d.seen.From.Name = d.text()
			if d.seen.From.Name == "" {
				d.damaged("its base has no name")
			}
		case tagTo:
			d.seen.To.Name = d.text()
		default:
			size := d.uint64()
			if size > uint64(largest) {
				d.fail(fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrTooLarge, size, largest))
			}
			d.seen.Size = int64(size)
		}
	}
	if !had[tagSize] {
		d.damaged("it does not give the disk's size")
	}
	return d.err
}

// rest reads all that follows the header.
func (d *decoder) rest(ctx context.Context, target Target) error {
	buffer := make([]byte, min(chunk, d.seen.Size))
	for d.err == nil && d.next != tagEnd {
		d.fail(ctx.Err())
		d.record(ctx, target, buffer)
		d.advance()
	}
	if d.err == nil && !d.atEnd() {
		d.trailer()
	}
	d.sum.Sum(d.seen.sum[:0])
	return d.err
}

func (d *decoder) record(ctx context.Context, target Target, buffer []byte) {
	if d.next != tagData && d.next != tagZeros {
		d.damaged(fmt.Sprintf("%q is not a record of data", d.next))
	}
	offset, length, size := d.uint64(), d.uint64(), uint64(d.seen.Size)
	switch {
	case offset > size || length > size-offset:
		d.damaged(fmt.Sprintf("%d bytes at %d are outside a disk of %d", length, offset, size))
	case length > size-uint64(d.seen.DataBytes+d.seen.ZeroBytes):
		d.damaged("its records cover more bytes than the disk has")
	case d.position > 2*d.seen.Size+1<<20:
		d.damaged("it has too many records for its disk")
	}
	if d.err != nil || length == 0 {
		return
	}
	e := Extent{int64(offset), int64(length)}
	if d.next == tagZeros {
		d.seen.ZeroBytes += e.Length
		d.fail(target.Zero(e.Offset, e.Length))
		return
	}
	d.seen.DataBytes += e.Length
	for at := e.Offset; at < e.End() && d.err == nil; at += chunk {
		data := d.fill(buffer[:min(chunk, e.End()-at)])
		if d.err == nil {
			_, err := target.WriteAt(data, at)
			d.fail(cmp.Or(err, ctx.Err()))
		}
	}
}

func (d *decoder) trailer() {
	if string(d.take(len(trailerBanner))) != trailerBanner {
		d.damaged("what follows its end record is not srptd's trailer")
	}
	if version := d.uint32(); version != trailerVersion {
		d.fail(fmt.Errorf("the stream's trailer has version %d, and this srptd reads version %d", version, trailerVersion))
	}
	d.seen.From.ID = d.text()
	d.seen.To.ID = d.text()
	d.seen.BlockSize = int(d.uint32())
	want := d.sum.Sum(nil)
	switch {
	case !bytes.Equal(d.take(sha256.Size), want):
		d.damaged("its checksum is wrong")
	case d.seen.To.ID == "" || (d.seen.From.ID == "") != (d.seen.From.Name == ""):
		d.damaged("its trailer and its header name different snapshots")
	case !isBlockSize(d.seen.BlockSize):
		d.damaged(fmt.Sprintf("its disk has %d-byte blocks", d.seen.BlockSize))
	case !d.atEnd():
		d.damaged("more follows its trailer")
	}
	d.seen.HasTrailer = true
}
