// Package cm is a thin layer over librdmacm: it listens for, accepts and makes
// reliable connections, by IP address or through the native InfiniBand CM, and
// takes the caller's queue pairs through their states.
//
// A program that uses this package lists and opens devices with Devices and
// OpenDevice, not through package verbs, so that librdmacm follows their coming
// and going.
package cm

/*
#cgo LDFLAGS: -lrdmacm -libverbs
#include <rdma/rdma_netlink.h>
#include "glue.h"
*/
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/verbs"
)

const managerNode = "/dev/infiniband/rdma_cm"

// libraryThread runs every call that may refresh the list of devices. librdmacm
// sorts that list by the low 32 bits of pointer differences, and loses a device
// if the pointers come from the distant malloc arenas of different threads.
var libraryThread = sync.OnceValue(func() chan<- func() {
	calls := make(chan func())
	go func() {
		runtime.LockOSThread()
		for call := range calls {
			call()
		}
	}()
	return calls
})

func onLibraryThread(call func() error) error {
	done := make(chan error, 1)
	libraryThread() <- func() { done <- call() }
	return <-done
}

// These belong to the library thread.
var (
	// contexts are librdmacm's own handles on the devices in held.
	contexts []*C.struct_ibv_context
	held     []verbs.Identity
	// listed is the last result of Devices.
	listed []verbs.Identity
)

// Devices lists the devices that are present, and makes librdmacm let go of those
// that are not: the kernel cannot finish removing a software device until then.
func Devices() ([]verbs.Identity, error) {
	_ = watchKernel() // Notify reports a failure
	var found []verbs.Identity
	err := onLibraryThread(func() (err error) {
		found, err = verbs.List()
		if err != nil {
			return err
		}
		removed := slices.ContainsFunc(listed, func(id verbs.Identity) bool { return !slices.Contains(found, id) })
		listed = slices.Clone(found)
		switch {
		case len(found) == 0:
			return detachContexts()
		case slices.Equal(found, held):
		case (removed || mayOpenAll()) && (contexts != nil || checkManager() == nil):
			refreshContexts()
		}
		return nil
	})
	return found, err
}

// mayOpenAll reports whether udev has granted access to every device. librdmacm
// never again tries a device that it failed to open while refreshing its list.
func mayOpenAll() bool {
	nodes, _ := filepath.Glob("/dev/infiniband/uverbs*")
	return !slices.ContainsFunc(nodes, func(node string) bool { return unix.Access(node, unix.R_OK|unix.W_OK) != nil })
}

// OpenDevice is verbs.Open for programs that use this package.
func OpenDevice(id verbs.Identity, handle func(verbs.Event)) (device *verbs.Device, err error) {
	err = onLibraryThread(func() (err error) {
		device, err = verbs.Open(id, handle)
		return err
	})
	return device, err
}

func refreshContexts() {
	var count C.int
	list := C.rdma_get_devices(&count)
	if list == nil {
		return
	}
	if contexts != nil {
		C.rdma_free_devices(unsafe.SliceData(contexts))
	}
	contexts, held = unsafe.Slice(list, count), listed
}

// detachContexts deals with the removal of the last device, whose handle librdmacm
// keeps because it takes an empty list for an error. Its descriptors are pointed
// at /dev/null, and the library closes them once another device has appeared.
func detachContexts() error {
	if held == nil {
		return nil
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("release a removed RDMA device: %w", err)
	}
	defer func() { _ = unix.Close(null) }()
	for _, context := range contexts {
		for _, fd := range []C.int{context.async_fd, context.cmd_fd} {
			if err := unix.Dup3(null, int(fd), unix.O_CLOEXEC); err != nil {
				return fmt.Errorf("release a removed RDMA device: %w", err)
			}
		}
	}
	held = nil
	return nil
}

// checkManager must succeed before librdmacm is first called: the library tests
// once for native InfiniBand addresses, and remembers a failure for good.
func checkManager() error {
	err := unix.Access(managerNode, unix.R_OK|unix.W_OK)
	if errors.Is(err, unix.ENOENT) {
		requestManager()
		err = unix.Access(managerNode, unix.R_OK|unix.W_OK)
	}
	return explainManager(err)
}

func explainManager(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%s is missing: run `modprobe rdma_ucm`", managerNode)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("open %s: %w; give this user read and write access to it", managerNode, err)
	default:
		return fmt.Errorf("open %s: %w", managerNode, err)
	}
}

// requestManager asks the kernel for the connection manager's device, as librdmacm
// would have, which makes it load rdma_ucm if it can. Only that side effect matters.
func requestManager() {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_RDMA)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	request := struct {
		Header unix.NlMsghdr
		Attr   unix.NlAttr
		Name   [8]byte
	}{
		Header: unix.NlMsghdr{Type: C.RDMA_NL_NLDEV<<10 | C.RDMA_NLDEV_CMD_GET_CHARDEV, Flags: unix.NLM_F_REQUEST},
		Attr:   unix.NlAttr{Len: unix.SizeofNlAttr + 8, Type: C.RDMA_NLDEV_ATTR_CHARDEV_TYPE},
		Name:   [8]byte([]byte("rdma_cm\x00")),
	}
	request.Header.Len = uint32(binary.Size(request))
	if message, err := binary.Append(nil, binary.NativeEndian, request); err == nil {
		_ = unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	}
}

// result turns the outcome of a librdmacm call into an error.
func result(rc C.int, err error) error {
	switch {
	case rc == 0:
		return nil
	case rc > 0:
		return unix.Errno(rc)
	case err == nil:
		return unix.EINVAL
	default:
		return err
	}
}
