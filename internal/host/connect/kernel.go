package connect

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/srp/wire"
)

// A kernelError is a failed write to add_target. ib_srp gives one errno for
// every kind of refusal and says the rest only in the kernel's log.
type kernelError struct {
	errno error
	log   string // what the kernel logged meanwhile, if we may read it
}

func (e kernelError) Error() string { return e.errno.Error() }
func (e kernelError) Unwrap() error { return e.errno }

func writeAddTarget(path, text string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	kmsg, err := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(kmsg)
		_, _ = unix.Seek(kmsg, 0, io.SeekEnd)
	}
	if _, err := unix.Write(fd, []byte(text)); err != nil {
		return kernelError{err, drain(kmsg)}
	}
	return nil
}

func drain(kmsg int) string {
	const maxRecords = 256
	var log strings.Builder
	record := make([]byte, 8192)
	for range maxRecords {
		n, err := unix.Read(kmsg, record)
		if err != nil {
			break
		}
		log.Write(record[:n])
	}
	return log.String()
}

var (
	// Only a native login's message names the GIDs.
	srpReject      = regexp.MustCompile(`SRP LOGIN (?:from \S+ to \S+ )?REJECTED, reason 0x([0-9a-f]{8})`)
	noSuchListener = regexp.MustCompile(`REJ reason 0x8\b`)
)

// explain puts a failed write into words.
func explain(err error, line addtarget.Line) error {
	var errno unix.Errno
	errors.As(err, &errno)
	var text string
	switch errno {
	case unix.EACCES, unix.EPERM, unix.EROFS:
		text = "logging in needs root and a writable /sys"
	case unix.ECONNRESET, unix.ECONNREFUSED:
		return explainRefusal(err)
	case unix.ETIMEDOUT, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.ENXIO:
		text = "the target does not answer; check its address, the link and, on RoCE, that UDP port 4791 is open"
		if line.Native() {
			text = "the target does not answer, or the subnet manager knows no path to it; check dgid and pkey"
		}
	case unix.EINVAL, unix.ENODEV, unix.EOPNOTSUPP, unix.ENOENT:
		text = "the route to dest uses another device, or this kernel does not take one of the parameters; see dmesg"
		if line.Native() {
			text = "no path: dgid needs an InfiniBand port that shares a subnet and pkey with the target; see dmesg"
		}
	case unix.ENOMEM:
		text = "the adapter or the kernel is out of resources; try a lower queue_size or ch_count"
	default:
		text = "the kernel failed the login; see dmesg"
	}
	return fmt.Errorf("%s (%w)", text, err)
}

func explainRefusal(err error) error {
	var kernel kernelError
	errors.As(err, &kernel)
	if match := srpReject.FindStringSubmatch(kernel.log); match != nil {
		reason, _ := strconv.ParseUint(match[1], 16, 32)
		return fmt.Errorf("the target rejected the login: %s; check id_ext, ioc_guid and that it allows this host "+
			"(`srptd status` on the target, or its log, has the cause)", wire.RejectReason(reason))
	}
	if noSuchListener.MatchString(kernel.log) {
		return errors.New("nothing listens at that port or service ID; is the target running?")
	}
	return errors.New("the connection was refused or lost; check that the target runs and allows this host")
}
