package ram

import (
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

func residentPages(t *testing.T, m *Memory) (resident []bool) {
	t.Helper()
	state := make([]byte, len(m.data)>>m.pageShift)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, sys.Address(m.data), uintptr(len(m.data)), uintptr(unsafe.Pointer(&state[0]))); errno != 0 {
		t.Fatal(errno)
	}
	for _, bits := range state {
		resident = append(resident, bits&1 != 0)
	}
	return resident
}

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
		if n := len(slices.DeleteFunc(residentPages(t, m), func(resident bool) bool { return !resident })); n != want {
			t.Errorf("%d pages are resident, want %d", n, want)
		}
	}
	m.Write(0, make([]byte, size))
	wantResident(pages)
	m.Discard(sys.Sector, int64(size))
	wantResident(1)
}
