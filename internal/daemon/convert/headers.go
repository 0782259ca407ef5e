package convert

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"

	"github.com/srptd/srptd/internal/daemon/disk/format"
)

// These checks come before qemu-img, which opens a data file or an extent as soon as it has read its name.

var big, little = binary.BigEndian, binary.LittleEndian

func namesAnother(how string) error {
	return refusal(how + ", and srptd opens no file that an image names; if you trust it, join the parts with `qemu-img convert -O qcow2`, and import the result")
}

func (s *source) recognise() (Format, error) {
	container, err := format.Detect(s, s.size)
	switch {
	case err != nil:
		return "", err
	case bytes.HasPrefix(s.head, []byte("rbd diff v")):
		return "", refusal("it is a backup stream; give - as the image, and the stream on standard input")
	case container == nil:
		return Raw, nil
	case container.Name == "qcow2":
		return QCOW2, s.checkQCOW2()
	case container.Name == "VMDK":
		return VMDK, s.checkVMDK()
	case container.Name == "VHDX":
		return VHDX, s.checkVHDX()
	}
	return "", refusal(fmt.Sprintf("its format is %s; unpack it, or convert it with qemu-img, to raw, qcow2, VHDX or VMDK", container.Name))
}

func (s *source) checkQCOW2() error {
	const corrupt, dataFile = 1 << 1, 1 << 2
	version, backingName, encryption, features := big.Uint32(s.head[4:]), big.Uint64(s.head[8:]), big.Uint32(s.head[32:]), big.Uint64(s.head[72:])
	if version < 3 {
		features = 0
	}
	switch {
	case backingName != 0:
		return namesAnother("it has a backing file")
	case features&dataFile != 0:
		return namesAnother("it keeps its data in another file")
	case encryption != 0:
		return refusal("it is encrypted; decrypt it with `qemu-img convert`")
	case features&corrupt != 0:
		return refusal("it is marked as corrupt; repair a copy with `qemu-img check -r all`")
	}
	s.hideEnd = true
	return nil
}

var (
	vmdkExtent = regexp.MustCompile(`(?m)^\s*(RW|RDONLY|NOACCESS)\s+\d+\s`)
	vmdkParent = regexp.MustCompile(`parentCID\s*=\s*"?(\w+)`)
)

// checkVMDK passes the two kinds that are one file: monolithicSparse and streamOptimized.
func (s *source) checkVMDK() error {
	if bytes.HasPrefix(s.head, []byte("#")) {
		return namesAnother("it only describes a disk whose data is in other files (one that ends in -flat.vmdk can be imported by itself)")
	}
	if !bytes.HasPrefix(s.head, []byte("KDMV")) {
		return namesAnother("it holds only the changes to a parent")
	}
	// qemu-img reads the descriptor from the second sector, wherever the header says it is.
	descriptor, _, _ := bytes.Cut(s.head[sector:], []byte{0})
	capacity, compression := little.Uint64(s.head[12:]), little.Uint16(s.head[77:])
	parent := vmdkParent.FindSubmatch(descriptor)
	switch {
	case bytes.Contains(descriptor, []byte("parentFileNameHint")), parent != nil && !bytes.EqualFold(parent[1], []byte("ffffffff")):
		return namesAnother("it has a parent")
	case capacity == 0, len(vmdkExtent.FindAll(descriptor, 2)) != 1:
		return namesAnother("it is one part of a disk that has other extents")
	}
	s.hideEnd = compression == 0 // A compressed one is read from its end, and fails to decode if it is cut.
	return nil
}

// GUIDs of MS-VHDX, as they are stored.
const (
	vhdxMetadata   = "\x06\xa2\x7c\x8b\x90\x47\x9a\x4b\xb8\xfe\x57\x5f\x05\x0f\x88\x6e"
	vhdxParameters = "\x37\x67\xa1\xca\x36\xfa\x43\x4d\xb3\xb6\x33\xf0\xaa\x44\xe7\x6b"
	vhdxSectorSize = "\x1d\xbf\x41\x81\x6f\xa9\x09\x47\xba\x47\xf2\x33\xa8\xfa\xab\x5f"
)

// checkVHDX gives the reason for what qemu-img refuses with only "Operation not supported".
func (s *source) checkVHDX() error {
	const regionTable, tableSize, hasParent = 192 << 10, 64 << 10, 1 << 1
	regions, err := s.read(regionTable, tableSize)
	if err != nil {
		return err
	}
	region := vhdxEntry(regions[16:], little.Uint32(regions[8:]), vhdxMetadata)
	if region == nil {
		return refusal("it has no metadata, so it is damaged")
	}
	start := int64(little.Uint64(region))
	table, err := s.read(start, tableSize)
	if err != nil {
		return err
	}
	item := func(guid string, length int) ([]byte, error) {
		entry := vhdxEntry(table[32:], uint32(little.Uint16(table[10:])), guid)
		if entry == nil {
			return nil, refusal("its metadata is damaged")
		}
		return s.read(start+int64(little.Uint32(entry)), length)
	}
	parameters, err := item(vhdxParameters, 8)
	if err != nil {
		return err
	}
	if little.Uint32(parameters[4:])&hasParent != 0 {
		return refusal("it is a differencing disk, and srptd opens no file that an image names; merge it into its parent with Hyper-V's Merge-VHD or Convert-VHD")
	}
	sectorSize, err := item(vhdxSectorSize, 4)
	if err == nil && little.Uint32(sectorSize) != sector {
		return refusal(fmt.Sprintf("its sectors have %d bytes, and qemu-img reads only those of 512", little.Uint32(sectorSize)))
	}
	return err
}

// vhdxEntry returns what follows a GUID in a table, or nil.
func vhdxEntry(table []byte, count uint32, guid string) []byte {
	const size = 32
	for ; count > 0 && len(table) >= size; count, table = count-1, table[size:] {
		if rest, found := bytes.CutPrefix(table[:size], []byte(guid)); found {
			return rest
		}
	}
	return nil
}
