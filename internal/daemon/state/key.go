package state

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// Key says which disk a record belongs to. Keys are comparable.
type Key struct {
	text string
	bare bool
}

// NameKey is the key of a disk that has a name in the configuration.
func NameKey(name string) Key { return Key{text: name} }

// BareKey is the key of a disk from the command line: its device's WWID or UUID,
// or else its absolute path as typed. It never equals a NameKey.
func BareKey(text string) Key { return Key{text: text, bare: true} }

// String returns the key's text, in quotes.
func (k Key) String() string { return strconv.Quote(k.text) }

// fileName escapes all but lower-case letters, digits and "-_.". A name too long
// for a file system is cut, and ends in a hash of the whole.
func (k Key) fileName(suffix kind) string {
	const maxStem = 200
	stem := []byte("name-")
	if k.bare {
		stem = []byte("path-")
	}
	for _, c := range []byte(k.text) {
		if strings.IndexByte("abcdefghijklmnopqrstuvwxyz0123456789-_.", c) >= 0 {
			stem = append(stem, c)
		} else {
			stem = fmt.Appendf(stem, "%%%02X", c)
		}
	}
	if len(stem) > maxStem {
		stem = fmt.Appendf(stem[:maxStem-65], "+%x", sha256.Sum256([]byte(k.text)))
	}
	return filepath.Join(disksDir, string(stem)+"."+string(suffix))
}
