package text

import (
	"errors"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrZeroBytes is what to tell the user about a file whose text holds U+0000.
var ErrZeroBytes = errors.New("the file holds zero bytes, as UTF-16 without a byte order mark does; save it as UTF-8")

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode returns the text of a file, with "\n" for every line end. The file is
// UTF-8 unless a byte order mark says UTF-16. Bytes that are not valid UTF-8 are
// kept for the parser to refuse: replacing one could make a path name another file.
func Decode(file []byte) string {
	// There is no error to handle: the UTF-16 decoder turns what is malformed into U+FFFD.
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	// An editor that takes the first mark for text adds a second.
	return lineEnds.Replace(strings.TrimLeft(string(decoded), "\ufeff"))
}
