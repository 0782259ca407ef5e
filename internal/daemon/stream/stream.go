// Package stream writes and reads backups of a disk, whole or incremental, in version 1
// of Ceph's "rbd diff" format. Numbers are little-endian, and a text is a 32-bit length
// followed by its bytes.
//
//	"rbd diff v1\n"
//	'f' text                    the name of the base snapshot; only in an increment
//	't' text                    the name of the snapshot
//	's' size:64                 the disk's size at that snapshot
//	'w' offset:64 length:64 …   data
//	'z' offset:64 length:64     zeros
//	'e'                         the end
//
// That format has no checksum and no block size, and names can be used again. So a trailer follows
// the end record, where "rbd import-diff" has stopped reading:
//
//	"srptd trailer\n" version:32
//	text                        the ID of the base snapshot; empty in a whole stream
//	text                        the ID of the snapshot
//	block:32                    the disk's block size: 512, 4096, or 0 if it is not known
//	32 bytes                    SHA-256 of every byte before these, from "rbd diff" on
//
// The checksum finds damage. It does not show who wrote the stream.
package stream

import (
	"cmp"
	"errors"
	"slices"
)

const (
	banner         = "rbd diff v1\n"
	trailerBanner  = "srptd trailer\n"
	trailerVersion = 1

	// maxText is the longest name that rbd reads.
	maxText = 4096
	// chunk is the most that is read, compared or written at once.
	chunk = 1 << 20
	// block is the unit in which zeros and differences are found.
	block = 4096
)

type tag byte

const (
	tagFrom  tag = 'f'
	tagTo    tag = 't'
	tagSize  tag = 's'
	tagData  tag = 'w'
	tagZeros tag = 'z'
	tagEnd   tag = 'e'
)

// The errors that callers tell apart, with errors.Is.
var (
	ErrDamaged   = errors.New("the stream is cut or damaged")
	ErrNoTrailer = errors.New("the stream has no checksum: another program wrote it, or it was cut at its end record")
	ErrTooLarge  = errors.New("the stream's disk is too large")
	ErrWrongBase = errors.New("the destination is not the stream's base")
)

// Snapshot says which snapshot a stream starts from or leads to.
type Snapshot struct {
	Name string // what people and rbd call it
	ID   string // never used for another; empty in a stream without a trailer
}

// Header describes a stream.
type Header struct {
	From Snapshot // zero in a whole stream
	To   Snapshot
	Size int64 // of the disk at To, in bytes
	// BlockSize is what the disk's partitions and file systems count in. It is 0 if the stream does not say.
	BlockSize int
}

func isBlockSize(n int) bool { return n == 0 || n == 512 || n == 4096 }

// Whole reports whether the stream starts from a blank disk.
func (h Header) Whole() bool { return h.From == Snapshot{} }

// Extent is a range of a disk, in bytes.
type Extent struct{ Offset, Length int64 }

// End is the first byte after the extent.
func (e Extent) End() int64 { return e.Offset + e.Length }

// Merge returns the bytes below size that any of the extents covers, in order and
// in as few extents as possible.
func Merge(size int64, extents ...Extent) []Extent {
	var merged []Extent
	byOffset := func(a, b Extent) int { return cmp.Compare(a.Offset, b.Offset) }
	for _, e := range slices.SortedFunc(slices.Values(extents), byOffset) {
		e.Length = min(e.Length, size-e.Offset)
		switch last := len(merged) - 1; {
		case e.Length <= 0:
		case last >= 0 && e.Offset <= merged[last].End():
			merged[last].Length = max(merged[last].End(), e.End()) - merged[last].Offset
		default:
			merged = append(merged, e)
		}
	}
	return merged
}
