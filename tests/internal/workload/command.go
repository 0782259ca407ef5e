package workload

import (
	"context"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const blocksPerPage = PageSize / int(scsitest.Sector)

// LBA is the extent's first block of 512 bytes.
func (e Extent) LBA() uint64 { return uint64(e.First * blocksPerPage) }

func (e Extent) blocks() uint32 { return uint32(e.Pages * blocksPerPage) }

// Read reads the extent. Like the other commands, it takes the disk for the LUN.
func (e Extent) Read() scsitest.Request {
	return scsitest.Sector.Read(e.LBA(), e.blocks()).On(scsi.LUN(e.Disk))
}

// Write writes a version. Zeros is written by UNMAP, which has no FUA bit.
func (e Extent) Write(v Version, fua bool) scsitest.Request {
	if v == Zeros {
		return scsitest.Unmap(scsitest.Range{LBA: e.LBA(), Blocks: e.blocks()}).On(scsi.LUN(e.Disk))
	}
	r := scsitest.Sector.Write(e.LBA(), e.Data(v)).On(scsi.LUN(e.Disk))
	if fua {
		r.CDB[1] |= 0x08
	}
	return r
}

// Persistent sets APTPL in a PERSISTENT RESERVE OUT.
func Persistent(r scsitest.Request) scsitest.Request {
	r.Out[20] |= 0x01
	return r
}

// Command is a request on its way.
type Command struct {
	Task *initiator.Task
	// Data holds the data-in once the task has been awaited.
	Data []byte
}

// Start sends a request.
func Start(ctx context.Context, c *initiator.Channel, r scsitest.Request) (Command, error) {
	request, data := initiator.Request{LUN: initiator.LUN(int(r.LUN))}, r.Out
	copy(request.CDB[:], r.CDB)
	if len(r.Out) > 0 {
		request.Direction = initiator.DataOut
	} else if r.In > 0 {
		request.Direction, data = initiator.DataIn, make([]byte, r.In)
	}
	task, err := c.Start(ctx, request, data)
	return Command{task, data}, err
}

// Do performs a request that must succeed, and returns its data-in.
func Do(ctx context.Context, c *initiator.Channel, r scsitest.Request) ([]byte, error) {
	command, err := Start(ctx, c, r)
	if err != nil {
		return nil, err
	}
	result, err := c.Await(ctx, command.Task)
	if err != nil {
		return nil, err
	}
	return command.Data[:result.Moved], result.Err()
}
