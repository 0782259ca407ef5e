package unmaplist_test

import (
	"math"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi/internal/unmaplist"
)

// FuzzParse checks that no accepted list reaches beyond the disk or the limits.
func FuzzParse(f *testing.F) {
	for _, r := range []scsitest.Range{{LBA: 8, Blocks: 8}, {LBA: math.MaxUint64, Blocks: 2}, {Blocks: unmaplist.MaxBlocks}} {
		f.Add(scsitest.Unmap(r, r).Out, uint32(unmaplist.MaxBlocks))
	}
	f.Fuzz(func(t *testing.T, list []byte, disk uint32) {
		if len(list) < unmaplist.HeaderLength {
			return
		}
		ranges, _ := unmaplist.Parse(list, uint64(disk))
		var total uint64
		for i, r := range ranges {
			total += r.Blocks
			if r.LBA > uint64(disk) || r.LBA+r.Blocks > uint64(disk) || total > unmaplist.MaxBlocks || i >= unmaplist.MaxDescriptors {
				t.Fatalf("range %d, %+v, is accepted", i, r)
			}
		}
	})
}
