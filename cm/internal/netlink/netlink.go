// Package netlink listens to the kernel's notices of devices, links and addresses.
package netlink

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// OpenUevents subscribes to the coming and going of devices and modules. A
// message starts like "remove@/module/ib_srpt".
func OpenUevents() (*os.File, error) {
	const kernelGroup = 1 // udev repeats the events to group 2
	return open(unix.NETLINK_KOBJECT_UEVENT, kernelGroup)
}

// OpenAddresses subscribes to changes of network links and IP addresses.
func OpenAddresses() (*os.File, error) {
	return open(unix.NETLINK_ROUTE, unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV6_IFADDR)
}

func open(protocol int, groups uint32) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "netlink"), nil
}

// Watch passes each message to handle until the socket is closed. It passes nil
// when messages may have been lost, as happens when they come faster than they are read.
func Watch(socket io.Reader, handle func(message []byte)) {
	message := make([]byte, 8192)
	for {
		n, err := socket.Read(message)
		switch {
		case err == nil:
			handle(message[:n])
		case errors.Is(err, os.ErrClosed), errors.Is(err, io.EOF):
			return
		case errors.Is(err, unix.ENOBUFS):
			handle(nil)
		default:
			handle(nil)
			time.Sleep(time.Second) // so that an error that lasts cannot spin
		}
	}
}
