// Package text reads the files that people write, and makes what peers and users
// wrote safe to show.
package text

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable escapes, as Go would, whatever a terminal might act on or hide.
func Printable(s string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(s, "\ufffd") {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
