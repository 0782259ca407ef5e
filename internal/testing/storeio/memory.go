package storeio

import (
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"
)

// Pattern returns n bytes that depend on seed.
func Pattern(seed uint64, n int) []byte {
	b := make([]byte, n)
	Fill(b, seed)
	return b
}

// Fill makes b the Pattern of seed.
func Fill(b []byte, seed uint64) {
	source := rand.NewPCG(seed, 0)
	var word uint64
	for i := range b {
		if i%8 == 0 {
			word = source.Uint64()
		}
		b[i], word = byte(word), word>>8
	}
}

// Aligned returns n bytes of memory that start on a page and last as long as the test.
func Aligned(tb testing.TB, n int) []byte {
	tb.Helper()
	b, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = unix.Munmap(b) })
	return b
}
