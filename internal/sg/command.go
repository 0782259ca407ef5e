package sg

import (
	"errors"
	"fmt"
	"runtime"
	"structs"
	"syscall"
	"unsafe"

	"github.com/srptd/srptd/internal/passthru"
)

// header is struct sg_io_hdr of <scsi/sg.h>.
type header struct {
	_                      structs.HostLayout
	interfaceID, direction int32
	cdbLength, senseRoom   uint8
	_                      uint16 // vector count
	dataLength             uint32
	data, cdb, sense       uintptr
	timeout                uint32
	_                      [2]uint32 // flags, pack ID
	_                      uintptr   // user pointer
	status                 uint8
	_                      [2]uint8 // masked and message status
	senseLength            uint8
	hostStatus, _          uint16 // driver status
	residual               int32
	_                      [2]uint32 // duration, info
}

const (
	directionNone, directionOut = -1, -2
	// directionIn is SG_DXFER_TO_FROM_DEV, which reads, but first copies our buffer over the kernel's.
	// Where an adapter reports no residual, a host then gets zeros, and not an earlier command's data.
	directionIn = -4

	senseRoom = 96
)

// Do implements passthru.Device.
//
// It writes the command to the descriptor and reads the answer. The ioctl SG_IO would be simpler, but any
// signal makes the kernel start that again while the first is still in the device, which writes a block twice.
// The kernel allows sg's commands no retry. It only queues again what the device or the adapter did not accept.
func (d *Device) Do(c passthru.Command) (passthru.Reply, error) {
	reply, err := d.exchange(c)
	if errors.Is(err, syscall.EPERM) {
		err = ErrNoRawIO
	}
	if err != nil {
		return passthru.Reply{}, fmt.Errorf("%s: operation code %#02x: %w", d.node.Generic, c.CDB[0], err)
	}
	return reply, nil
}

func (d *Device) exchange(c passthru.Command) (passthru.Reply, error) {
	// The kernel touches these only within our write and read, so they are free again if Close ends the wait.
	var pins runtime.Pinner
	defer pins.Unpin()
	address := func(b []byte) uintptr {
		pins.Pin(&b[0])
		return uintptr(unsafe.Pointer(&b[0]))
	}
	sense := make([]byte, senseRoom)
	h := &header{
		interfaceID: 'S', direction: directionNone, timeout: uint32(c.Timeout.Milliseconds()),
		cdbLength: uint8(len(c.CDB)), cdb: address(c.CDB), senseRoom: senseRoom, sense: address(sense),
	}
	if len(c.Data) > 0 {
		h.direction, h.dataLength, h.data = directionOut, uint32(len(c.Data)), address(c.Data)
		if !c.Out {
			h.direction = directionIn
			clear(c.Data)
		}
	}
	raw := unsafe.Slice((*byte)(unsafe.Pointer(h)), unsafe.Sizeof(*h))
	if _, err := d.generic.Write(raw); err != nil {
		return passthru.Reply{}, cause(err)
	}
	if _, err := d.generic.Read(raw); err != nil {
		// The answer may still come, and the next command would take it for its own.
		d.broken.Store(true)
		_ = d.generic.Close()
		return passthru.Reply{}, cause(err)
	}
	return h.reply(sense)
}

// hostStatuses names the kernel's DID_ codes.
var hostStatuses = map[uint16]string{
	0x01: "the device is not connected", 0x02: "the bus stayed busy", 0x03: "it timed out", 0x04: "the device is gone",
	0x05: "it was aborted", 0x06: "a parity error", 0x07: "an error of the adapter", 0x08: "a reset",
	0x0e: "the link was interrupted", 0x0f: "the link is down",
}

// reply returns the device's answer, or an error if what came back is not that.
func (h *header) reply(sense []byte) (passthru.Reply, error) {
	// Before Linux 6.1, these four repeat what the status and the sense say.
	const firstGloss, lastGloss = 0x10, 0x13
	glosses := h.hostStatus >= firstGloss && h.hostStatus <= lastGloss && h.status != passthru.Good
	switch {
	case h.hostStatus != 0 && !glosses:
		return passthru.Reply{}, fmt.Errorf("its outcome is unknown: host status %#02x %s", h.hostStatus, hostStatuses[h.hostStatus])
	case h.status == passthru.TaskAborted:
		return passthru.Reply{}, errors.New("its outcome is unknown: another initiator of the device aborted it")
	case h.status == passthru.CheckCondition && (h.senseLength == 0 || sense[0]&0x70 != 0x70):
		return passthru.Reply{}, errors.New("its outcome is unknown: it failed without sense data")
	}
	reply := passthru.Reply{Status: h.status, Moved: int(h.dataLength) - min(max(int(h.residual), 0), int(h.dataLength))}
	if h.status == passthru.CheckCondition {
		reply.Sense = sense[:min(int(h.senseLength), len(sense))]
	}
	return reply, nil
}
