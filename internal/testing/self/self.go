// Package self lets a test start its own program again.
package self

import (
	"os"
	"slices"
	"strings"
)

// Command returns the words that run this program with args. If it was built for another
// processor, the variable TEST_EMULATOR names what runs it.
func Command(args ...string) []string {
	return slices.Concat(strings.Fields(os.Getenv("TEST_EMULATOR")), os.Args[:1], args)
}
