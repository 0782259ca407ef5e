package convert

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// copyRaw needs no qemu-img. It reads only what the file system says is data.
func (i *Image) copyRaw(ctx context.Context, volume io.WriterAt) error {
	const batch = 4096
	diff := stream.Diff{Data: io.NewSectionReader(i.file, 0, i.Size)}
	for offset := int64(0); offset < i.Size; {
		extent := i.nextData(offset)
		diff.Extents, offset = append(diff.Extents, extent), extent.End()
		if len(diff.Extents) == batch || offset >= i.Size {
			if err := diff.CopyTo(ctx, blank{volume}); err != nil {
				return err
			}
			diff.Extents = nil
		}
	}
	return nil
}

// nextData returns the first run of data from an offset on, or all the rest where holes cannot be found.
func (i *Image) nextData(offset int64) stream.Extent {
	start, err := i.file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return stream.Extent{Offset: i.Size}
	}
	end, holeErr := i.file.Seek(start, unix.SEEK_HOLE)
	if err != nil || holeErr != nil || start < offset || end <= start {
		return stream.Extent{Offset: offset, Length: i.Size - offset}
	}
	return stream.Extent{Offset: start, Length: end - start}
}

// blank is a volume that reads as zeros already.
type blank struct{ io.WriterAt }

func (blank) Zero(int64, int64) error { return nil }
