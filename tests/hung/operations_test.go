//go:build guest

package hung

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
)

const (
	// subjectPage is what the operations work on. It begins a chunk of a thin pool.
	subjectPage = 16
	chunkPages  = 16
	// copyPage is where a copy of it goes.
	copyPage = 64
)

// operation is a command to try on a store.
type operation struct {
	name  string
	needs need
	// changes is set if it changes blocks, which a write-through disk makes durable.
	changes need
	// before, if set, is sent while the store still works, after its caches were emptied.
	before  func(*cell) scsitest.Request
	request func(*cell) scsitest.Request
	// after, if set, is what the subject page must hold afterwards, in place of its old data.
	after func(*cell) []byte
}

var (
	cachedRead = operation{name: "cached-read", before: (*cell).read, request: (*cell).read}
	coldRead   = operation{name: "cold-read", needs: needsRead, request: (*cell).read}
	write      = operation{name: "write", changes: needsChange, request: (*cell).write, after: (*cell).fresh}
	fuaWrite   = operation{name: "fua-write", needs: needsChange, after: (*cell).fresh, request: func(c *cell) scsitest.Request { return durable(c.write()) }}
	unmap      = operation{name: "unmap", changes: needsMap, after: func(*cell) []byte { return make([]byte, workload.PageSize) },
		request: func(c *cell) scsitest.Request {
			return scsitest.Unmap(scsitest.Range{LBA: c.lba(subjectPage), Blocks: chunkPages * c.pageBlocks()})
		}}
	flush = operation{name: "flush", before: (*cell).write, after: (*cell).fresh,
		request: func(*cell) scsitest.Request { return scsitest.SynchronizeCache() }}
	copyWithin = operation{name: "copy", request: func(c *cell) scsitest.Request { return c.copyTo(c.identity) }, changes: needsMap}

	operations = []operation{
		cachedRead, coldRead, write, fuaWrite, flush, unmap,
		{name: "write-same", changes: needsChange,
			request: func(c *cell) scsitest.Request {
				return scsitest.WriteSame(c.lba(subjectPage), c.pageBlocks(), c.fresh()[:c.block], false)
			},
			after: (*cell).fresh}, // Every sector of a page is the same.
		{name: "verify", needs: needsRead, request: func(c *cell) scsitest.Request { return c.block.Verify(c.lba(subjectPage), c.old()) }},
		{name: "compare-and-write", needs: needsRead, changes: needsChange,
			request: func(c *cell) scsitest.Request {
				return c.block.CompareAndWrite(c.lba(subjectPage), c.old()[:c.block], c.fresh()[:c.block])
			},
			after: func(c *cell) []byte { return slices.Concat(c.fresh()[:c.block], c.old()[c.block:]) }},
		{name: "lba-status", request: func(c *cell) scsitest.Request { return scsitest.GetLBAStatus(c.lba(subjectPage), 1) }},
		{name: "prefetch", request: func(c *cell) scsitest.Request {
			const prefetch16 = 0x90
			return scsitest.Request{CDB: scsitest.BlockCDB(prefetch16, 0, c.lba(subjectPage), c.pageBlocks())}
		}},
		copyWithin,
	}
)

// copyTo copies the subject page of one disk to the copy page of another, or of the same.
func (d identity) copyTo(other identity) scsitest.Request {
	return d.block.ExtendedCopy(d.naa, other.naa, scsitest.Segment{From: d.lba(subjectPage), To: other.lba(copyPage), Blocks: uint16(d.pageBlocks())})
}

func (d identity) pageBlocks() uint32 { return workload.PageSize / uint32(d.block) }

func (d identity) lba(page uint32) uint64 { return uint64(page * d.pageBlocks()) }

// durable sets a write's FUA bit.
func durable(r scsitest.Request) scsitest.Request {
	r.CDB[1] |= 0x08
	return r
}

// cell is an operation with a store to itself, so that it is the first to meet the hang.
type cell struct {
	operation
	cache, direct string

	lun int
	identity
	version workload.Version // of the subject page before the operation
	command *command
}

// cellsOf crosses operations with both cache modes and those values of "direct".
func cellsOf(operations []operation, directs []string) (cells []*cell) {
	for _, direct := range directs {
		for _, cache := range []string{"writethrough", "writeback"} {
			for _, o := range operations {
				cells = append(cells, &cell{operation: o, cache: cache, direct: direct, lun: firstSick + len(cells)})
			}
		}
	}
	return cells
}

func (c *cell) String() string { return fmt.Sprintf("%s/%s/direct-%s", c.name, c.cache, c.direct) }

func (c *cell) disk(path string) rig.Disk {
	return rig.Disk{Path: path, Keys: fmt.Sprintf("cache = %q\ndirect = %q", c.cache, c.direct)}
}

func (c *cell) page() workload.Extent {
	return workload.Extent{Disk: c.lun, First: subjectPage, Pages: 1}
}

func (c *cell) old() []byte { return c.page().Data(c.version) }

func (c *cell) fresh() []byte { return c.page().Data(c.version + 1) }

func (c *cell) read() scsitest.Request { return c.readPage(subjectPage) }

func (c *cell) readPage(page uint32) scsitest.Request {
	return c.block.Read(c.lba(page), c.pageBlocks()).On(scsi.LUN(c.lun))
}

func (c *cell) write() scsitest.Request { return c.writeData(c.fresh()) }

func (c *cell) writeData(data []byte) scsitest.Request {
	return c.block.Write(c.lba(subjectPage), data).On(scsi.LUN(c.lun))
}

// renew gives the subject page data that it has never held.
func (c *cell) renew(t *testing.T, host sickHost) {
	if c.cache == "writeback" { // A host's writes are cached only once it has shown that it flushes.
		host.do(t, scsitest.SynchronizeCache().On(scsi.LUN(c.lun)))
	}
	c.version += 2
	host.do(t, durable(c.writeData(c.old())))
}

// commandUnder is the cell's command, which must hang if it needs what the way denies.
func (c *cell) commandUnder(w way) *command {
	needs := c.needs
	if c.cache == "writethrough" {
		needs |= c.changes
	} else if c.name == flush.name {
		needs |= needsFlush
		if c.direct == "off" {
			needs |= needsWriteback
		}
	}
	c.command = &command{name: c.String(), request: c.request(c).On(scsi.LUN(c.lun)), mustHang: needs&w.denies != 0}
	return c.command
}

// check looks at what the command has returned, and at what it has left in the store.
func (c *cell) check(t *testing.T, host sickHost) {
	got, want := c.command.sent.Data, c.old()
	if c.after != nil {
		want = c.after(c)
	}
	switch c.name {
	case cachedRead.name, coldRead.name:
	case copyWithin.name:
		got = host.do(t, c.readPage(copyPage))
	default:
		got = host.do(t, c.read())
	}
	if !bytes.Equal(got, want) && (c.name != unmap.name || unmapsToZeros(t, host, c.lun) || !bytes.Equal(got, c.old())) {
		t.Errorf("after %s the page begins with %x, not %x", c, got[:32], want[:32])
	}
}

// unmapsToZeros reads the LBPRZ bit. Without it an unmapped block may keep its data.
func unmapsToZeros(t *testing.T, host sickHost, lun int) bool {
	readCapacity := scsitest.Request{CDB: scsitest.BlockCDB(0x9e, 0x10, 0, 32), In: 32, LUN: scsi.LUN(lun)}
	return host.do(t, readCapacity)[14]&0x40 != 0
}
