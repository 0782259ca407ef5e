package ram

import (
	"bytes"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

func TestDiscardGivesPagesBack(t *testing.T) {
	const pages = 8
	size := pages*os.Getpagesize() - sys.Sector
	m, err := New(int64(size))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = m.Free() }()
	wantResident := func(want int) {
		t.Helper()
		var state [pages]byte
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, sys.Address(m.data), uintptr(size), uintptr(unsafe.Pointer(&state))); errno != 0 {
			t.Fatal(errno)
		}
		if n := bytes.Count(state[:], []byte{1}); n != want {
			t.Errorf("%d pages are resident, want %d", n, want)
		}
	}
	m.Write(0, make([]byte, size))
	wantResident(pages)
	m.Discard(sys.Sector, int64(size))
	wantResident(1)
}
