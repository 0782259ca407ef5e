package addtarget

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf16"
)

const (
	maxFile   = 1 << 20
	maxLogins = 1024
	maxErrors = 10
)

// Read parses a file of lines, in UTF-8 or, after a byte order mark, UTF-16.
// It drops blank lines, repeats and comments, which run from # to the end of a
// line. If some lines are bad it returns the good ones and an error that names
// the others.
func Read(r io.Reader) ([]Line, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxFile {
		return nil, fmt.Errorf("larger than %d bytes; this is not a list of add_target lines", maxFile)
	}
	var (
		lines []Line
		errs  []error
	)
	for i, text := range splitLines(decode(raw)) {
		text, _, _ = strings.Cut(text, "#")
		if strings.TrimFunc(text, isSeparator) == "" {
			continue
		}
		switch l, err := Parse(text); {
		case err != nil && len(errs) < maxErrors:
			errs = append(errs, fmt.Errorf("line %d: %w", i+1, err))
		case err != nil, slices.Contains(lines, l):
		case len(lines) == maxLogins:
			return nil, fmt.Errorf("line %d: more than %d logins", i+1, maxLogins)
		default:
			lines = append(lines, l)
		}
	}
	return lines, errors.Join(errs...)
}

func splitLines(text string) []string {
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
}

func decode(raw []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return string(raw)
	}
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16(raw[2*i:])
	}
	return string(utf16.Decode(units))
}
