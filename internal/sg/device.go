package sg

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/scsi"
)

// ErrNoRawIO says that the kernel would let only a few commands through.
var ErrNoRawIO = errors.New("srptd lacks the capability CAP_SYS_RAWIO, without which Linux refuses tape and changer commands; " +
	"copy /usr/share/srptd/passthrough.conf to /etc/systemd/system/srptd.service.d/, then run `systemctl daemon-reload` and `systemctl restart srptd`")

// busyError matches backing.ErrBusy, whose own words are about disks.
type busyError struct{}

func (busyError) Error() string {
	return "it is in use on this machine; stop the program that has it open (fuser -v), or unmount it"
}
func (busyError) Unwrap() error { return backing.ErrBusy }

// cause drops the path from an error, and words the usual ones.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.ENXIO):
		return errMissing
	case errors.Is(err, syscall.EBUSY):
		return busyError{}
	case errors.Is(err, syscall.EACCES):
		return errors.New("permission denied; let srptd's user read and write it, as the group tape or cdrom may")
	}
	return err
}

// Device is an open device. It is a backing.Store only so that a disk can hold it: it has no blocks to serve.
type Device struct {
	node    Node
	about   passthru.Description
	generic *os.File
	// native is held open, and never used, so that no program here can move the tape or mount the disc. It may be nil.
	native *os.File
	broken atomic.Bool
}

var _ passthru.Device = (*Device)(nil)

// Open takes the device for this process alone. It waits for as long as the device takes to answer.
func Open(n Node) (*Device, error) {
	if err := n.Check(); err != nil {
		return nil, err
	}
	if err := CheckRawIO(); err != nil {
		return nil, err
	}
	d := &Device{node: n, about: passthru.Description{Type: n.Type, Pages: map[byte][]byte{}}}
	if err := d.open(); err != nil {
		_ = d.Close() // Nothing has been written.
		return nil, err
	}
	return d, nil
}

// CheckRawIO returns ErrNoRawIO or nil. That the capability is only a user namespace's shows at the first command that needs it.
func CheckRawIO() error {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err == nil && sets[0].Effective&(1<<unix.CAP_SYS_RAWIO) == 0 {
		return ErrNoRawIO
	}
	return nil
}

func (d *Device) open() (err error) {
	// This sends nothing. So a second srptd is refused before the tape driver can take a host's unit attention.
	d.generic, err = os.OpenFile(d.node.Generic, os.O_RDWR|os.O_EXCL|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", d.node.Generic, cause(err))
	}
	if err := d.control(d.reserveBuffer); err != nil {
		return fmt.Errorf("%s: %w", d.node.Generic, cause(err))
	}
	// A device that hangs is met here, where the wait cannot keep the process from ending. INQUIRY disturbs no other user.
	d.about.Inquiry, err = d.inquire(0, 0)
	if err != nil {
		return err
	}
	if len(d.about.Inquiry) == 0 || passthru.Type(d.about.Inquiry[0]) != d.node.Type {
		return fmt.Errorf("%s no longer says that it is a %s; delete it from the kernel and scan for it again", d.node.Generic, d.node.Type)
	}
	if err := d.holdNative(); err != nil {
		return fmt.Errorf("%s: %w", d.node.Native, cause(err))
	}
	return d.describe()
}

func (d *Device) holdNative() (err error) {
	if d.node.Native == "" {
		return nil
	}
	mode := os.O_RDONLY // The tape driver admits one user anyway.
	if d.node.Type == passthru.Optical {
		mode = os.O_RDWR | os.O_EXCL // The kernel then stops asking for media events, which hosts must get.
	}
	d.native, err = os.OpenFile(d.node.Native, mode|unix.O_NONBLOCK, 0)
	if errors.Is(err, syscall.EROFS) {
		d.native, err = os.OpenFile(d.node.Native, os.O_RDONLY|os.O_EXCL|unix.O_NONBLOCK, 0)
	}
	return err
}

// The ioctls of <scsi/sg.h>.
const setReservedSize, getReservedSize = 0x2275, 0x2272

// reserveBuffer has the kernel set aside as large a buffer as the adapter can take in one command.
func (d *Device) reserveBuffer(fd int) error {
	const page = 4096
	if err := unix.IoctlSetPointerInt(fd, setReservedSize, scsi.MaxTransfer); err != nil {
		return err
	}
	size, err := unix.IoctlGetUint32(fd, getReservedSize)
	if err == nil && size < page {
		err = fmt.Errorf("the kernel gave it a buffer of only %d bytes", size)
	}
	d.about.MaxTransfer = min(int(size), scsi.MaxTransfer) &^ (page - 1)
	return err
}

func (d *Device) control(use func(fd int) error) error {
	raw, err := d.generic.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Control(func(fd uintptr) { result = use(int(fd)) })
	return errors.Join(err, result)
}

// patience is for a drive that is still doing what the last process left it.
const patience = 4 * time.Hour

func (d *Device) ask(size int, cdb ...byte) (passthru.Reply, []byte, error) {
	c := passthru.Command{CDB: cdb, Data: make([]byte, size), Timeout: patience}
	reply, err := d.Do(c)
	return reply, c.Data[:reply.Moved], err
}

// describe takes the device's pending unit attentions too. Hosts are told of a power-on in their place.
func (d *Device) describe() error {
	const testUnitReady, readBlockLimits, mostAttentions = 0x00, 0x05, 16
	for range mostAttentions {
		reply, _, err := d.ask(0, testUnitReady, 0, 0, 0, 0, 0)
		if err != nil {
			return err
		}
		said := passthru.ParseSense(reply.Sense)
		d.about.Empty = said.NoMedium()
		if !said.Attention() {
			break
		}
	}
	if d.node.Type == passthru.Optical { // Many of them hang when they are asked for a page.
		return nil
	}
	// It is harmless, and the kernel's filter refuses it without the capability.
	if _, _, err := d.ask(6, readBlockLimits, 0, 0, 0, 0, 0); err != nil {
		return err
	}
	return d.readPages()
}

func (d *Device) readPages() error {
	const header = 4
	list, err := d.inquire(1, 0)
	if len(list) < header {
		return err
	}
	d.about.Pages[0] = list
	for _, code := range list[header:] {
		d.about.Pages[code], err = d.inquire(1, code)
		if err != nil {
			return err
		}
	}
	return nil
}

// inquire returns nil if the device refuses. Old devices cannot bear being asked for more than they have.
func (d *Device) inquire(vital, code byte) ([]byte, error) {
	const inquiry, least, most = 0x12, 36, 4096
	for size := least; ; {
		reply, data, err := d.ask(size, inquiry, vital, code, byte(size>>8), byte(size), 0)
		if err != nil || reply.Status != passthru.Good || len(data) < 4 {
			return nil, err
		}
		length := 4 + int(binary.BigEndian.Uint16(data[2:]))
		if vital == 0 && len(data) > 4 {
			length = min(5+int(data[4]), 255)
		}
		if length <= size || size != least {
			return data[:min(length, len(data))], nil
		}
		size = min(length, most)
	}
}

// Node returns the device as it was found.
func (d *Device) Node() Node { return d.node }

// Description implements passthru.Device.
func (d *Device) Description() *passthru.Description { return &d.about }

// Info is the least that a store may say.
func (*Device) Info() backing.Info {
	return backing.Info{Size: 512, LogicalBlock: 512, PhysicalBlock: 512}
}

// Refresh asks the kernel whether the device is still there, and sends the device nothing.
func (d *Device) Refresh() (backing.Info, error) {
	const getEmulatedHost = 0x2203 // one of the few ioctls that look
	err := d.control(func(fd int) error {
		_, err := unix.IoctlGetUint32(fd, getEmulatedHost)
		return err
	})
	if err != nil || d.broken.Load() {
		return d.Info(), fmt.Errorf("%s: %w", d.node.Generic, errMissing)
	}
	return d.Info(), nil
}

// Submit succeeds only for a flush, since nothing is held back here. What a drive buffers is for its host to flush.
func (*Device) Submit(_ *backing.Queue, r *backing.Request) bool {
	r.Err = nil
	if r.Op != backing.OpFlush {
		r.Err = errors.ErrUnsupported
	}
	return true
}

// Close ends a Do that waits, whose command stays in the device. It leaves a tape where it is.
func (d *Device) Close() error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = d.native.Close() // The tape driver's complaints are about a position that it has not followed.
	}()
	select {
	case <-closed:
	case <-time.After(time.Second): // The kernel unlocks an optical drive's door, and waits for one that hangs.
	}
	_ = d.generic.Close() // It holds no data.
	return nil
}
