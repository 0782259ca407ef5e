package dm

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	madSize     = 256
	headerSize  = 24
	baseVersion = 1
)

// class is a management class.
type class uint8

const (
	classSA class = 0x03
	classDM class = 0x06
)

func (c class) version() uint8 {
	if c == classSA {
		return 2
	}
	return 1
}

type method uint8

const (
	methodGet         method = 0x01
	methodSet         method = 0x02
	methodSend        method = 0x03
	methodTrap        method = 0x05
	methodTrapRepress method = 0x07
	methodGetTable    method = 0x12
	methodResponse    method = 0x80 // a bit
	methodGetResp            = methodGet | methodResponse
)

type attribute uint16

const (
	attrClassPortInfo  attribute = 0x01
	attrIOUnitInfo     attribute = 0x10
	attrIOCProfile     attribute = 0x11
	attrServiceEntries attribute = 0x12

	attrNodeRecord       attribute = 0x11
	attrSwitchInfoRecord attribute = 0x14
	attrPathRecord       attribute = 0x35
)

// status is the status field of a MAD. Its high byte depends on the class.
type status uint16

const (
	statusOK           status = 0
	statusBusy         status = 0x0001
	statusBadVersion   status = 0x0004
	statusBadMethod    status = 0x0008
	statusBadAttribute status = 0x000c
	statusBadField     status = 0x001c
	statusNoController status = 0x0100
)

// statusError is a reply's refusal.
type statusError status

func (s statusError) Error() string { return fmt.Sprintf("refused with MAD status %#04x", uint16(s)) }

var errShort = errors.New("the reply is cut short")

// header is the part that all management datagrams (MADs) share.
type header struct {
	baseVersion  uint8
	class        class
	classVersion uint8
	method       method
	status       status
	tid          uint64
	attribute    attribute
	modifier     uint32
}

func newHeader(c class, m method, a attribute, modifier uint32) header {
	return header{
		baseVersion: baseVersion, class: c, classVersion: c.version(),
		method: m, attribute: a, modifier: modifier,
	}
}

func parseHeader(b []byte) (header, error) {
	if len(b) < headerSize {
		return header{}, errShort
	}
	return header{
		baseVersion:  b[0],
		class:        class(b[1]),
		classVersion: b[2],
		method:       method(b[3]),
		status:       status(binary.BigEndian.Uint16(b[4:])),
		tid:          binary.BigEndian.Uint64(b[8:]),
		attribute:    attribute(binary.BigEndian.Uint16(b[16:])),
		modifier:     binary.BigEndian.Uint32(b[20:]),
	}, nil
}

// mad returns a whole MAD that starts with h and is zero after it.
func (h header) mad() []byte {
	b := make([]byte, madSize)
	b[0], b[1], b[2], b[3] = h.baseVersion, byte(h.class), h.classVersion, byte(h.method)
	binary.BigEndian.PutUint16(b[4:], uint16(h.status))
	setTID(b, h.tid)
	binary.BigEndian.PutUint16(b[16:], uint16(h.attribute))
	binary.BigEndian.PutUint32(b[20:], h.modifier)
	return b
}

func setTID(mad []byte, tid uint64) { binary.BigEndian.PutUint64(mad[8:], tid) }
