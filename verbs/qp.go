package verbs

// #include "glue.h"
import "C"

import (
	"fmt"
	"structs"
	"unsafe"
)

// Opcode says what a send-queue entry does.
type Opcode uint8

// The send-queue operations.
const (
	OpSend  Opcode = C.IBV_WR_SEND
	OpWrite Opcode = C.IBV_WR_RDMA_WRITE
	OpRead  Opcode = C.IBV_WR_RDMA_READ
)

// Work is a send-queue entry with one local buffer, or none if Length is 0.
type Work struct {
	_                      structs.HostLayout
	ID, Addr, RemoteAddr   uint64
	Length, Key, RemoteKey uint32
	Op                     Opcode
	Signaled, Solicited    bool
}

// Receive is a receive-queue entry.
type Receive struct {
	_           structs.HostLayout
	ID, Addr    uint64
	Length, Key uint32
}

// These compile only if Go and C agree on the sizes.
var (
	_ [unsafe.Sizeof(Work{})]byte       = [C.sizeof_struct_glue_work]byte{}
	_ [unsafe.Sizeof(Receive{})]byte    = [C.sizeof_struct_glue_receive]byte{}
	_ [unsafe.Sizeof(Completion{})]byte = [C.sizeof_struct_glue_completion]byte{}
)

// wantedInline is the size of message to copy into the work request, which saves
// the adapter a fetch. More would enlarge every send-queue entry.
const wantedInline = 64

// QPConfig describes a queue pair.
type QPConfig struct {
	// CQ takes both send and receive completions.
	CQ *CQ
	// SRQ is nil for a pair with its own receive queue of Receives entries.
	SRQ             *SRQ
	Sends, Receives int
}

// QP is a reliable connected queue pair. Package cm takes it through its states.
type QP struct {
	device  *Device
	qp      *C.struct_ibv_qp
	number  uint32
	sending C.struct_glue_sending
	shared  bool
}

// NewQP makes a queue pair in the reset state. Its events go to handle.
func (d *Device) NewQP(cfg QPConfig, handle func(Event)) (*QP, error) {
	q, err := d.createQP(cfg, wantedInline)
	if err != nil {
		// No query tells how much a device can send inline.
		q, err = d.createQP(cfg, 0)
	}
	if err != nil {
		return nil, d.pinError(fmt.Sprintf("create a queue pair of %d send entries", cfg.Sends), err)
	}
	d.subscribe(unsafe.Pointer(q.qp), handle)
	return q, nil
}

func (d *Device) createQP(cfg QPConfig, inline C.uint32_t) (*QP, error) {
	attr := C.struct_ibv_qp_init_attr{send_cq: cfg.CQ.cq, recv_cq: cfg.CQ.cq, qp_type: C.IBV_QPT_RC}
	attr.cap.max_send_wr, attr.cap.max_send_sge, attr.cap.max_inline_data = C.uint32_t(cfg.Sends), 1, inline
	if cfg.SRQ != nil {
		attr.srq = cfg.SRQ.srq
	} else {
		attr.cap.max_recv_wr, attr.cap.max_recv_sge = C.uint32_t(cfg.Receives), 1
	}
	qp, err := C.ibv_create_qp(d.pd, &attr)
	if qp == nil {
		return nil, cause(err)
	}
	return &QP{
		device: d, qp: qp, number: uint32(qp.qp_num), shared: cfg.SRQ != nil,
		sending: d.sending(min(inline, attr.cap.max_inline_data)),
	}, nil
}

// The vendor IDs of the kernel's siw driver, and of bnxt_re's adapters.
const (
	softIWARPVendor = 0x626d74
	broadcomVendor  = 0x14e4
)

// sending makes siw keep the rule that a completion proves all earlier work done.
// Left alone it corrupts data in two ways: it completes a SEND or WRITE ahead of
// earlier READs, which a fence prevents, and it leaves an unsignaled WRITE's pages
// with TCP beyond any later completion, whereas it copies those of a signaled one.
func (d *Device) sending(inline C.uint32_t) C.struct_glue_sending {
	how := C.struct_glue_sending{max_inline: inline}
	if d.vendor == softIWARPVendor {
		how.send_flags, how.write_flags = C.IBV_SEND_FENCE, C.IBV_SEND_FENCE|C.IBV_SEND_SIGNALED
	}
	// Broadcom's adapters have refused a request with no room for an SGE, and since 2021 their
	// driver leaves none. Others do not get an empty SGE, which some take for 2 GiB.
	if d.vendor == broadcomVendor {
		how.empty_sges = 1
	}
	return how
}

// Device returns the device that the pair was made on.
func (q *QP) Device() *Device { return q.device }

// Number names the pair on its device.
func (q *QP) Number() uint32 { return q.number }

// Shared reports whether the pair receives from an SRQ.
func (q *QP) Shared() bool { return q.shared }

// Handle returns the pair's struct ibv_qp, for other code that calls rdma-core.
func (q *QP) Handle() unsafe.Pointer { return unsafe.Pointer(q.qp) }

// Post posts the batch to the send queue. After an error, part of it may have been posted.
// On Soft-iWARP every WRITE is signaled.
func (q *QP) Post(batch []Work) error {
	if rc := run(C.glue_post_send, &call{queue: unsafe.Pointer(q.qp), batch: first(batch), count: C.int(len(batch)), how: q.sending}); rc != 0 {
		return fmt.Errorf("post to the send queue: %w", errno(rc))
	}
	return nil
}

// PostReceives posts the batch to the pair's own receive queue.
func (q *QP) PostReceives(batch []Receive) error {
	return postReceives(C.glue_post_receive, unsafe.Pointer(q.qp), batch)
}

func postReceives(function, queue unsafe.Pointer, batch []Receive) error {
	if rc := run(function, &call{queue: queue, batch: first(batch), count: C.int(len(batch))}); rc != 0 {
		return fmt.Errorf("post to the receive queue: %w", errno(rc))
	}
	return nil
}

// Flush puts the pair in the error state, in which its outstanding work completes with an error.
func (q *QP) Flush() {
	attr := C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}
	C.ibv_modify_qp(q.qp, &attr, C.IBV_QP_STATE) // any state allows this, so only a dead device refuses
}

// Close destroys the pair, which may discard completions that have not been polled.
func (q *QP) Close() {
	if q.qp == nil {
		return
	}
	q.device.unsubscribe(unsafe.Pointer(q.qp))
	C.ibv_destroy_qp(q.qp)
	q.qp = nil
}

// SRQ is a receive queue that queue pairs share.
type SRQ struct {
	device *Device
	srq    *C.struct_ibv_srq
}

// NewSRQ makes a shared receive queue. Its failure goes to handle.
func (d *Device) NewSRQ(entries int, handle func(Event)) (*SRQ, error) {
	var attr C.struct_ibv_srq_init_attr
	attr.attr.max_wr, attr.attr.max_sge = C.uint32_t(entries), 1
	srq, err := C.ibv_create_srq(d.pd, &attr)
	if srq == nil {
		return nil, d.pinError(fmt.Sprintf("create a shared receive queue of %d entries", entries), err)
	}
	d.subscribe(unsafe.Pointer(srq), handle)
	return &SRQ{device: d, srq: srq}, nil
}

// PostReceives posts the batch. After an error, part of it may have been posted.
func (q *SRQ) PostReceives(batch []Receive) error {
	return postReceives(C.glue_post_shared, unsafe.Pointer(q.srq), batch)
}

// Close destroys the queue.
func (q *SRQ) Close() {
	if q.srq == nil {
		return
	}
	q.device.unsubscribe(unsafe.Pointer(q.srq))
	C.ibv_destroy_srq(q.srq)
	q.srq = nil
}
