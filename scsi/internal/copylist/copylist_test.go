package copylist_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi/internal/copylist"
)

// FuzzParse checks that every field of an accepted list is where it is said to be.
func FuzzParse(f *testing.F) {
	const maxSegments, targetLength, segmentLength = 64, 32, 28
	be, segment := binary.BigEndian, scsitest.Segment{From: 3, To: 9, Blocks: 5}
	for _, count := range []int{0, 1, maxSegments, maxSegments + 1} {
		f.Add(scsitest.Sector.ExtendedCopy(scsitest.NAA("a"), scsitest.NAA("b"), slices.Repeat([]scsitest.Segment{segment}, count)...).Out)
	}
	f.Fuzz(func(t *testing.T, list []byte) {
		if len(list) < copylist.HeaderLength {
			return
		}
		segments, problem := copylist.Parse(list)
		if problem.Failed() {
			return
		}
		if len(segments) > maxSegments || len(segments)*segmentLength != int(be.Uint32(list[8:])) {
			t.Fatalf("%d segments", len(segments))
		}
		for _, s := range segments {
			for _, side := range []copylist.Side{s.From, s.To} {
				target := copylist.HeaderLength + targetLength*int(be.Uint16(list[side.TargetField:]))
				if s.Blocks != be.Uint16(list[s.BlocksField:]) || side.LBA != be.Uint64(list[side.LBAField:]) ||
					side.Target != nil && side.Target.Offset != target {
					t.Fatalf("%+v is not what the list says", s)
				}
			}
		}
	})
}
