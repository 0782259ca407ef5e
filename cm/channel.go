package cm

// #include "glue.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/verbs"
)

// Channel carries the events of listeners and connections. One goroutine calls
// their handlers, in order; an event may still be delivered after Close.
type Channel struct {
	channel *C.struct_rdma_event_channel
	file    *os.File
	// service is the type of service, or 0. It is set before there is an ID.
	service uint8

	mu  sync.Mutex
	ids map[*C.struct_rdma_cm_id]*ID
}

// OpenChannel opens the kernel's connection manager. It needs at least one device.
func OpenChannel() (*Channel, error) {
	devices, err := Devices()
	if err != nil {
		return nil, err
	}
	if len(devices) == 0 {
		return nil, verbs.WhyNoDevice()
	}
	if err := checkManager(); err != nil {
		return nil, err
	}
	c := &Channel{ids: map[*C.struct_rdma_cm_id]*ID{}}
	err = onLibraryThread(func() (err error) {
		c.channel, err = C.rdma_create_event_channel()
		if c.channel == nil {
			return explainManager(result(-1, err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := c.watch(); err != nil {
		c.Close()
		return nil, fmt.Errorf("watch %s: %w", managerNode, err)
	}
	return c, nil
}

// SetTypeOfService marks what accepted connections send on RoCE and iWARP, in place of the peer's
// or the driver's choice. Call it before Listen. On InfiniBand the subnet manager chooses.
func (c *Channel) SetTypeOfService(service uint8) { c.service = service }

func (c *Channel) watch() error {
	if err := unix.SetNonblock(int(c.channel.fd), true); err != nil {
		return err
	}
	fd, err := unix.FcntlInt(uintptr(c.channel.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	c.file = os.NewFile(uintptr(fd), managerNode)
	raw, err := c.file.SyscallConn()
	if err != nil {
		return err
	}
	go c.dispatch(raw)
	return nil
}

func (c *Channel) dispatch(raw syscall.RawConn) {
	for {
		var id *ID
		var event Event
		err := raw.Read(func(uintptr) bool {
			// Apart from EAGAIN, it fails only when memory is short. The next event brings another try.
			return onLibraryThread(func() (err error) {
				id, event, err = c.takeEvent()
				return err
			}) == nil
		})
		if err != nil {
			return
		}
		if handle := id.handler(); handle != nil && event.Kind != 0 {
			handle(event)
		} else if event.Request != nil {
			event.Request.Close()
		}
	}
}

// takeEvent finds the event's ID before acknowledging it: until then the ID
// cannot be destroyed, so its address cannot have been reused.
func (c *Channel) takeEvent() (*ID, Event, error) {
	var raw *C.struct_rdma_cm_event
	if rc, err := C.rdma_get_cm_event(c.channel, &raw); rc != 0 {
		return nil, Event{}, result(rc, err)
	}
	defer C.rdma_ack_cm_event(raw)
	event, owner := decodeEvent(raw), raw.id
	if event.Kind == EventRequest {
		event.Request, owner = c.adopt(raw.id, nil), raw.listen_id
		event.Request.route = routeOf(raw.id)
	}
	c.mu.Lock()
	id := c.ids[owner]
	c.mu.Unlock()
	if id != nil && (event.Kind == eventAddress || event.Kind == EventResolved) {
		id.setRoute(routeOf(owner))
	}
	return id, event, nil
}

func (c *Channel) adopt(raw *C.struct_rdma_cm_id, handle func(Event)) *ID {
	id := &ID{channel: c, id: raw, handle: handle}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ids[raw] = id
	return id
}

func (c *Channel) newID(addr Address, handle func(Event)) (*ID, error) {
	var space C.enum_rdma_port_space = C.RDMA_PS_TCP
	if addr.Native() {
		space = C.RDMA_PS_IB
	}
	var raw *C.struct_rdma_cm_id
	err := onLibraryThread(func() error {
		rc, err := C.rdma_create_id(c.channel, &raw, nil, space)
		return result(rc, err)
	})
	if err != nil {
		return nil, err
	}
	return c.adopt(raw, handle), nil
}

// Close closes the channel and any IDs that are left on it.
func (c *Channel) Close() {
	if c.file != nil && errors.Is(c.file.Close(), os.ErrClosed) { // waits for a read in progress
		return
	}
	c.mu.Lock()
	left := c.ids
	c.ids = nil
	c.mu.Unlock()
	for _, id := range left {
		id.Close()
	}
	C.rdma_destroy_event_channel(c.channel)
}
