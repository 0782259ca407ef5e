// Package bsg sends SCSI commands that carry no data out, through Linux's /dev/bsg. Those nodes are
// named by a device's address, and opening one does not count as using the disk.
package bsg

import (
	"errors"
	"fmt"
	"runtime"
	"structs"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// header is struct sg_io_v4 of <linux/bsg.h>.
type header struct {
	_                             structs.HostLayout
	guard, protocol, subprotocol  uint32
	requestLen                    uint32
	request, requestTag           uint64
	_                             [3]uint32 // attribute, priority, extra
	maxResponseLen                uint32
	response                      uint64
	_                             [3]uint32 // data out, and the vector count of data in
	inLen                         uint32
	_                             uint64 // data out
	in                            uint64
	timeout, flags                uint32
	_                             uint64 // user pointer
	_                             uint32 // spare
	driverStatus, transportStatus uint32
	deviceStatus                  uint32
	_                             [3]uint32 // retry delay, info, duration
	responseLen, inResidual       uint32
	_                             uint32    // residual of data out
	_                             uint64    // generated tag
	_                             [2]uint32 // spare, padding
}

// CheckCondition is the error of a command that ended with sense data.
type CheckCondition struct{ Sense []byte } //nolint:errname // SCSI's name for it

func (c CheckCondition) Error() string { return fmt.Sprintf("CHECK CONDITION with sense % x", c.Sense) }

// ErrConflict is the error of a command that another host's reservation forbids.
var ErrConflict = errors.New("RESERVATION CONFLICT")

// Read sends a command to the node at path and returns at most size bytes. While the
// device is blocked, as in an outage, it waits, and no signal ends that.
func Read(path string, cdb []byte, size int, timeout time.Duration) ([]byte, error) {
	const sgIO, checkCondition, conflict = 0x2285, 2, 0x18
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	defer unix.Close(fd)
	data, sense := make([]byte, size), make([]byte, 96)
	var pins runtime.Pinner
	defer pins.Unpin()
	address := func(b []byte) uint64 {
		if len(b) == 0 {
			return 0
		}
		pins.Pin(&b[0])
		return uint64(uintptr(unsafe.Pointer(&b[0])))
	}
	h := header{
		guard: 'Q', timeout: uint32(timeout.Milliseconds()),
		requestLen: uint32(len(cdb)), request: address(cdb),
		maxResponseLen: uint32(len(sense)), response: address(sense),
		inLen: uint32(size), in: address(data),
	}
	switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), sgIO, uintptr(unsafe.Pointer(&h))); {
	case errno != 0:
		return nil, errno
	case h.deviceStatus == checkCondition:
		return nil, CheckCondition{sense[:min(int(h.responseLen), len(sense))]}
	case h.deviceStatus == conflict:
		return nil, ErrConflict
	case h.deviceStatus != 0:
		return nil, fmt.Errorf("SCSI status %#02x", h.deviceStatus)
	case h.transportStatus != 0 || h.driverStatus != 0:
		return nil, fmt.Errorf("the command did not reach the target (host status %#02x)", h.transportStatus)
	}
	return data[:size-int(min(h.inResidual, uint32(size)))], nil
}
