package follow

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"path/filepath"
	"time"

	"github.com/srptd/srptd/internal/host/bsg"
)

var be = binary.BigEndian

var (
	errMalformed = errors.New("the answer is cut short or malformed")
	errOutage    = errors.New("the target is not connected, or the device is offline")
)

const signature = "srptd"

// fromSrptd reads standard INQUIRY data. The first release has only its vendor to show.
func fromSrptd(standard []byte) bool {
	return len(standard) >= 41 && (string(standard[36:41]) == signature || string(standard[8:16]) == "SRPTD   ")
}

type senseKey byte

const (
	notReady       senseKey = 2
	illegalRequest senseKey = 5
	unitAttention  senseKey = 6
)

// senseOf returns the key and the additional sense code of a failure, or zeros.
func senseOf(err error) (key senseKey, code byte) {
	const fixed, descriptor = 0x70, 0x72
	failure, _ := errors.AsType[bsg.CheckCondition](err)
	switch s := failure.Sense; {
	case len(s) > 12 && s[0]&0x7f == fixed:
		return senseKey(s[2] & 0x0f), s[12]
	case len(s) > 2 && s[0]&0x7f == descriptor:
		return senseKey(s[1] & 0x0f), s[2]
	}
	return 0, 0
}

func hasKey(err error, want senseKey) bool {
	key, _ := senseOf(err)
	return key == want
}

// isUnmapped reports whether the target answered LOGICAL UNIT NOT SUPPORTED.
func isUnmapped(err error) bool {
	key, code := senseOf(err)
	return key == illegalRequest && code == 0x25
}

func (m *Machine) command(d device, cdb []byte, size int) ([]byte, error) {
	if !m.answers(d) {
		return nil, errOutage
	}
	// A command that outlasts its timeout makes the kernel reset the login. On InfiniBand
	// the device's own is how long the adapter may take to deliver one.
	timeout := max(time.Minute, time.Duration(m.commandTimeout(d))*time.Second)
	return m.ask(filepath.Join(m.dev, "bsg", d.address()), cdb, size, timeout)
}

// reportLUNs asks through the first device that can carry a command; srptd answers on any LUN.
func (m *Machine) reportLUNs(devices []device) (map[lun]bool, error) {
	const room = 8 + 8*16384 // for as many LUNs as srptd can have
	cdb := make([]byte, 12)
	cdb[0] = 0xa0
	be.PutUint32(cdb[6:], room)
	for _, d := range devices {
		if m.answers(d) {
			data, err := m.command(d, cdb, room)
			if err != nil {
				return nil, err
			}
			return parseLUNs(data)
		}
	}
	return nil, errOutage
}

// parseLUNs refuses a list that is not whole (SPC-4 6.33), since a LUN that it lacks counts as gone.
func parseLUNs(data []byte) (map[lun]bool, error) {
	if len(data) < 8 || len(data)%8 != 0 || uint64(be.Uint32(data)) != uint64(len(data)-8) {
		return nil, errMalformed
	}
	luns := map[lun]bool{}
	for field := data[8:]; len(field) > 0; field = field[8:] {
		var n lun
		for level := range 4 {
			n |= lun(be.Uint16(field[2*level:])) << (16 * level)
		}
		luns[n] = true
	}
	return luns, nil
}

type pageCode byte

const (
	identificationPage pageCode = 0x83
	labelPage          pageCode = 0xd5
)

func (m *Machine) inquire(d device, code pageCode) ([]byte, error) {
	const room = 0x400
	return m.command(d, []byte{0x12, 1, byte(code), room >> 8, 0, 0}, room)
}

func pageBody(data []byte, code pageCode) ([]byte, error) {
	if len(data) < 4 || data[0]>>5 != 0 || pageCode(data[1]) != code || int(be.Uint16(data[2:])) > len(data)-4 {
		return nil, errMalformed
	}
	return data[4:][:be.Uint16(data[2:])], nil
}

// parseIdentity returns the disk's best designator in page 83 (SPC-4 7.8.6), after a byte
// for its type. Hosts make the WWID of that one, so a change of the others makes no new disk.
func parseIdentity(page []byte) ([]byte, error) {
	const t10, naa, associationAndType = 1, 3, 0x3f // EUI-64 lies between the two, also in merit
	body, err := pageBody(page, identificationPage)
	best := []byte{0}
	for len(body) > 0 {
		if len(body) < 4 || int(body[3]) > len(body)-4 {
			return nil, errMalformed
		}
		kind, name := body[1]&associationAndType, body[4:][:body[3]]
		if kind >= t10 && kind <= naa && kind > best[0] {
			best = append([]byte{kind}, name...)
		}
		body = body[4+len(name):]
	}
	if err != nil || len(best) == 1 {
		return nil, errMalformed
	}
	return best, nil
}

// isAnotherDisk compares what is at the LUN with what the device first led to. A device
// that has had no identity so far is taken for the disk.
func (m *Machine) isAnotherDisk(d device) (bool, error) {
	page, err := m.inquire(d, identificationPage)
	if err != nil {
		return false, err
	}
	now, err := parseIdentity(page)
	if err != nil {
		return false, err
	}
	known := m.noteOf(d).Identity
	return known != nil && !bytes.Equal(known, now), nil
}

// A label is srptd's own page; see docs/scsi.md.
type label struct {
	name         string // as the target sent it
	failoverWait Timeout
}

func parseLabel(page []byte) (label, error) {
	const version, nameAt = 1, 12
	body, err := pageBody(page, labelPage)
	if err != nil || len(body) < nameAt || string(body[:5]) != signature || body[5] != version || int(be.Uint16(body[10:])) > len(body)-nameAt {
		return label{}, errMalformed
	}
	return label{string(body[nameAt:][:be.Uint16(body[10:])]), Timeout(min(be.Uint32(body[6:]), uint32(maxBlocked-1)))}, nil
}

// labelOf returns an empty label for a disk of the first release, which lacks the page.
func (m *Machine) labelOf(d device) (label, error) {
	page, err := m.inquire(d, labelPage)
	if hasKey(err, illegalRequest) && !isUnmapped(err) {
		return label{}, nil
	}
	if err != nil {
		return label{}, err
	}
	return parseLabel(page)
}

// insistOn repeats a command that meets unit attentions.
func (m *Machine) insistOn(d device, cdb []byte, size int) (data []byte, err error) {
	const mostAttentions = 16
	for range mostAttentions {
		data, err = m.command(d, cdb, size)
		if !hasKey(err, unitAttention) {
			break
		}
	}
	return data, err
}

type modes struct{ protected, cache bool }

const cachingPage = 0x08

// modesOf asks for the default values, since srptd may take it that a host that has read the current ones
// knows of the write cache. The header shows the present write protection either way.
func (m *Machine) modesOf(d device) (modes, error) {
	const room, noDescriptor, defaults = 64, 0x08, 0x80
	data, err := m.insistOn(d, []byte{0x1a, noDescriptor, defaults | cachingPage, 0, room, 0}, room)
	if err != nil {
		return modes{}, fmt.Errorf("MODE SENSE: %w", err)
	}
	return parseModes(data)
}

func parseModes(data []byte) (modes, error) {
	if len(data) < 7 || data[3] != 0 || data[4]&0x3f != cachingPage {
		return modes{}, errMalformed
	}
	return modes{protected: data[2]&0x80 != 0, cache: data[6]&0x04 != 0}, nil
}

// capacity returns the disk's size in bytes.
func (m *Machine) capacity(d device) (uint64, error) {
	const room = 32
	data, err := m.insistOn(d, []byte{0: 0x9e, 1: 0x10, 13: room, 15: 0}, room)
	if err != nil {
		return 0, fmt.Errorf("READ CAPACITY: %w", err)
	}
	return parseCapacity(data)
}

func parseCapacity(data []byte) (uint64, error) {
	if len(data) < 12 {
		return 0, errMalformed
	}
	overflow, size := bits.Mul64(be.Uint64(data)+1, uint64(be.Uint32(data[8:])))
	if overflow != 0 || size == 0 {
		return 0, errMalformed
	}
	return size, nil
}
