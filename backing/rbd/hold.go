//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"syscall"
	"time"
	"unsafe"
)

// Ceph's quiesce covers one snapshot of one image, and lasts as long as Ceph likes. A hold is the same
// pause on notices of our own: it spans any number of snapshots, and each store ends it on its own
// clock. librbd answers these notices, whose kinds it does not know, and does nothing else.
const (
	holdNotice    noticeKind = 0x73720001
	releaseNotice noticeKind = 0x73720002
)

// Hold makes every store of the image, this one included, hold its changes for at most limit, which is
// under a minute. It returns the addresses of those that do and have no change in flight. The ID is
// random. A store that was not open when Hold was called holds nothing.
func (p *Peers) Hold(id [24]byte, limit time.Duration) (holding []string, err error) {
	if limit <= 0 || limit.Milliseconds() >= math.MaxUint16 {
		return nil, fmt.Errorf("a hold cannot last %s", limit)
	}
	return p.notify(holdNotice, id, limit, max(limit*2/3, noticeTimeout))
}

// Release ends a hold, and returns the addresses of the stores that have kept it until now. Each
// reads the image's header before it sends another change, so it knows of all snapshots made meanwhile.
func (p *Peers) Release(id [24]byte) (held []string, err error) {
	return p.notify(releaseNotice, id, 0, 2*noticeTimeout)
}

// notify is the reverse of decodeNotice. It returns the answers that are not empty.
func (p *Peers) notify(kind noticeKind, id snapshotID, limit, wait time.Duration) (answers []string, err error) {
	body := append(binary.LittleEndian.AppendUint32(nil, uint32(kind)), id[:]...)
	body = binary.LittleEndian.AppendUint16(body, uint16(limit.Milliseconds()+1))
	message := append(binary.LittleEndian.AppendUint32([]byte{1, 1}, uint32(len(body))), body...)
	var (
		reply                         *C.char
		length, ackCount, silentCount C.size_t
		acks                          *C.struct_notify_ack_t
		silent                        *C.struct_notify_timeout_t
	)
	timeout := C.uint64_t(wait.Truncate(time.Second).Milliseconds())
	err = errorOf(C.rados_notify2(p.client.io, text(p.header), bytesOf(message), C.int(len(message)), timeout, &reply, &length))
	defer C.rados_buffer_free(reply)
	if err == nil || errors.Is(err, syscall.ETIMEDOUT) && length != 0 {
		err = errorOf(C.rados_decode_notify_response(reply, length, &acks, &ackCount, &silent, &silentCount))
	}
	if err != nil {
		return nil, fmt.Errorf("notifying the watchers of RADOS object %s: %w", p.header, err)
	}
	defer C.rados_free_notify_response(acks, ackCount, silent)
	for _, ack := range unsafe.Slice(acks, ackCount) {
		if ack.payload_len != 0 {
			answers = append(answers, C.GoStringN(ack.payload, C.int(ack.payload_len)))
		}
	}
	return answers, nil
}
