package backing_test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/storetest"
	"github.com/srptd/srptd/internal/testing/self"
)

const thin = backing.CanDiscard | backing.DiscardZeroes | backing.CanZero | backing.CanCopy | backing.CanMapExtents

// diskDir returns a temporary directory that is not in memory.
func diskDir(tb testing.TB) string {
	tb.Helper()
	for _, parent := range []string{os.TempDir(), "/var/tmp"} {
		var fs unix.Statfs_t
		if unix.Statfs(parent, &fs) == nil && fs.Type != unix.TMPFS_MAGIC {
			return tempDirIn(tb, parent)
		}
	}
	tb.Fatal("no temporary directory is on a disk; set TMPDIR to one that is")
	return ""
}

// skipIfEmulated is for tests of direct I/O, whose system calls qemu-user lacks: pwritev2 and Linux AIO.
func skipIfEmulated(tb testing.TB) {
	if self.Emulated() {
		tb.Skip("the emulator lacks the calls of direct I/O")
	}
}

func memoryDir(tb testing.TB) string { return tempDirIn(tb, "/dev/shm") }

func tempDirIn(tb testing.TB, parent string) string {
	tb.Helper()
	dir, err := os.MkdirTemp(parent, "backing")
	must(tb, err)
	tb.Cleanup(func() { must(tb, os.RemoveAll(dir)) })
	return dir
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func files(dir func(testing.TB) string, direct backing.DirectMode) func(*testing.T, int64) backing.Store {
	return func(t *testing.T, size int64) backing.Store {
		if direct == backing.DirectOn {
			skipIfEmulated(t)
		}
		s, err := backing.Open(filepath.Join(dir(t), "disk"), backing.Options{CreateSize: size, Direct: direct})
		must(t, err)
		return s
	}
}

func openRAM(t *testing.T, size int64) backing.Store {
	s, err := backing.NewRAM(size)
	must(t, err)
	return s
}

func openNull(_ *testing.T, size int64) backing.Store { return backing.NewNull(size) }

var subjects = map[string]storetest.Subject{
	"null":     {Huge: true, Open: openNull, Forgets: true},
	"ram":      {Huge: !self.Emulated(), Open: openRAM, Features: thin},
	"tmpfs":    {Huge: true, Open: files(memoryDir, backing.DirectAuto), Features: thin, Grows: true},
	"buffered": {Huge: true, Open: files(diskDir, backing.DirectAuto), Features: thin | backing.CanPrefetch, Grows: true},
	"direct":   {Huge: true, Open: files(diskDir, backing.DirectOn), Features: thin, Grows: true},
}

func TestSuite(t *testing.T) {
	for name, subject := range subjects {
		t.Run(name, func(t *testing.T) { storetest.Run(t, subject) })
	}
}

// The model's copies must succeed, so these show that offload passes a wrapper.
func TestForwardingWrapper(t *testing.T) {
	for _, name := range []string{"ram", "tmpfs"} {
		wrapped := subjects[name]
		wrapped.Open = func(t *testing.T, size int64) backing.Store { return forward(subjects[name].Open(t, size)) }
		t.Run(name, func(t *testing.T) { storetest.Run(t, wrapped) })
	}
}

func TestExampleStore(t *testing.T) {
	storetest.Run(t, storetest.Subject{Open: func(_ *testing.T, size int64) backing.Store {
		return &sliceStore{data: make([]byte, size)}
	}})
}
