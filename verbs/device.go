// Package verbs is a thin layer over libibverbs for reliable connections:
// devices, registered memory, queues, and batched posting and polling.
//
// Objects are closed in the reverse order of their making. Posting and polling
// take one call into C for a whole batch and do not allocate.
package verbs

/*
#cgo CFLAGS: -O2 -Wall
#cgo LDFLAGS: -libverbs
#include "glue.h"
*/
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Identity names a device until it is removed. A device that is removed and added again
// keeps its name and GUID but gets a new index.
type Identity struct {
	Name  string
	GUID  uint64
	Index int
}

// Limits are what a device advertises.
type Limits struct {
	Ports int
	// IncomingReads and OutgoingReads are the RDMA READ depths of a queue pair.
	IncomingReads, OutgoingReads int
	// Work, CQ and SRQ are the longest queues. SRQ is 0 if there are none.
	Work, CQ, SRQ int
	// Vectors is the number of completion interrupts.
	Vectors int
}

// Device is an open adapter with one protection domain.
type Device struct {
	identity Identity
	limits   Limits
	iwarp    bool
	vendor   uint32
	context  *C.struct_ibv_context
	pd       *C.struct_ibv_pd
	events   *os.File
	handle   func(Event)

	mu       sync.Mutex
	handlers map[unsafe.Pointer]func(Event) // by the C object of a queue
}

// List returns the devices that are present, which may be none.
func List() ([]Identity, error) {
	var found []Identity
	err := eachDevice(func(_ *C.struct_ibv_device, id Identity) { found = append(found, id) })
	return found, err
}

func eachDevice(visit func(*C.struct_ibv_device, Identity)) error {
	var count C.int
	list, err := C.ibv_get_device_list(&count)
	if list == nil {
		// The library also says ENOSYS when it is merely out of descriptors.
		if errors.Is(err, unix.ENOSYS) && !exists(uverbsClass) {
			return nil
		}
		return fmt.Errorf("list RDMA devices: %w", cause(err))
	}
	defer C.ibv_free_device_list(list)
	for _, dev := range unsafe.Slice(list, count) {
		visit(dev, Identify(unsafe.Pointer(dev)))
	}
	return nil
}

// Identify names a struct ibv_device that other code has from rdma-core.
func Identify(device unsafe.Pointer) Identity {
	dev := (*C.struct_ibv_device)(device)
	id := Identity{
		Name:  C.GoString(C.ibv_get_device_name(dev)),
		GUID:  binary.BigEndian.Uint64(binary.NativeEndian.AppendUint64(nil, uint64(C.ibv_get_device_guid(dev)))),
		Index: int(C.ibv_get_device_index(dev)),
	}
	// The library keeps the first name that it saw, but udev renames devices as they appear.
	if name, err := os.ReadFile(filepath.Join(uverbsClass, C.GoString(&dev.dev_name[0]), "ibdev")); err == nil {
		id.Name = strings.TrimSpace(string(name))
	}
	return id
}

// Open opens a device. Events of the device and its ports go to handle, and those
// of its queues to their own handlers, all from one goroutine. An event may still
// be delivered after its object has been closed.
func Open(id Identity, handle func(Event)) (*Device, error) {
	d := &Device{identity: id, handle: handle, handlers: map[unsafe.Pointer]func(Event){}}
	var openErr error = unix.ENODEV
	err := eachDevice(func(dev *C.struct_ibv_device, found Identity) {
		if found == id {
			d.iwarp = dev.transport_type == C.IBV_TRANSPORT_IWARP
			d.context, openErr = C.ibv_open_device(dev)
		}
	})
	if err != nil {
		return nil, err
	}
	if d.context == nil {
		return nil, openError(id.Name, cause(openErr))
	}
	if err := d.start(); err != nil {
		d.Close()
		return nil, fmt.Errorf("open RDMA device %s: %w", id.Name, err)
	}
	return d, nil
}

func (d *Device) start() error {
	var attr C.struct_ibv_device_attr
	if rc := C.ibv_query_device(d.context, &attr); rc != 0 {
		return fmt.Errorf("query limits: %w", errno(rc))
	}
	d.vendor = uint32(attr.vendor_id)
	d.limits = Limits{
		Ports:         int(attr.phys_port_cnt),
		IncomingReads: int(attr.max_qp_rd_atom),
		OutgoingReads: int(attr.max_qp_init_rd_atom),
		Work:          int(attr.max_qp_wr),
		CQ:            int(attr.max_cqe),
		Vectors:       max(1, int(d.context.num_comp_vectors)),
	}
	if attr.max_srq > 0 {
		d.limits.SRQ = int(attr.max_srq_wr)
	}
	var err error
	d.pd, err = C.ibv_alloc_pd(d.context)
	if d.pd == nil {
		return fmt.Errorf("allocate protection domain: %w", cause(err))
	}
	return d.watchEvents()
}

// Identity returns what the device was opened by.
func (d *Device) Identity() Identity { return d.identity }

// Limits returns what the device advertises. Creating an object within them may still fail.
func (d *Device) Limits() Limits { return d.limits }

// IWARP reports whether the device speaks iWARP rather than the InfiniBand transport.
func (d *Device) IWARP() bool { return d.iwarp }

// Close releases the device, also one that has failed or been removed.
func (d *Device) Close() {
	if d.events != nil {
		_ = d.events.Close() // waits for a read in progress
	}
	if d.pd != nil {
		C.ibv_dealloc_pd(d.pd)
	}
	C.ibv_close_device(d.context)
}
