package dm

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Queries to the subnet administrator (SA) and its records.

const (
	saStrideOffset = 44 // the distance between records, in units of 8 bytes
	saMaskOffset   = 48
	saDataOffset   = 56

	nodeRecordSize   = 108
	pathRecordSize   = 64
	switchRecordSize = 12 // as far as we read it

	nodeTypeCA = 1

	// saGUID follows the subnet prefix in the GID at which every SA can be reached.
	saGUID = 1<<57 | 2
)

// A lid is a port's address within its subnet.
type lid uint16

const maxUnicastLID lid = 0xbfff

// saQuery returns a query and the record within it, of which the SA compares
// the components named by mask.
func saQuery(m method, a attribute, mask uint64) (mad, record []byte) {
	mad = newHeader(classSA, m, a, 0).mad()
	binary.BigEndian.PutUint64(mad[saMaskOffset:], mask)
	return mad, mad[saDataOffset:]
}

func allAdaptersQuery() []byte {
	const byNodeType = 1 << 4
	mad, record := saQuery(methodGetTable, attrNodeRecord, byNodeType)
	record[6] = nodeTypeCA
	return mad
}

func nodeQuery(l lid) []byte {
	const byLID = 1 << 0
	mad, record := saQuery(methodGet, attrNodeRecord, byLID)
	binary.BigEndian.PutUint16(record, uint16(l))
	return mad
}

func allSwitchesQuery() []byte {
	mad, _ := saQuery(methodGetTable, attrSwitchInfoRecord, 0)
	return mad
}

// pathQuery asks for one path that also carries the way back.
func pathQuery(from, to lid, pkey uint16) []byte {
	const (
		byDLID       = 1 << 4
		bySLID       = 1 << 5
		byReversible = 1 << 11
		byNumbPath   = 1 << 12
		byPKey       = 1 << 13
	)
	mad, record := saQuery(methodGet, attrPathRecord, byDLID|bySLID|byReversible|byNumbPath|byPKey)
	binary.BigEndian.PutUint16(record[40:], uint16(to))
	binary.BigEndian.PutUint16(record[42:], uint16(from))
	record[49] = 0x80 | 1
	binary.BigEndian.PutUint16(record[50:], pkey)
	return mad
}

// parseTable splits the reply to a GetTable into records of at least size
// bytes. A reassembled table ends with its last record; one that came without
// RMPP fills exactly one MAD, and then whole is false.
func parseTable(mad []byte, size int) (records [][]byte, whole bool, err error) {
	if len(mad) < saDataOffset {
		return nil, false, errShort
	}
	data := mad[saDataOffset:]
	stride := 8 * int(binary.BigEndian.Uint16(mad[saStrideOffset:]))
	switch {
	case len(data) == 0 || stride == 0:
		return nil, len(data) == 0, nil
	case stride < size:
		return nil, false, errors.New("the reply's records overlap")
	}
	records = slices.Collect(slices.Chunk(data[:len(data)-len(data)%stride], stride))
	return records, len(data)%stride == 0 && len(mad) != madSize, nil
}

// parseRecord returns the record in the reply to a Get.
func parseRecord(mad []byte, size int) ([]byte, error) {
	if len(mad) < saDataOffset+size {
		return nil, errShort
	}
	return mad[saDataOffset:], nil
}

// A node is one port of a device in the subnet.
type node struct {
	lid         lid
	isAdapter   bool
	portGUID    uint64
	description string
}

func nodeFrom(record []byte) node {
	return node{
		lid:         lid(binary.BigEndian.Uint16(record)),
		isAdapter:   record[6] == nodeTypeCA,
		portGUID:    binary.BigEndian.Uint64(record[24:]),
		description: parseText(record[44:nodeRecordSize]),
	}
}

func parseNode(mad []byte) (node, error) {
	record, err := parseRecord(mad, nodeRecordSize)
	if err != nil {
		return node{}, err
	}
	return nodeFrom(record), nil
}

func parseNodeTable(mad []byte) (nodes []node, whole bool, err error) {
	records, whole, err := parseTable(mad, nodeRecordSize)
	for _, record := range records {
		nodes = append(nodes, nodeFrom(record))
	}
	return nodes, whole, err
}

// parseTopLID returns the highest LID that the switches in a table forward to,
// or the highest possible one if none says.
func parseTopLID(mad []byte) lid {
	records, _, _ := parseTable(mad, switchRecordSize)
	var top lid
	for _, record := range records {
		top = max(top, lid(binary.BigEndian.Uint16(record[10:])))
	}
	if top == 0 {
		return maxUnicastLID
	}
	return min(top, maxUnicastLID)
}

// A path is the way to a node within one partition.
type path struct {
	gid       [16]byte
	sl        uint8
	flowLabel uint32
	hopLimit  uint8
	class     uint8
}

func parsePath(mad []byte) (path, error) {
	record, err := parseRecord(mad, pathRecordSize)
	if err != nil {
		return path{}, err
	}
	return path{
		gid:       [16]byte(record[8:]),
		flowLabel: binary.BigEndian.Uint32(record[44:]) >> 8 & 0xfffff,
		hopLimit:  record[47],
		class:     record[48],
		sl:        record[53] & 0xf,
	}, nil
}
