package frontend

import (
	"fmt"
	"slices"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// maxDataOut is the largest transfer that the test tool makes: 65536 blocks of 4 KiB.
const maxDataOut = 256 << 20

// command is a SCSI Command PDU. All its data-out is gathered before the server sees it.
type command struct {
	*pdu
	in, out  int // the sizes of the initiator's buffers
	segment  int
	burstEnd int
	r2ts     uint32
}

func (c *conn) command(p *pdu) error {
	const reads, writes = 0x40, 0x20
	cmd := &command{pdu: p, segment: c.segmentLimit()}
	if expected := int(p.get(fieldExpected)); p.flags()&writes != 0 {
		cmd.out = expected
	} else if p.flags()&reads != 0 {
		cmd.in = expected
	}
	if cmd.out > maxDataOut || len(p.data) > cmd.out {
		return fmt.Errorf("%w: %d of %d bytes of data-out", errProtocol, len(p.data), cmd.out)
	}
	c.gather(cmd)
	return nil
}

// gather asks for the next burst of data-out, or starts the command if it has all.
func (c *conn) gather(cmd *command) {
	tag, have := cmd.get(fieldTaskTag), len(cmd.data)
	if have == cmd.out {
		delete(c.gathering, tag)
		c.start(cmd)
		return
	}
	c.gathering[tag] = cmd
	cmd.burstEnd = min(cmd.out, have+cmd.segment)
	r := cmd.reply(opReadyToGet)
	copy(r.header[8:16], cmd.header[8:])
	r.set(fieldTransferTag, tag)
	r.set(fieldSequence, cmd.r2ts)
	r.set(fieldOffset, uint32(have))
	r.set(fieldDesired, uint32(cmd.burstEnd-have))
	cmd.r2ts++
	c.send(r)
}

func (c *conn) dataOut(p *pdu) error {
	cmd := c.gathering[p.get(fieldTaskTag)]
	if cmd == nil {
		return nil // it was aborted
	}
	if offset := int(p.get(fieldOffset)); offset != len(cmd.data) || offset+len(p.data) > cmd.burstEnd {
		return fmt.Errorf("%w: data-out at offset %d was not asked for", errProtocol, offset)
	}
	cmd.data = append(cmd.data, p.data...)
	if len(cmd.data) == cmd.burstEnd {
		c.gather(cmd)
	}
	return nil
}

// attributes translates the ATTR field. The server refuses what is left.
var attributes = [8]scsi.Attribute{scsi.Simple, scsi.Simple, scsi.Ordered, scsi.HeadOfQueue, 0xff, 0xff, 0xff, 0xff}

// taskTag keeps clear of 0, which scsitest takes for no tag.
func taskTag(tag uint32) scsi.Tag { return scsi.Tag(tag) + 1 }

func (c *conn) start(cmd *command) {
	c.session.Start(scsitest.Request{
		CDB:       cmd.header[32:],
		LUN:       cmd.lun(),
		Attribute: attributes[cmd.flags()&7],
		Tag:       taskTag(cmd.get(fieldTaskTag)),
		In:        cmd.in,
		Out:       cmd.data,
		Immediate: cmd.r2ts == 0,
		OnAnswer: func(result scsitest.Result) {
			if !result.Silent {
				c.send(cmd.answer(result)...)
			}
		},
	})
}

// answer returns the Data-In PDUs, each a burst of its own, and the response.
func (cmd *command) answer(result scsitest.Result) (pdus []*pdu) {
	const overflow, underflow = 0x04, 0x02
	for piece := range slices.Chunk(result.Data, cmd.segment) {
		p := cmd.reply(opDataIn)
		p.set(fieldTransferTag, noTag)
		p.set(fieldSequence, uint32(len(pdus)))
		p.set(fieldOffset, uint32(len(pdus)*cmd.segment))
		p.data = piece
		pdus = append(pdus, p)
	}
	r := cmd.reply(opResponse)
	r.header[3] = byte(result.Status)
	r.set(fieldSequence, uint32(len(pdus))+cmd.r2ts)
	if over := result.InOverflow + result.OutOverflow; over > 0 {
		r.header[1] |= overflow
		r.set(fieldResidual, uint32(over))
	} else if under := cmd.in - len(result.Data) + cmd.out - result.Received; under > 0 {
		r.header[1] |= underflow
		r.set(fieldResidual, uint32(under))
	}
	if len(result.Sense) > 0 {
		r.data = append(be.AppendUint16(nil, uint16(len(result.Sense))), result.Sense...)
	}
	return append(pdus, r)
}
