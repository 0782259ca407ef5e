package stream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Image is a disk that does not change while it is read. A *bytes.Reader is one.
type Image interface {
	io.ReaderAt
	Size() int64
}

// Target is what changes are applied to.
type Target interface {
	io.WriterAt
	// Zero makes a range read as zeros, as a hole if it can. The range may have any alignment.
	Zero(offset, length int64) error
}

// Blank is an image of zeros: the base of a whole stream.
var Blank Image = bytes.NewReader(nil)

// Diff is the way from one image to another.
type Diff struct {
	// Data is the image to arrive at.
	Data Image
	// Extents cover at least all that differs, in any order. Nothing else is read.
	Extents []Extent
	// Base is the image to start from, and counts as zeros beyond its end. Blocks that
	// are the same in it are left out. If it is nil, all of Extents counts as changed.
	Base Image
	// Confirm, if set, is called after the last read. An error from it means that what was
	// read cannot be trusted, and a stream then gets no end.
	Confirm func() error
}

type change int

const (
	unchanged change = iota
	toZeros
	toData
)

var zeroBlock [block]byte

// CopyTo makes the changes to a target that equals the base.
func (d Diff) CopyTo(ctx context.Context, target Target) error {
	if slices.ContainsFunc(d.Extents, func(e Extent) bool { return e.Offset < 0 || e.Length < 0 }) {
		return errors.New("an extent has a negative offset or length")
	}
	data, base := make([]byte, chunk), []byte(nil)
	if d.Base != nil {
		base = make([]byte, chunk)
	}
	for _, e := range Merge(d.Data.Size(), d.Extents...) {
		for offset := e.Offset; offset < e.End(); {
			if err := ctx.Err(); err != nil {
				return err
			}
			n := min(chunk-offset%chunk, e.End()-offset)
			if err := readPadded(d.Data, data[:n], offset); err != nil {
				return fmt.Errorf("read the snapshot at byte %d: %w", offset, err)
			}
			if d.Base != nil {
				if err := readPadded(d.Base, base[:n], offset); err != nil {
					return fmt.Errorf("read the base at byte %d: %w", offset, err)
				}
			}
			if err := copyRuns(target, offset, data[:n], base); err != nil {
				return err
			}
			offset += n
		}
	}
	if d.Confirm != nil {
		return d.Confirm()
	}
	return nil
}

// readPadded fills p, with zeros beyond the image's size. An image that ends before its size is an error.
func readPadded(image Image, p []byte, offset int64) error {
	want := int(max(0, min(int64(len(p)), image.Size()-offset)))
	clear(p[want:])
	if want == 0 {
		return nil
	}
	n, err := image.ReadAt(p[:want], offset)
	switch {
	case n == want:
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	}
	return err
}

// copyRuns makes one call for each run of blocks that changed in the same way.
func copyRuns(target Target, offset int64, data, base []byte) error {
	start, run := 0, unchanged
	flush := func(end int) (err error) {
		switch run {
		case toZeros:
			err = target.Zero(offset+int64(start), int64(end-start))
		case toData:
			_, err = target.WriteAt(data[start:end], offset+int64(start))
		}
		return err
	}
	for i := 0; i < len(data); {
		end := min(len(data), i+block-int((offset+int64(i))%block))
		kind := toData
		if base != nil && bytes.Equal(data[i:end], base[i:end]) {
			kind = unchanged
		} else if bytes.Equal(data[i:end], zeroBlock[:end-i]) {
			kind = toZeros
		}
		if kind != run {
			if err := flush(i); err != nil {
				return err
			}
			start, run = i, kind
		}
		i = end
	}
	return flush(len(data))
}
