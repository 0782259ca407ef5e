// Package format tells a raw disk image from a container, which a host would see as
// noise and destroy with its first write.
package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/srptd/srptd/internal/text"
)

// Container is a kind of file that holds a disk, but not byte for byte.
type Container struct {
	// Name is how people know it.
	Name string
	// driver is qemu-img's name for it. Otherwise unpack is a command that is followed by the file.
	driver, unpack string
}

// signature is magic at an offset, which counts back from the end if it is negative.
type signature struct {
	offset int
	magic  string
	Container
}

const sector = 512

var signatures = []signature{
	{0, "QFI\xfb\x00\x00\x00\x01", Container{Name: "qcow", driver: "qcow"}},
	{0, "QFI\xfb\x00\x00\x00", Container{Name: "qcow2", driver: "qcow2"}},
	{0, "QED\x00", Container{Name: "QED", driver: "qed"}},
	{0, "KDMV", Container{Name: "VMDK", driver: "vmdk"}},
	{0, "COWD", Container{Name: "VMDK", driver: "vmdk"}},
	{0, "\xbe\xba\xfe\xca\x00\x00\x00\x00", Container{Name: "VMDK", driver: "vmdk"}}, // SESparse
	{0, "# Disk DescriptorFile", Container{Name: "VMDK", driver: "vmdk"}},
	{0, "vhdxfile", Container{Name: "VHDX", driver: "vhdx"}},
	{0, "conectix", Container{Name: "VHD", driver: "vpc"}},
	{-sector, "conectix", Container{Name: "VHD", driver: "vpc"}}, // A fixed one has only a footer.
	{64, "\x7f\x10\xda\xbe", Container{Name: "VDI", driver: "vdi"}},
	{0, "WithoutFreeSpace", Container{Name: "Parallels", driver: "parallels"}},
	{0, "WithouFreSpacExt", Container{Name: "Parallels", driver: "parallels"}},
	{0, "Bochs Virtual HD Image", Container{Name: "Bochs", driver: "bochs"}},
	{0, "#!/bin/sh\n#V2.0 Format", Container{Name: "cloop", driver: "cloop"}},
	{-sector, "koly\x00\x00\x00\x04", Container{Name: "DMG", driver: "dmg"}},
	{0, "\x1f\x8b\x08", Container{Name: "gzip", unpack: "gzip -dk"}},
	{0, "\xfd7zXZ\x00", Container{Name: "xz", unpack: "xz -dk"}},
	{0, "\x28\xb5\x2f\xfd", Container{Name: "Zstandard", unpack: "zstd -dk"}},
	{4, "1AY&SY", Container{Name: "bzip2", unpack: "bzip2 -dk"}},
	{0, "PK\x03\x04", Container{Name: "ZIP", unpack: "unzip -n"}},
	{257, "ustar", Container{Name: "tar or OVA", unpack: "tar -xkf"}},
}

// Detect reads the first and the last 512 bytes of a store, and returns nil for a raw disk.
func Detect(store io.ReaderAt, size int64) (*Container, error) {
	head, tail := make([]byte, min(size, sector)), make([]byte, min(size, sector))
	for offset, part := range map[int64][]byte{size - int64(len(tail)): tail, 0: head} {
		if _, err := store.ReadAt(part, offset); err != nil && !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("cannot read it to learn its format: %w", err)
		}
	}
	for _, s := range signatures {
		part, offset := head, s.offset
		if offset < 0 {
			part, offset = tail, len(tail)+offset
		}
		if offset >= 0 && offset < len(part) && bytes.HasPrefix(part[offset:], []byte(s.magic)) {
			return &s.Container, nil
		}
	}
	return nil, nil
}

// Refusal says why a container is not served and how to convert it. from and to are as qemu-img takes them.
func (c *Container) Refusal(from, to string) error {
	fix := fmt.Sprintf("convert it with `qemu-img convert -f %s -O raw %s %s`", c.driver, text.ShellWord(from), text.ShellWord(to))
	if c.driver == "" {
		fix = fmt.Sprintf("unpack it with `%s %s`", c.unpack, text.ShellWord(from))
	}
	return fmt.Errorf(`%q holds a %s container and not a raw disk, so a host's first write would destroy it; %s and serve the result, `+
		`or serve its bytes as they are with format = "raw" (--format raw)`, from, c.Name, fix)
}
