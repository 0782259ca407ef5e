package addtarget

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/srptd/srptd/internal/text"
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
	for i, written := range strings.Split(text.Decode(raw), "\n") {
		written, _, _ = strings.Cut(written, "#")
		if strings.TrimFunc(written, isSeparator) == "" {
			continue
		}
		l, err := Parse(written)
		if err != nil && strings.ContainsRune(written, 0) {
			err = text.ErrZeroBytes
		}
		switch {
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
