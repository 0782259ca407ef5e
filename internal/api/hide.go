package api

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// pathLike matches a quoted absolute path, a pool's place, and any word with a slash.
var pathLike = regexp.MustCompile(`"/(?:[^"\\]|\\.)*"|\b(?:lvm|zfs|rbd):[^\s"]+|[^\s"(]*/[^\s"]*`)

// HidePaths returns a message as a token may read it. Messages quote the system and the pools'
// tools, so it goes by the look of each word.
func HidePaths(message string) string {
	return pathLike.ReplaceAllStringFunc(message, func(match string) string {
		word := strings.TrimRight(match, ".,:;)`")
		if _, err := netip.ParsePrefix(word); err == nil || slices.Contains([]string{"I/O", "input/output", "/v1/openapi.json"}, word) {
			return match
		}
		return "(path)" + match[len(word):]
	})
}

// HidePaths makes an outcome fit for a token.
func (o *Outcome) HidePaths() {
	o.Message, o.Warnings = HidePaths(o.Message), slices.Clone(o.Warnings)
	for i, warning := range o.Warnings {
		o.Warnings[i] = HidePaths(warning)
	}
}
