package convert

import (
	"errors"
	"io"
)

// headSize covers all that makes qemu-img look for another file.
const headSize = 64 << 10

// source is an image's file as qemu-img sees it.
type source struct {
	file io.ReaderAt
	size int64
	// head is read once, so qemu-img gets the bytes that were checked even if the file changes.
	head []byte
	// hideEnd is for formats in which qemu-img would take what lies past the end of a cut file for zeros.
	// It is told that the file is endless, so it asks for those bytes, and is refused.
	hideEnd bool
}

func newSource(file interface {
	io.ReaderAt
	io.Seeker
}) (source, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return source{}, err
	}
	head := make([]byte, headSize)
	if _, err := file.ReadAt(head[:min(size, headSize)], 0); err != nil && !errors.Is(err, io.EOF) {
		return source{}, err
	}
	return source{file: file, size: size, head: head}, nil
}

func (s *source) shownSize() int64 {
	if s.hideEnd {
		return 1 << 56
	}
	return s.paddedSize()
}

func (s *source) paddedSize() int64 { return (s.size + sector - 1) &^ (sector - 1) }

const errCut = refusal("it refers to bytes past its end, so it is cut short or damaged")

// ReadAt pads the last sector with zeros. It also pads a read from the start, since that is how qemu-img looks for a header.
func (s *source) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > 0 && offset > s.paddedSize()-int64(len(p)) {
		return 0, errCut
	}
	stored := p[:max(0, min(int64(len(p)), s.size-offset))]
	clear(p[len(stored):])
	n, err := s.file.ReadAt(stored, offset)
	switch {
	case n < len(stored) && errors.Is(err, io.EOF):
		return 0, errCut
	case n < len(stored):
		return 0, err
	case offset < headSize:
		copy(p, s.head[offset:])
	}
	return len(p), nil
}

func (s *source) read(offset int64, length int) ([]byte, error) {
	p := make([]byte, length)
	_, err := s.ReadAt(p, offset)
	return p, err
}
