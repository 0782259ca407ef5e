package backing_test

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
)

// bequeath closes a store, and returns what another process would have of it.
func bequeath(t *testing.T, s backing.Store) int {
	t.Helper()
	fd, err := unix.Dup(s.(backing.Transferable).Descriptor())
	must(t, err)
	t.Cleanup(func() { must(t, unix.Close(fd)) })
	s.(backing.Transferable).Disown()
	must(t, s.Close())
	return fd
}

func TestAnInheritedFileIsLockedThroughout(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk")
	old, err := backing.Open(path, backing.Options{CreateSize: mib})
	must(t, err)
	fd := bequeath(t, old)
	if _, err := backing.Open(path, backing.Options{LockWait: -1}); !errors.Is(err, backing.ErrLocked) {
		t.Errorf("between its owners the file gives %v", err)
	}
	heir, err := backing.Inherit(fd, path, backing.Options{})
	must(t, err)
	if info := heir.Info(); info != old.Info() {
		t.Errorf("it was %+v, and is %+v", old.Info(), info)
	}
	must(t, heir.Close())
	again, err := backing.Open(path, backing.Options{LockWait: -1})
	must(t, err)
	must(t, again.Close())
}

func TestAnInheritedRAMDiskKeepsItsDataAndItsHoles(t *testing.T) {
	const size = 64 * mib
	old, data := openRAM(t, size), bytes.Repeat([]byte{7}, mib)
	old.Submit(nil, &backing.Request{Op: backing.OpWrite, Offset: mib, Data: data})
	fd := bequeath(t, old)
	if _, err := backing.InheritRAM(fd, size/2); err == nil {
		t.Error("it was inherited at another size")
	}
	heir, err := backing.InheritRAM(fd, size)
	must(t, err)
	all, want := bytes.Repeat([]byte{1}, size), make([]byte, size)
	copy(want[mib:], data)
	heir.Submit(nil, &backing.Request{Op: backing.OpRead, Data: all})
	var st unix.Stat_t
	must(t, unix.Fstat(fd, &st))
	if !bytes.Equal(all, want) || st.Blocks*512 > 8*mib {
		t.Errorf("the data is right: %t; after a read of all of it the disk takes %d bytes", bytes.Equal(all, want), st.Blocks*512)
	}
	must(t, heir.Close())
}
