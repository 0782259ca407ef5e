package addtarget

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxLine keeps a line well inside the one page that sysfs takes in a write.
const maxLine = 2048

// tuning lists the kernel's numeric parameters and the ranges that it accepts.
var tuning = map[string]struct{ min, max uint64 }{
	"allow_ext_sg":     {0, 1},
	"ch_count":         {1, math.MaxInt32},
	"cmd_sg_entries":   {1, 255},
	"comp_vector":      {0, math.MaxInt32},
	"max_cmd_per_lun":  {1, math.MaxInt32},
	"max_it_iu_size":   {0, math.MaxInt32},
	"max_sect":         {1, math.MaxInt32},
	"queue_size":       {1, math.MaxInt32},
	"sg_tablesize":     {1, 2048},
	"target_can_queue": {1, math.MaxInt32},
	"tl_retry_count":   {2, 7},
}

var (
	spacedEquals = regexp.MustCompile(`[\s\p{Z}]*=[\s\p{Z}]*`)
	zoneName     = regexp.MustCompile(`^[\w.@-]{0,15}$`)
)

// Parse reads one line. Letter case, spaces, 0x prefixes and colons in GUIDs
// and GIDs make no difference to the result.
func Parse(text string) (Line, error) {
	if len(text) > maxLine {
		return Line{}, fmt.Errorf("the line is longer than %d bytes", maxLine)
	}
	text = spacedEquals.ReplaceAllString(text, "=")
	var l Line
	given := map[string]bool{}
	for _, field := range strings.FieldsFunc(text, isSeparator) {
		key, value, ok := strings.Cut(field, "=")
		key = strings.ToLower(key)
		if !ok || value == "" {
			return Line{}, fmt.Errorf("%q is not of the form name=value", field)
		}
		if given[key] {
			return Line{}, fmt.Errorf("%s is given twice; put each login on a line of its own", key)
		}
		if err := l.set(key, value); err != nil {
			return Line{}, fmt.Errorf("%q: %w", field, err)
		}
		given[key] = true
	}
	if err := l.checkComplete(given); err != nil {
		return Line{}, err
	}
	return l, nil
}

func isSeparator(r rune) bool { return r == ',' || r == '\ufeff' || unicode.IsSpace(r) }

func (l *Line) set(key, value string) (err error) {
	switch key {
	case "id_ext":
		l.IDExt, err = parseHex(value, 64)
	case "ioc_guid":
		l.IOCGUID, err = parseHex(value, 64)
	case "initiator_ext":
		l.InitiatorExt, err = parseHex(value, 64)
	case "service_id":
		l.ServiceID, err = parseHex(value, 64)
	case "pkey":
		l.PKey, err = parsePKey(value)
	case "dgid":
		l.DGID, err = parseGID(value)
	case "dest":
		l.Dest, err = parseDest(value)
	case "src":
		l.Src, err = parseSrc(value)
	default:
		value, err = parseOption(key, value)
		if err == nil {
			l.Options = strings.TrimPrefix(l.Options+","+key+"="+value, ",")
		}
	}
	return err
}

func (l *Line) checkComplete(given map[string]bool) error {
	native := given["dgid"] || given["pkey"] || given["service_id"]
	need := []string{"id_ext", "ioc_guid", "dest"}
	if native {
		need = []string{"id_ext", "ioc_guid", "dgid", "pkey", "service_id"}
	}
	missing := slices.DeleteFunc(need, func(key string) bool { return given[key] })
	switch {
	case native && (given["dest"] || given["src"]):
		return errors.New("dest and src do not go with dgid, pkey and service_id; keep one kind of address")
	case len(missing) > 0:
		return fmt.Errorf("missing %s; copy the whole line that srptd serve or srptd discover prints",
			strings.Join(missing, ", "))
	case l.Src.IsValid() && l.Src.Addr().Is4() != l.Dest.Addr().Is4():
		return errors.New("src and dest must be both IPv4 or both IPv6")
	}
	return nil
}

func trimHex(s string) string { return strings.TrimPrefix(strings.ToLower(s), "0x") }

// parseHex takes colons only in a number written out in full, since a short
// group could be padded on either side.
func parseHex(s string, bits int) (uint64, error) {
	s = trimHex(s)
	if digits := strings.ReplaceAll(s, ":", ""); len(digits) == bits/4 {
		s = digits
	}
	n, err := strconv.ParseUint(s, 16, bits)
	if err != nil {
		return 0, fmt.Errorf("want up to %d hex digits", bits/4)
	}
	return n, nil
}

func parsePKey(s string) (uint16, error) {
	n, err := parseHex(s, 16)
	if err == nil && n&0x7fff == 0 {
		err = errors.New("names no partition; the default one is ffff")
	}
	return uint16(n), err
}

func parseGID(s string) ([16]byte, error) {
	if a, err := netip.ParseAddr(s); err == nil && a.Is6() && a.Zone() == "" {
		return a.As16(), nil
	}
	raw, err := hex.DecodeString(trimHex(s))
	if err != nil || len(raw) != 16 {
		return [16]byte{}, errors.New("want a GID of 32 hex digits")
	}
	return [16]byte(raw), nil
}

func parseDest(s string) (netip.AddrPort, error) {
	a, err := netip.ParseAddrPort(s)
	if err != nil || a.Port() == 0 || !zoneName.MatchString(a.Addr().Zone()) {
		return a, errors.New("want an IP address and a port, such as 192.0.2.1:5555 or [2001:db8::1]:5555")
	}
	a = unmap(a)
	if a.Addr().IsUnspecified() || a.Addr().IsMulticast() {
		return a, errors.New("want one of the target's own addresses")
	}
	return a, nil
}

func parseSrc(s string) (netip.AddrPort, error) {
	a, err := netip.ParseAddrPort(s)
	if err != nil {
		var addr netip.Addr
		addr, err = netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
		a = netip.AddrPortFrom(addr, 0)
	}
	if err != nil || !zoneName.MatchString(a.Addr().Zone()) {
		return a, errors.New("want an IP address of this host")
	}
	return unmap(a), nil
}

// parseOption returns the value in a form that the kernel cannot misread: it
// would take a leading zero for octal.
func parseOption(key, value string) (string, error) {
	if key == "io_class" {
		n, err := parseHex(value, 16)
		if err != nil || (n != 0x0100 && n != 0xff00) {
			return "", errors.New("want 0100 or ff00")
		}
		return fmt.Sprintf("%04x", n), nil
	}
	limits, ok := tuning[key]
	if !ok {
		return "", fmt.Errorf("unknown parameter; known are id_ext, ioc_guid, dest, src, dgid, pkey, "+
			"service_id, initiator_ext, io_class, %s", strings.Join(slices.Sorted(maps.Keys(tuning)), ", "))
	}
	digits, base := trimHex(value), 10
	if len(digits) < len(value) {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 32)
	if err != nil || n < limits.min || n > limits.max {
		return "", fmt.Errorf("want a number from %d to %d", limits.min, limits.max)
	}
	return strconv.FormatUint(n, 10), nil
}
