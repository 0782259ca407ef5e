package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxNameLength   = 64
	maxPathLength   = 4095
	maxSocketLength = 107 // sun_path without its terminator
	maxPollers      = 256

	// maxPhysicalBlock is well within the 2^15 logical blocks that READ CAPACITY can report.
	maxPhysicalBlock Size = 1 << 20
)

// choice returns a parser of one of the options. Case, spaces, hyphens and
// underscores do not count, so "Write-Back" is "writeback".
func choice[T ~string](options ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		word := without(fold(text), "-_ ")
		if slices.Contains(options, T(word)) {
			return T(word), nil
		}
		names := make([]string, len(options))
		for i, o := range options {
			names[i] = string(o)
		}
		return "", fmt.Errorf("%q is not one of %s%s", text, strings.Join(names, ", "), suggest(word, names))
	}
}

var (
	parseCache     = choice(WriteThrough, WriteBack)
	parseLogFormat = choice(LogText, LogJSON)
)

func parseLogLevel(text string) (LogLevel, error) {
	if fold(text) == "warning" {
		return LogWarn, nil
	}
	return choice(LogDebug, LogInfo, LogWarn, LogError)(text)
}

func parseBool(text string) (bool, error) {
	switch fold(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", text)
}

func parseSwitch(text string) (Switch, error) {
	on, err := parseBool(text)
	switch {
	case err != nil:
		return choice(Auto, On, Off)(text)
	case on:
		return On, nil
	}
	return Off, nil
}

// between returns a parser of whole numbers from low to high.
func between(low, high int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(fold(text))
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, low, high)
		}
		return n, nil
	}
}

func parsePollers(text string) (int, error) {
	if fold(text) == string(Auto) {
		return 0, nil
	}
	return between(0, maxPollers)(text)
}

func parseBlockSize(text string) (int, error) {
	switch without(fold(text), " ") {
	case "512", "512b":
		return 512, nil
	case "4096", "4096b", "4k", "4kib":
		return 4096, nil
	}
	return 0, fmt.Errorf("%q is not 512 or 4096", text)
}

func parsePhysicalBlockSize(text string) (int, error) {
	word := without(fold(text), " ")
	for size := Size(512); size <= maxPhysicalBlock; size *= 2 {
		bytes, unit := strconv.Itoa(int(size)), fold(size.String())
		if slices.Contains([]string{bytes, bytes + "b", unit, strings.TrimSuffix(unit, "ib")}, word) {
			return int(size), nil
		}
	}
	return 0, fmt.Errorf(`%q is not a power of two from 512 to %s, like 4096 or "16KiB"`, text, maxPhysicalBlock)
}

// containerFormats maps the names that people use for image formats to those of qemu-img.
var containerFormats = map[string]string{
	"qcow": "qcow", "qcow2": "qcow2", "qcow3": "qcow2", "qed": "qed", "vmdk": "vmdk", "vdi": "vdi",
	"vhd": "vpc", "vpc": "vpc", "vhdx": "vhdx", "parallels": "parallels", "dmg": "dmg",
}

// parseFormat reports whether the format is "raw".
func parseFormat(text string) (raw bool, err error) {
	if name, ok := containerFormats[fold(text)]; ok {
		return false, fmt.Errorf(`srptd serves only raw images, so %q must be converted; while nothing uses it, run `+
			`"qemu-img convert -f %s -O raw IMAGE NEW-FILE", then serve NEW-FILE and leave the format out`, text, name)
	}
	format, err := choice("auto", "raw")(text)
	return format == "raw", err
}

// atLeast returns a parser of sizes from low up.
func atLeast(low Size) func(string) (Size, error) {
	return func(text string) (Size, error) {
		size, err := ParseSize(text)
		if err == nil && size < low {
			return 0, fmt.Errorf("%q is too small; the least is %s", text, low)
		}
		return size, err
	}
}

var parseDiskSize = atLeast(4096)

func isNameRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("._-:@+", r)
}

// parseName admits only names that need no quoting in a shell.
func parseName(text string) (string, error) {
	name := fold(text)
	if name == "" || len(name) > maxNameLength || name[0] == '-' || strings.TrimFunc(name, isNameRune) != "" {
		return "", fmt.Errorf("%q is not a name; use 1 to %d letters, digits and . _ - : @ +, and do not start with -", text, maxNameLength)
	}
	return name, nil
}

// ascii returns a parser of the text fields of INQUIRY data (SPC-4 4.4.1).
func ascii(limit int) func(string) (string, error) {
	return func(text string) (string, error) {
		s := strings.TrimSpace(text)
		if s == "" || len(s) > limit || strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
			return "", fmt.Errorf("%q is not 1 to %d printable ASCII characters", text, limit)
		}
		return s, nil
	}
}

func parseT10(text string) (string, error) {
	s, err := ascii(255)(text)
	if err == nil && len(s) <= 8 {
		return "", fmt.Errorf(`%q is too short; write the vendor, padded with spaces to 8 characters, and then the ID, like "ACME    disk-7"`, text)
	}
	return s, err
}

func parseAbsolute(text string) (string, error) {
	path := strings.TrimSpace(text)
	switch {
	case len(path) > maxPathLength:
		return "", fmt.Errorf("the path is longer than %d bytes", maxPathLength)
	case strings.ContainsFunc(path, unicode.IsControl):
		return "", fmt.Errorf("%q holds a control character", text)
	case !filepath.IsAbs(path):
		return "", fmt.Errorf("%q is not an absolute path; start it with /", text)
	}
	return path, nil
}

func parseSocket(text string) (string, error) {
	path, err := parseAbsolute(text)
	if len(path) > maxSocketLength {
		return "", fmt.Errorf("%q is longer than the %d bytes that a socket's path can have", path, maxSocketLength)
	}
	return path, err
}

// store is a parsed disk path.
type store struct {
	kind StoreKind
	path string
	rbd  RBDImage
	size Size
}

var (
	storePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9]*)\s*:\s*(.*)$`)
	rbdForm     = regexp.MustCompile(`^([^/@\pC]+)/(?:([^/@\pC]+)/)?([^/@\pC]+)$`)
)

func parseStore(text string) (store, error) {
	m := storePrefix.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		path, err := parseAbsolute(text)
		return store{kind: StorePath, path: path}, err
	}
	kind, err := choice(StoreRAM, StoreNull, StoreRBD)(m[1])
	if err != nil {
		return store{}, fmt.Errorf("a file's path starts with /, and the prefix %w", err)
	}
	s := store{kind: kind, path: string(kind) + ":"}
	if kind == StoreRBD {
		parts := rbdForm.FindStringSubmatch(m[2])
		if parts == nil || len(m[2]) > maxPathLength {
			return store{}, fmt.Errorf(`%q is not "rbd:pool/image" or "rbd:pool/namespace/image"`, text)
		}
		s.path += m[2]
		s.rbd = RBDImage{Pool: parts[1], Namespace: parts[2], Image: parts[3]}
	} else if m[2] != "" {
		s.size, err = parseDiskSize(m[2])
	}
	return s, err
}

func everyAddress(port uint16) []netip.AddrPort {
	return []netip.AddrPort{
		netip.AddrPortFrom(netip.IPv4Unspecified(), port),
		netip.AddrPortFrom(netip.IPv6Unspecified(), port),
	}
}

// parseListen reads ADDR:PORT, of which either part may be left out.
func parseListen(text string) ([]netip.AddrPort, error) {
	s := without(strings.TrimSpace(text), " ")
	host, portText, err := net.SplitHostPort(s)
	switch {
	case err == nil:
	case strings.Trim(s, "0123456789") == "":
		host, portText = "", s
	case strings.Count(s, ":") > 1 && !strings.HasPrefix(s, "["):
		return nil, fmt.Errorf(`%q: put an IPv6 address in brackets, like "[2001:db8::1]:5555"`, text)
	default:
		host, portText = strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"), strconv.Itoa(DefaultPort)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return nil, fmt.Errorf("%q: the port must be from 1 to 65535", text)
	}
	if host == "" || host == "*" {
		return everyAddress(uint16(port)), nil
	}
	addr, err := netip.ParseAddr(host)
	if err != nil || addr.IsMulticast() || strings.TrimFunc(host, unicode.IsPrint) != "" || !utf8.ValidString(host) {
		return nil, fmt.Errorf(`%q is not an IP address and port, like "192.0.2.1:5555"; host names are not looked up`, text)
	}
	return []netip.AddrPort{netip.AddrPortFrom(addr.Unmap(), uint16(port))}, nil
}

// addListen appends the addresses in text, unless one could not be bound beside
// those in list.
func addListen(list []netip.AddrPort, text string) ([]netip.AddrPort, error) {
	const maxListeners = 256
	addrs, err := parseListen(text)
	if err != nil {
		return list, err
	}
	if len(list)+len(addrs) > maxListeners {
		return list, fmt.Errorf("more than %d addresses", maxListeners)
	}
	for _, a := range addrs {
		for _, b := range list {
			wild := a.Addr().IsUnspecified() || b.Addr().IsUnspecified()
			if a == b || wild && a.Port() == b.Port() && a.Addr().Is4() == b.Addr().Is4() {
				return list, fmt.Errorf("%s overlaps %s; keep one of them", a, b)
			}
		}
	}
	return append(list, addrs...), nil
}

var metricsHost = regexp.MustCompile(`^[A-Za-z0-9.:%_-]{0,253}$`)

func parseMetrics(text string) (string, error) {
	s := without(fold(text), " ")
	if s == "" || s == "off" || s == "false" {
		return "", nil
	}
	host, port, err := net.SplitHostPort(s)
	if err == nil {
		_, err = between(1, 65535)(port)
	}
	if err != nil || !metricsHost.MatchString(host) {
		return "", fmt.Errorf(`%q is not an address and port; write "127.0.0.1:9555", or ":9555" for every address`, text)
	}
	return s, nil
}

var errNeedsSize = errors.New(`a RAM or null disk needs a size, as in "ram:1GiB"`)

// setStore gives a disk its store, once its size and block size are known.
func (d *Disk) setStore(s store) error {
	d.Kind, d.Path, d.RBD = s.kind, s.path, s.rbd
	if s.size != 0 {
		if d.Size != 0 && d.Size != s.size {
			return fmt.Errorf("the path says %s but the size is %s; keep one of them", s.size, d.Size)
		}
		d.Size = s.size
	}
	if d.Size == 0 && (d.Kind == StoreRAM || d.Kind == StoreNull) {
		return errNeedsSize
	}
	if block := Size(max(d.BlockSize, 512)); d.Size%block != 0 {
		return fmt.Errorf("the size %s is not a multiple of the %d-byte block; the nearest below is %s", d.Size, int(block), d.Size-d.Size%block)
	}
	return nil
}
