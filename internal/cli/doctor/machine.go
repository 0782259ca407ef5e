package doctor

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/memlock"
	"github.com/srptd/srptd/verbs"
)

// Machine is all that the checks can see.
type Machine struct {
	// Root is "/", or in tests a directory that stands for it. It is put in front of
	// every path, also those in the configuration.
	Root string
	UID  int
	// Access is access(2), for the effective user.
	Access func(path string, mode uint32) error
	// Usable names the devices that libibverbs has a driver for.
	Usable     func() ([]string, error)
	Interfaces func() ([]Interface, error)
	// Lockable returns how many bytes of memory this process may lock.
	Lockable func() (int64, error)
	// AIO returns nil if Linux AIO can be used, and otherwise why not.
	AIO func() error
}

// Interface is a network interface.
type Interface struct {
	Name  string
	MAC   net.HardwareAddr
	Addrs []netip.Addr
}

// This returns the machine that the process runs on.
func This() Machine {
	return Machine{
		Root: "/", UID: os.Geteuid(), Usable: usableDevices, Interfaces: interfaces, Lockable: memlock.Available, AIO: aioError,
		Access: func(path string, mode uint32) error {
			return unix.Faccessat(unix.AT_FDCWD, path, mode, unix.AT_EACCESS)
		},
	}
}

func usableDevices() ([]string, error) {
	devices, err := verbs.List()
	var names []string
	for _, device := range devices {
		names = append(names, device.Name)
	}
	return names, err
}

func interfaces() ([]Interface, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var all []Interface
	for _, link := range links {
		found := Interface{Name: link.Name, MAC: link.HardwareAddr}
		addrs, _ := link.Addrs() // The link may have gone.
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				found.Addrs = append(found.Addrs, prefix.Addr())
			}
		}
		all = append(all, found)
	}
	return all, nil
}

// aioError calls io_setup with a null pointer, so that no context is made. A kernel
// that allows the call gets as far as EFAULT; any other error says why it does not.
func aioError() error {
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, 1, 0, 0); !errors.Is(errno, unix.EFAULT) {
		return errno
	}
	return nil
}
