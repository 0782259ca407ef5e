// Package self lets a test start its own program again.
package self

import (
	"os"
	"slices"
	"strings"
)

// Emulated reports whether this program runs under qemu-user. That lacks the calls of direct I/O. It also keeps
// a record of each page that is mapped, even if never touched, so a huge RAM disk takes all the machine's memory.
func Emulated() bool { return os.Getenv("TEST_EMULATOR") != "" }

// Command returns the words that run this program with args. If it was built for another
// processor, the variable TEST_EMULATOR names what runs it.
func Command(args ...string) []string {
	return slices.Concat(strings.Fields(os.Getenv("TEST_EMULATOR")), os.Args[:1], args)
}
