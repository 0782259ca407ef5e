package cm

// #include "glue.h"
import "C"

import (
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"unsafe"

	"github.com/srptd/srptd/verbs"
)

const (
	// retries is the most that the transport allows after a lost packet. Windows asks for 1.
	retries = 7
	// finiteRNRRetries ends a connection whose peer has stopped posting receives.
	finiteRNRRetries = 6
	// endlessRNRRetries asks the peer never to give up when we have no receive posted
	// (RNR is "receiver not ready").
	endlessRNRRetries = 7
	// shortRNRTimer has a peer that finds no receive retry after 0.64 ms, not the default 655 ms.
	shortRNRTimer = 12

	remoteAccess = C.IBV_ACCESS_REMOTE_READ | C.IBV_ACCESS_REMOTE_WRITE
)

// transition moves qp to a state, with the attributes that the kernel gives for
// it as changed by adjust. Only those in the kernel's mask take effect, which on
// iWARP leaves the depths and the move to RTS to the handshake.
func (id *ID) transition(qp *verbs.QP, state C.enum_ibv_qp_state, adjust func(*C.struct_ibv_qp_attr)) error {
	err := id.call(func(raw *C.struct_rdma_cm_id) error {
		attr := C.struct_ibv_qp_attr{qp_state: state}
		var mask C.int
		if rc, err := C.rdma_init_qp_attr(raw, &attr, &mask); rc != 0 {
			return result(rc, err)
		}
		adjust(&attr)
		rc, err := C.ibv_modify_qp((*C.struct_ibv_qp)(qp.Handle()), &attr, mask)
		return result(rc, err)
	})
	if err != nil {
		name := map[C.enum_ibv_qp_state]string{C.IBV_QPS_INIT: "INIT", C.IBV_QPS_RTR: "RTR", C.IBV_QPS_RTS: "RTS"}[state]
		return fmt.Errorf("move the queue pair to %s: %w", name, err)
	}
	return nil
}

// PrepareAccept takes a new queue pair as far towards RTS as the fabric allows
// before Accept. The depths are not held to the device's limits. On InfiniBand
// and RoCE the peer gets no access to local memory.
func (id *ID) PrepareAccept(qp *verbs.QP, depths Depths) error {
	if err := depths.check(); err != nil {
		return err
	}
	err := id.transition(qp, C.IBV_QPS_INIT, func(attr *C.struct_ibv_qp_attr) {
		if !qp.Device().IWARP() {
			attr.qp_access_flags = 0
		}
	})
	if err != nil {
		return err
	}
	service, err := id.roceService(qp.Device())
	if err != nil {
		return err
	}
	err = id.transition(qp, C.IBV_QPS_RTR, func(attr *C.struct_ibv_qp_attr) {
		attr.max_dest_rd_atomic, attr.min_rnr_timer = C.uint8_t(depths.Incoming), shortRNRTimer
		if service != 0 { // The kernel has copied the class of the peer's request.
			attr.ah_attr.grh.traffic_class = C.uint8_t(service)
		}
	})
	if err != nil {
		return fmt.Errorf("%w (incoming read depth %d)", err, depths.Incoming)
	}
	err = id.transition(qp, C.IBV_QPS_RTS, func(attr *C.struct_ibv_qp_attr) {
		attr.max_rd_atomic, attr.retry_cnt, attr.rnr_retry = C.uint8_t(floorToPowerOfTwo(depths.Outgoing)), retries, finiteRNRRetries
	})
	if err != nil {
		return fmt.Errorf("%w (outgoing read depth %d)", err, depths.Outgoing)
	}
	return nil
}

// floorToPowerOfTwo keeps mlx4 and mlx5, which round a read depth up, from sending more READs than the peer allows.
func floorToPowerOfTwo(depth int) int { return 1 << bits.Len(uint(depth)) >> 1 }

// roceService returns the channel's type of service if the ID is on a RoCE port, and otherwise 0.
func (id *ID) roceService(device *verbs.Device) (uint8, error) {
	if id.channel.service == 0 || device.IWARP() {
		return 0, nil
	}
	port, err := device.Port(id.Route().Port)
	if err != nil || !port.Ethernet {
		return 0, err
	}
	return id.channel.service, nil
}

// Accept answers a request. The depths must be those given to PrepareAccept.
func (id *ID) Accept(qp *verbs.QP, depths Depths, private []byte) error {
	return id.handshake("accept", qp, depths, private, func(raw *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) error {
		rc, err := C.rdma_accept(raw, param)
		return result(rc, err)
	})
}

// Reject refuses a request.
func (id *ID) Reject(private []byte) error {
	if len(private) > math.MaxUint8 {
		return fmt.Errorf("reject: %d bytes of private data are too many", len(private))
	}
	err := id.call(func(raw *C.struct_rdma_cm_id) error {
		rc, err := C.rdma_reject(raw, unsafe.Pointer(unsafe.SliceData(private)), C.uint8_t(len(private)))
		return result(rc, err)
	})
	if err != nil {
		return fmt.Errorf("reject: %w", err)
	}
	return nil
}

// PrepareConnect readies a new queue pair for receives, and opens it to the peer's
// RDMA READs and WRITEs.
func (id *ID) PrepareConnect(qp *verbs.QP) error {
	return id.transition(qp, C.IBV_QPS_INIT, func(attr *C.struct_ibv_qp_attr) { attr.qp_access_flags = remoteAccess })
}

// Connect sends a request. Except on a native connection, librdmacm refuses depths
// above the local device's limits.
func (id *ID) Connect(qp *verbs.QP, depths Depths, private []byte) error {
	return id.handshake("connect", qp, depths, private, func(raw *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) error {
		rc, err := C.rdma_connect(raw, param)
		return result(rc, err)
	})
}

// Establish answers EventAccepted: it takes the queue pair to RTS, with the peer's
// depths as far as the device allows, and tells the peer.
func (id *ID) Establish(qp *verbs.QP) error {
	limits := qp.Device().Limits()
	err := id.transition(qp, C.IBV_QPS_RTR, func(attr *C.struct_ibv_qp_attr) {
		attr.max_dest_rd_atomic = C.uint8_t(min(int(attr.max_dest_rd_atomic), limits.IncomingReads))
	})
	if err != nil {
		return err
	}
	err = id.transition(qp, C.IBV_QPS_RTS, func(attr *C.struct_ibv_qp_attr) {
		attr.max_rd_atomic = C.uint8_t(min(int(attr.max_rd_atomic), limits.OutgoingReads))
	})
	if err != nil {
		return err
	}
	return id.call(func(raw *C.struct_rdma_cm_id) error {
		if rc, err := C.rdma_establish(raw); rc != 0 {
			return fmt.Errorf("finish the handshake: %w", result(rc, err))
		}
		return nil
	})
}

func (id *ID) handshake(verb string, qp *verbs.QP, depths Depths, private []byte,
	send func(*C.struct_rdma_cm_id, *C.struct_rdma_conn_param) error,
) error {
	if err := depths.check(); err != nil {
		return fmt.Errorf("%s: %w", verb, err)
	}
	if len(private) > math.MaxUint8 {
		return fmt.Errorf("%s: %d bytes of private data are too many", verb, len(private))
	}
	param := C.struct_rdma_conn_param{
		responder_resources: C.uint8_t(depths.Incoming),
		initiator_depth:     C.uint8_t(depths.Outgoing),
		retry_count:         retries,
		rnr_retry_count:     endlessRNRRetries,
		qp_num:              C.uint32_t(qp.Number()),
	}
	if qp.Shared() {
		param.srq = 1
	}
	if len(private) > 0 {
		var pinner runtime.Pinner
		defer pinner.Unpin()
		pinner.Pin(&private[0])
		param.private_data, param.private_data_len = unsafe.Pointer(&private[0]), C.uint8_t(len(private))
	}
	if err := id.call(func(raw *C.struct_rdma_cm_id) error { return send(raw, &param) }); err != nil {
		return fmt.Errorf("%s: %w", verb, err)
	}
	return nil
}

func (d Depths) check() error {
	if min(d.Incoming, d.Outgoing) < 0 || max(d.Incoming, d.Outgoing) > MaxDepth {
		return fmt.Errorf("read depths %d and %d are not both within 0 to %d", d.Incoming, d.Outgoing, MaxDepth)
	}
	return nil
}

// FirstMessage passes on verbs.EventFirstMessage, which completes a handshake whose last packet was lost.
func (id *ID) FirstMessage() {
	_ = id.call(func(raw *C.struct_rdma_cm_id) error {
		C.rdma_notify(raw, C.IBV_EVENT_COMM_EST) // fails, harmlessly, if the handshake has finished meanwhile
		return nil
	})
}

// Disconnect tells the peer that the connection has ended, or answers its own
// notice. It leaves the queue pair as it is, and does nothing without a connection.
func (id *ID) Disconnect() {
	_ = id.call(func(raw *C.struct_rdma_cm_id) error {
		C.rdma_disconnect(raw)
		return nil
	})
}
