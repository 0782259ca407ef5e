package config

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// GUID is a 64-bit identifier.
type GUID uint64

// String returns 16 hex digits.
func (g GUID) String() string { return fmt.Sprintf("%016x", uint64(g)) }

// ParseGUID reads 16 hex digits, with or without 0x, whole or in groups of two
// or four.
func ParseGUID(text string) (GUID, error) {
	b, ok := parseHex(text)
	if !ok || len(b) != 8 {
		return 0, fmt.Errorf(`%q is not a GUID; write 16 hex digits, like "0x0002c90300a1b2c3" or "0002:c903:00a1:b2c3"`, text)
	}
	g := GUID(binary.BigEndian.Uint64(b))
	if g == 0 {
		return 0, errors.New("a GUID of all zeros identifies nothing")
	}
	return g, nil
}

// parseTargetGUID also refuses the Topspin and Cisco prefixes, for which ib_srp
// rewrites its initiator port ID.
func parseTargetGUID(text string) (GUID, error) {
	g, err := ParseGUID(text)
	if prefix := g >> 40; prefix == 0x0005ad || prefix == 0x001b0d {
		return 0, fmt.Errorf("%s starts with %s, for which Linux hosts apply a vendor quirk that changes their port IDs; choose another GUID", g, g.String()[:6])
	}
	return g, err
}

var hexForm = regexp.MustCompile(`^(?:0x)?([0-9a-f]+|[0-9a-f]{2}(?:[-: ][0-9a-f]{2})+|[0-9a-f]{4}(?:[-: ][0-9a-f]{4})+)$`)

// parseHex reads hex digits, whole or in even groups.
func parseHex(text string) ([]byte, bool) {
	m := hexForm.FindStringSubmatch(fold(text))
	if m == nil {
		return nil, false
	}
	b, err := hex.DecodeString(without(m[1], "-: "))
	return b, err == nil
}

// fold removes the differences that never matter in a keyword or a number.
func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func without(text, characters string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(characters, r) {
			return -1
		}
		return r
	}, text)
}

// parseDesignator reads a designator as sysfs ("naa.6001..."), lsblk ("0x6001...")
// or scsi_id ("36001...", where the first digit is the designator type) print it.
func parseDesignator(text, prefix, scsiIDType string) ([]byte, bool) {
	s := strings.TrimPrefix(strings.TrimPrefix(fold(text), prefix), "wwn-")
	if digits, ok := strings.CutPrefix(strings.TrimPrefix(s, "scsi-"), scsiIDType); ok && len(digits)%8 == 0 {
		s = digits
	}
	return parseHex(s)
}

func parseNAA(text string) ([]byte, error) {
	b, ok := parseDesignator(text, "naa.", "3")
	if !ok || len(b) != 8 && len(b) != 16 {
		return nil, fmt.Errorf(`%q is not an NAA designator; write 16 or 32 hex digits, or "none"`, text)
	}
	if format := b[0] >> 4; len(b) == 16 && format != 6 || len(b) == 8 && format != 2 && format != 3 && format != 5 {
		return nil, fmt.Errorf("%q is not an NAA designator: one of 32 digits starts with 6, and one of 16 with 2, 3 or 5", text)
	}
	return b, nil
}

func parseEUI64(text string) ([]byte, error) {
	b, ok := parseDesignator(text, "eui.", "2")
	if !ok || len(b) != 8 && len(b) != 12 && len(b) != 16 {
		return nil, fmt.Errorf("%q is not an EUI-64 designator; write 16, 24 or 32 hex digits", text)
	}
	return b, nil
}

// Port selects adapter ports, by GUID or else by device.
type Port struct {
	GUID   GUID
	Device string
	// Number is zero for every port of the device.
	Number uint8
}

// String returns the port as a configuration file spells it.
func (p Port) String() string {
	switch {
	case p.GUID != 0:
		return "0x" + p.GUID.String()
	case p.Number == 0:
		return p.Device
	}
	return fmt.Sprintf("%s:%d", p.Device, p.Number)
}

// Selects reports whether p names an adapter port.
func (p Port) Selects(device string, number uint8, portGUID GUID) bool {
	if p.GUID != 0 {
		return p.GUID == portGUID
	}
	return strings.EqualFold(p.Device, device) && (p.Number == 0 || p.Number == number)
}

var portForm = regexp.MustCompile(`^([a-z][a-z0-9_.-]{0,62})(?:(?:\s*[:/]\s*| port )(\d+))?$`)

func parsePort(text string) (Port, error) {
	if b, ok := parseHex(text); ok && (len(b) == 8 || len(b) == 16) {
		g, err := ParseGUID(hex.EncodeToString(b[len(b)-8:]))
		return Port{GUID: g}, err
	}
	if gid, err := netip.ParseAddr(fold(text)); err == nil && gid.Is6() {
		g, err := ParseGUID(hex.EncodeToString(gid.AsSlice()[8:]))
		return Port{GUID: g}, err
	}
	m := portForm.FindStringSubmatch(fold(text))
	if m == nil || strings.Trim(m[1], "0123456789abcdef") == "" && len(m[1]) > 12 {
		return Port{}, fmt.Errorf(`%q is not a port; write a device ("mlx5_0"), one of its ports ("mlx5_0:1") or a port GUID`, text)
	}
	if m[2] == "" {
		return Port{Device: m[1]}, nil
	}
	n, err := strconv.ParseUint(m[2], 10, 8)
	if err != nil || n == 0 {
		return Port{}, fmt.Errorf("%q: ports are numbered from 1 to 255", text)
	}
	return Port{Device: m[1], Number: uint8(n)}, nil
}

// PKey is an InfiniBand partition key. Those in a Config have the full-membership bit set.
type PKey uint16

const fullMember PKey = 0x8000

// String returns the key in hex.
func (k PKey) String() string { return fmt.Sprintf("0x%04x", uint16(k)) }

func parsePKey(text string) (PKey, error) {
	digits, marked := strings.CutPrefix(fold(text), "0x")
	n, err := strconv.ParseUint(digits, 16, 16)
	switch {
	case !marked && digits != "" && strings.Trim(digits, "0123456789") == "":
		return 0, fmt.Errorf(`%q could be decimal or hex; write partition keys in hex with 0x, like "0x8001"`, text)
	case err != nil || PKey(n)&^fullMember == 0:
		return 0, fmt.Errorf(`%q is not a partition key; write one from "0x8001" to "0xffff"`, text)
	}
	return PKey(n) | fullMember, nil
}
