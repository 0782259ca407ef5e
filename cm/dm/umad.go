package dm

/*
#cgo LDFLAGS: -libumad
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <infiniband/umad.h>

static ssize_t dm_read_file(const char *path, char *buf, size_t size) {
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	ssize_t n = read(fd, buf, size);
	int saved = errno;
	close(fd);
	errno = saved;
	return n;
}

static int dm_wait(int fd, int wake, int timeout_ms) {
	struct pollfd fds[2] = {{fd, POLLIN}, {wake, POLLIN}};
	return poll(fds, 2, timeout_ms) > 0 ? fds[0].revents : 0;
}
*/
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Files and descriptors are reached through libc, as libibumad reaches them, so
// that both see the same devices under a preloaded simulator such as ibsim's.

const (
	umadHeaderSize = C.sizeof_ib_user_mad_t
	maxMessage     = 16 << 20 // a NodeRecord for every LID takes 5.5 MB

	// The longest wait under a simulator, whose poll ignores the wake descriptor.
	emulatedWait = 100 * time.Millisecond
)

// libcFiles is the machine's file system.
type libcFiles struct{}

func (libcFiles) read(path string) (string, error) {
	cpath := C.CString(path)
	defer C.free(unsafe.Pointer(cpath))
	var buf [128]C.char
	n, err := C.dm_read_file(cpath, &buf[0], C.size_t(len(buf)))
	if n < 0 {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	return C.GoStringN(&buf[0], C.int(n)), nil
}

func (libcFiles) list(path string) []string {
	cpath := C.CString(path)
	defer C.free(unsafe.Pointer(cpath))
	dir := C.opendir(cpath)
	if dir == nil {
		return nil
	}
	defer C.closedir(dir)
	var names []string
	for entry := C.readdir(dir); entry != nil; entry = C.readdir(dir) {
		if name := C.GoString(&entry.d_name[0]); name != "." && name != ".." {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// umadConn is a port opened through libibumad.
type umadConn struct {
	fd          C.int
	agents      map[class]C.int
	wake        int  // an eventfd
	emulated    bool // fd is not the kernel's, and a poll on it ignores wake
	interrupted atomic.Bool
}

func openUmad(p Port, r role) (conn, error) {
	// libibumad would print this failure, and remember it for good.
	if _, err := (libcFiles{}).read(C.IB_UMAD_ABI_DIR + "/" + C.IB_UMAD_ABI_FILE); err != nil {
		return nil, errors.New("the ib_umad module is not loaded; run modprobe ib_umad")
	}
	device := C.CString(p.Device)
	defer C.free(unsafe.Pointer(device))
	fd, errno := C.umad_open_port(device, C.int(p.Number))
	switch {
	case fd < 0 && (errors.Is(errno, unix.EACCES) || errors.Is(errno, unix.EPERM)):
		return nil, fmt.Errorf("open /dev/infiniband/umad*: %w; run as root or grant access to it", errno)
	case fd == -C.EIO && errno != nil:
		return nil, fmt.Errorf("open /dev/infiniband/umad*: %w", errno)
	case fd < 0:
		return nil, fmt.Errorf("find the port's umad device: %w", unix.Errno(-fd))
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		C.umad_close_port(fd)
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	c := &umadConn{fd: fd, wake: wake, agents: map[class]C.int{}}
	var stat unix.Stat_t
	c.emulated = unix.Fstat(int(fd), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR
	if !c.emulated {
		unix.CloseOnExec(int(fd))
	}
	if err := c.registerAs(r); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *umadConn) registerAs(r role) error {
	const noRMPP, kernelRMPP = 0, 1
	if C.umad_size() != umadHeaderSize {
		return errors.New("the kernel's umad interface is too old to report partitions")
	}
	if r == roleClient {
		return errors.Join(c.register(classSA, kernelRMPP, nil), c.register(classDM, noRMPP, nil))
	}
	methods := [16 / C.sizeof_long]C.long{1<<methodGet | 1<<methodSet}
	err := c.register(classDM, noRMPP, &methods[0])
	if errors.Is(err, unix.EINVAL) {
		return ErrClassHeld
	}
	return err
}

func (c *umadConn) register(cl class, rmpp C.uint8_t, methods *C.long) error {
	id, errno := C.umad_register(c.fd, C.int(cl), C.int(cl.version()), rmpp, methods)
	if id < 0 {
		return fmt.Errorf("register management class %d: %w", cl, cmp.Or(errno, error(unix.Errno(-id))))
	}
	c.agents[cl] = id
	return nil
}

func (c *umadConn) send(to address, mad []byte, replyWithin time.Duration) error {
	buf := append(make([]byte, umadHeaderSize, umadHeaderSize+len(mad)), mad...)
	umad := (*C.ib_user_mad_t)(unsafe.Pointer(&buf[0]))
	putAddress(&umad.addr, to)
	agent := c.agents[class(mad[1])]
	rc, errno := C.umad_send(c.fd, agent, unsafe.Pointer(umad), C.int(len(mad)), C.int(replyWithin.Milliseconds()), 0)
	if rc < 0 {
		return fmt.Errorf("send a MAD: %w", cmp.Or(errno, error(unix.Errno(-rc))))
	}
	return nil
}

func (c *umadConn) receive(timeout time.Duration) (*packet, error) {
	if c.emulated && (timeout == forever || timeout > emulatedWait) {
		timeout = emulatedWait
	}
	milliseconds := C.int(-1)
	if timeout != forever {
		milliseconds = C.int((timeout + time.Millisecond - 1).Milliseconds())
	}
	events := C.dm_wait(c.fd, C.int(c.wake), milliseconds)
	switch {
	case c.interrupted.Load():
		return nil, errInterrupted
	case events&(C.POLLERR|C.POLLHUP|C.POLLNVAL) != 0:
		return nil, errors.New("the device is gone")
	case events == 0:
		return nil, nil
	}
	return c.read(madSize)
}

func (c *umadConn) read(size int) (*packet, error) {
	buf := make([]byte, umadHeaderSize+size)
	umad := (*C.ib_user_mad_t)(unsafe.Pointer(&buf[0]))
	length := C.int(size)
	switch rc := C.umad_recv(c.fd, unsafe.Pointer(umad), &length, 0); {
	case rc == -C.ENOSPC && int(length) > size && length <= maxMessage:
		return c.read(int(length)) // too long for the buffer, so the kernel has kept it for a larger read
	case rc == -C.EAGAIN || rc == -C.EINTR:
		return nil, nil
	case rc < 0:
		return nil, fmt.Errorf("receive a MAD: %w", unix.Errno(-rc))
	}
	mad := buf[umadHeaderSize:][:length]
	return &packet{mad: mad, from: addressFrom(&umad.addr), unanswered: umad.status != 0}, nil
}

func (c *umadConn) interrupt() {
	c.interrupted.Store(true)
	_, _ = unix.Write(c.wake, binary.NativeEndian.AppendUint64(nil, 1)) // fails only on overflow
}

func (c *umadConn) close() {
	C.umad_close_port(c.fd)
	_ = unix.Close(c.wake)
}

func putAddress(out *C.ib_mad_addr_t, a address) {
	const qp1QKey = 0x80010000
	out.qpn, out.qkey = C.__be32(swap32(a.qp)), C.__be32(swap32(qp1QKey))
	out.lid = C.__be16(swap16(uint16(a.lid)))
	out.sl, out.path_bits = C.uint8_t(a.sl), C.uint8_t(a.pathBits)
	out.pkey_index = C.uint16_t(a.pkeyIndex)
	if a.global {
		out.grh_present, out.gid_index = 1, C.uint8_t(a.gidIndex)
		out.hop_limit, out.traffic_class = C.uint8_t(a.hopLimit), C.uint8_t(a.trafficClass)
		out.anon0, out.flow_label = a.gid, C.__be32(swap32(a.flowLabel))
	}
}

func addressFrom(in *C.ib_mad_addr_t) address {
	return address{
		qp: swap32(uint32(in.qpn)), lid: lid(swap16(uint16(in.lid))),
		sl: uint8(in.sl), pathBits: uint8(in.path_bits), pkeyIndex: uint16(in.pkey_index),
		global: in.grh_present != 0, gid: in.anon0, gidIndex: uint8(in.gid_index),
		hopLimit: uint8(in.hop_limit), trafficClass: uint8(in.traffic_class),
		flowLabel: swap32(uint32(in.flow_label)),
	}
}

// swap16 and swap32 convert between the machine's byte order and the network's.
func swap16(v uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, v))
}
func swap32(v uint32) uint32 {
	return binary.NativeEndian.Uint32(binary.BigEndian.AppendUint32(nil, v))
}
