package local

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/srptd/srptd/internal/daemon/disk"
)

// Volume descriptors start at block 16 (ECMA-119). The primary one is among the first few.
const firstDescriptor, descriptorsRead = 16, 8

// packers has the first bytes of the archives that images are shipped in.
var packers = map[string]string{
	"gzip": "\x1f\x8b\x08", "xz": "\xfd7zXZ\x00", "zstd": "\x28\xb5\x2f\xfd", "bzip2": "BZh", "zip": "PK\x03\x04", "7z": "7z\xbc\xaf\x27\x1c",
}

// checkContent refuses an archive, and an ISO 9660 image that lacks its end. Any other file system passes.
func checkContent(path string, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	head := make([]byte, min(size, (firstDescriptor+descriptorsRead)*disk.DiscBlock))
	if _, err := io.ReadFull(file, head); err != nil {
		return fmt.Errorf("reading the start of %q: %w", path, err)
	}
	if whole, found := volumeSize(head); found {
		if size < whole {
			return fmt.Errorf("%q has only %d of the %d bytes that its volume descriptor gives; let the copy or download finish, or repeat it", path, size, whole)
		}
		return nil
	}
	for packer, magic := range packers {
		if bytes.HasPrefix(head, []byte(magic)) {
			return fmt.Errorf("%q is compressed with %s; unpack it, and use the ISO file in it", path, packer)
		}
	}
	return nil
}

// volumeSize returns the bytes that the primary volume descriptor claims, if the start of an image has one.
func volumeSize(head []byte) (size int64, found bool) {
	const blocksAt, blockSizeAt = 80, 128
	for at := firstDescriptor * disk.DiscBlock; at+blockSizeAt+2 <= len(head); at += disk.DiscBlock {
		if d := head[at:]; bytes.HasPrefix(d, []byte("\x01CD001")) {
			return int64(binary.LittleEndian.Uint32(d[blocksAt:])) * int64(binary.LittleEndian.Uint16(d[blockSizeAt:])), true
		}
	}
	return 0, false
}
