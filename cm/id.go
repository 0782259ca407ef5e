package cm

// #include "glue.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/verbs"
)

// backlog is the most requests that wait for a listener's handler; the kernel may lower it.
const backlog = 1024

// ID is a listener or one end of a connection. It is safe for concurrent use;
// after Close its methods fail with net.ErrClosed.
type ID struct {
	channel *Channel

	callMu sync.Mutex           // held across calls into the library
	id     *C.struct_rdma_cm_id // nil once closed

	mu     sync.Mutex // never held across such a call, so events need not wait for one
	handle func(Event)
	route  Route
}

// Route says where an ID is attached. For a listener on every address it is empty.
type Route struct {
	Device verbs.Identity
	Port   int
	// Local and Peer are invalid on a native connection.
	Local, Peer netip.Addr
	// PeerGID is zero on iWARP.
	PeerGID [16]byte
	PKey    uint16
}

func routeOf(id *C.struct_rdma_cm_id) Route {
	if id.verbs == nil {
		return Route{}
	}
	route := Route{
		Device: verbs.Identify(unsafe.Pointer(id.verbs.device)),
		Port:   int(id.port_num),
		Local:  (*sockaddr)(unsafe.Pointer(C.rdma_get_local_addr(id))).ip(),
		Peer:   (*sockaddr)(unsafe.Pointer(C.rdma_get_peer_addr(id))).ip(),
	}
	pkey := C.glue_bound_pkey(id)
	if path := id.route.path_rec; path != nil && id.route.num_paths > 0 {
		route.PeerGID, pkey = path.dgid, path.pkey
	}
	route.PKey = binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, uint16(pkey)))
	return route
}

// Listen listens on addr. An unspecified address stands for all of its own family,
// on present and future devices. Errors wrap the kernel's errno.
func (c *Channel) Listen(addr Address, handle func(Event)) (*ID, error) {
	id, err := c.bind(addr, handle)
	if errors.Is(err, unix.EADDRNOTAVAIL) && c.owns(addr) {
		// The kernel also gives EADDRNOTAVAIL for a port in use, if either listener is on the wildcard address.
		// The second try rules out an address that has only just arrived.
		id, err = c.bind(addr, handle)
		if errors.Is(err, unix.EADDRNOTAVAIL) {
			err = unix.EADDRINUSE
		}
	}
	if err == nil {
		err = id.callListing(func(raw *C.struct_rdma_cm_id) error {
			if service := C.uint8_t(c.service); service != 0 { // Only iWARP takes it from here; PrepareAccept sets RoCE's.
				if rc, err := C.rdma_set_option(raw, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_TOS, unsafe.Pointer(&service), 1); rc != 0 {
					return result(rc, err)
				}
			}
			rc, err := C.rdma_listen(raw, backlog)
			return result(rc, err)
		})
		if err != nil {
			id.Close()
		}
	}
	if err != nil {
		return nil, listenError(addr, err)
	}
	return id, nil
}

// owns reports whether addr, whatever its port, can be listened on.
func (c *Channel) owns(addr Address) bool {
	if addr.Native() {
		return addr.GID == [16]byte{}
	}
	_, err := c.Locate(addr.IP.Addr())
	return err == nil
}

func listenError(addr Address, err error) error {
	var hint string
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		hint = "; choose another port, or stop the program or kernel target that holds it (see `rdma resource show cm_id`) once its hosts have logged out"
	case errors.Is(err, unix.EACCES):
		hint = "; choose a port from 1024 up, or grant CAP_NET_BIND_SERVICE"
	case errors.Is(err, unix.EADDRNOTAVAIL):
		hint = "; listen on an address of this machine, or give that address to an RDMA interface if no other machine has it"
	case errors.Is(err, unix.ENODEV):
		hint = "; the interface with that address has no RDMA device (see `rdma link`)"
	}
	return fmt.Errorf("listen on %s: %w%s", addr, err, hint)
}

// Locate returns the device and port that own one of this host's addresses.
func (c *Channel) Locate(ip netip.Addr) (Route, error) {
	id, err := c.bind(Address{IP: netip.AddrPortFrom(ip, 0)}, nil)
	if err != nil {
		return Route{}, fmt.Errorf("find the RDMA port of %s: %w", ip, err)
	}
	defer id.Close()
	return id.Route(), nil
}

func (c *Channel) bind(addr Address, handle func(Event)) (*ID, error) {
	local, err := addr.sockaddr()
	if err != nil {
		return nil, err
	}
	id, err := c.newID(addr, handle)
	if err != nil {
		return nil, err
	}
	err = id.callListing(func(raw *C.struct_rdma_cm_id) error {
		if !addr.Native() {
			// Without this, [::] would claim the port for IPv4 too.
			on := C.int(1)
			rc, err := C.rdma_set_option(raw, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_AFONLY, unsafe.Pointer(&on), C.sizeof_int)
			if rc != 0 {
				return result(rc, err)
			}
		}
		rc, err := C.rdma_bind_addr(raw, (*C.struct_sockaddr)(unsafe.Pointer(local)))
		id.setRoute(routeOf(raw))
		return result(rc, err)
	})
	if err != nil {
		id.Close()
		return nil, err
	}
	return id, nil
}

// Resolve starts to look for the route to addr. The outcome is EventResolved,
// after which the ID can Connect, or EventFailed. The timeout applies to each of
// two steps.
func (c *Channel) Resolve(addr Address, timeout time.Duration, handle func(Event)) (*ID, error) {
	peer, err := addr.sockaddr()
	if err != nil {
		return nil, err
	}
	id, err := c.newID(addr, nil)
	if err != nil {
		return nil, err
	}
	millis := C.int(timeout.Milliseconds())
	id.Handle(func(event Event) {
		if event.Kind != eventAddress {
			handle(event)
			return
		}
		err := id.call(func(raw *C.struct_rdma_cm_id) error {
			rc, err := C.rdma_resolve_route(raw, millis)
			return result(rc, err)
		})
		if err != nil {
			handle(Event{Kind: EventFailed, Err: fmt.Errorf("the fabric has no route to that address: %w", err)})
		}
	})
	err = id.call(func(raw *C.struct_rdma_cm_id) error {
		rc, err := C.rdma_resolve_addr(raw, nil, (*C.struct_sockaddr)(unsafe.Pointer(peer)), millis)
		return result(rc, err)
	})
	if err != nil {
		id.Close()
		return nil, fmt.Errorf("no RDMA port reaches that address: %w", err)
	}
	return id, nil
}

// Handle sets the receiver of the ID's events. To miss none of a request's, call
// it in the listener's handler.
func (id *ID) Handle(handle func(Event)) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.handle = handle
}

func (id *ID) handler() func(Event) {
	if id == nil {
		return nil
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.handle
}

// Route returns where the ID is attached.
func (id *ID) Route() Route {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.route
}

func (id *ID) setRoute(route Route) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.route = route
}

func (id *ID) call(do func(*C.struct_rdma_cm_id) error) error {
	id.callMu.Lock()
	defer id.callMu.Unlock()
	if id.id == nil {
		return net.ErrClosed
	}
	return do(id.id)
}

// callListing is like call, for functions that may refresh librdmacm's list of
// devices. Those must run on libraryThread.
func (id *ID) callListing(do func(*C.struct_rdma_cm_id) error) error {
	return id.call(func(raw *C.struct_rdma_cm_id) error {
		return onLibraryThread(func() error { return do(raw) })
	})
}

// Close destroys the ID, which refuses a request that has had no answer and ends a connection.
func (id *ID) Close() {
	_ = id.call(func(raw *C.struct_rdma_cm_id) error {
		id.channel.mu.Lock()
		delete(id.channel.ids, raw)
		id.channel.mu.Unlock()
		C.rdma_destroy_id(raw)
		id.id = nil
		return nil
	})
}
