// Package convert copies a raw, qcow2, VHDX or VMDK image into a blank volume.
//
// An image may come from anyone, so the program that decodes it gets no rights and no file.
// qemu-img has two sockets, on which this process speaks NBD:
//
//	image ─▶ source ─ socket ─▶ qemu-img ─ socket ─▶ sink ─▶ volume
//
// It is a child of this process, or, where this one cannot change its user, of a helper; see Serve.
package convert

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Format is a kind of image, as qemu-img names it.
type Format string

const (
	Raw   Format = "raw"
	QCOW2 Format = "qcow2"
	VHDX  Format = "vhdx"
	VMDK  Format = "vmdk"
)

// The errors that callers tell apart, with errors.Is.
var (
	// ErrRefused is for an image that is damaged, in use, of another format, or names another file.
	ErrRefused = errors.New("cannot import the image")
	// ErrUnavailable is for a qemu-img that is missing, or cannot be run without rights.
	ErrUnavailable = errors.New("qemu-img cannot be run")
)

// HelperSocket is where the packages' units listen.
const HelperSocket = "/run/srptd-convert.sock"

const (
	sector  = 512
	maxSize = 1 << 50
)

// Image is an open image that has passed the checks.
type Image struct {
	Format Format
	// Size is that of the disk inside, in bytes. It is a multiple of 512.
	Size int64

	file   *os.File
	opened os.FileInfo
	source source
	helper string
}

// Open checks the image in a file or on a block device. If format is empty, its first bytes decide.
// qemu-img is run by the helper at helperSocket, which is usually HelperSocket, or directly if nothing listens there.
func Open(ctx context.Context, path string, format Format, helperSocket string) (*Image, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0) // A FIFO would block.
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	image := &Image{Format: format, file: file, helper: helperSocket}
	if err := image.examine(ctx); err != nil {
		_ = file.Close()
		return nil, image.describe(err)
	}
	return image, nil
}

// Close closes the image's file.
func (i *Image) Close() error { return i.file.Close() }

// refusal is what is wrong with an image.
type refusal string

func (r refusal) Error() string { return string(r) }

func (i *Image) describe(err error) error {
	if _, refused := errors.AsType[refusal](err); refused {
		return fmt.Errorf("%w %q: %w", ErrRefused, i.file.Name(), err)
	}
	return fmt.Errorf("import %q: %w", i.file.Name(), err)
}

func (i *Image) examine(ctx context.Context) (err error) {
	i.opened, err = i.file.Stat()
	if err != nil {
		return err
	}
	if kind := i.opened.Mode().Type(); kind != 0 && kind != os.ModeDevice {
		return refusal("it is neither a file nor a block device")
	}
	if i.beingWritten() {
		return refusal("srptd or a virtual machine has it open for writing; stop that, or import a snapshot or copy")
	}
	if loop := writableLoop(sysBlock, i.opened); loop != "" {
		return refusal("it can be written through " + loop + "; unmount and detach that, or import a snapshot or copy")
	}
	i.source, err = newSource(i.file)
	if err != nil {
		return err
	}
	if err := i.settleFormat(); err != nil {
		return err
	}
	i.Size = i.source.size
	if i.Format != Raw {
		i.Size, err = i.virtualSize(ctx)
	}
	switch {
	case err != nil:
		return err
	case i.Size <= 0 || i.Size > maxSize:
		return refusal(fmt.Sprintf("its disk has %d bytes, and must have from 512 bytes to 1 PiB", i.Size))
	case i.Size%sector != 0:
		return refusal(fmt.Sprintf("its %d bytes are not a multiple of 512, so it is cut short or is no disk image", i.Size))
	}
	return nil
}

// settleFormat takes the caller's word for Raw, since a raw disk may start with anything.
func (i *Image) settleFormat() error {
	if i.Format == Raw {
		return nil
	}
	found, err := i.source.recognise()
	if err == nil && i.Format != "" && i.Format != found {
		return refusal(fmt.Sprintf("its format is %s, and not %.20q", found, i.Format))
	}
	i.Format = found
	return err
}

// beingWritten looks for the locks of srptd and of QEMU, which locks this byte while it may write.
func (i *Image) beingWritten() bool {
	const qemuWrites = 101
	fd := i.file.Fd()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: qemuWrites, Len: 1}
	if unix.FcntlFlock(fd, unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return true
	}
	return errors.Is(unix.Flock(int(fd), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (i *Image) virtualSize(ctx context.Context) (int64, error) {
	out, err := i.decode(ctx, nil)
	if err != nil {
		return 0, err
	}
	var info struct {
		Size int64 `json:"virtual-size"`
	}
	if err := json.Unmarshal([]byte(out), &info); err != nil {
		return 0, fmt.Errorf("read the output of qemu-img info: %w", err)
	}
	return info.Size, nil
}

// CopyTo writes the disk to a volume of at least Size bytes that reads as zeros, such as an *os.File
// or a stream.Target. It leaves out zeros, so holes stay holes. It makes one write at a time, at
// multiples of 512 bytes, and none after it has returned. The caller flushes the volume.
func (i *Image) CopyTo(ctx context.Context, volume io.WriterAt) (err error) {
	if i.Format == Raw {
		err = i.copyRaw(ctx, volume)
	} else {
		_, err = i.decode(ctx, volume)
	}
	if err == nil {
		err = i.checkUnchanged()
	}
	if err != nil {
		return i.describe(err)
	}
	return nil
}

func (i *Image) checkUnchanged() error {
	now, err := i.file.Stat()
	if err == nil && now.Mode().IsRegular() && (now.Size() != i.opened.Size() || !now.ModTime().Equal(i.opened.ModTime())) {
		return refusal("it changed while it was read")
	}
	return err
}
