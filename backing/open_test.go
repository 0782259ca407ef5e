package backing_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

const (
	page = 4096
	mib  = 1 << 20
)

// open returns a store that is closed when the test ends.
func open(tb testing.TB, path string, opts backing.Options) backing.Store {
	tb.Helper()
	if opts.Direct == backing.DirectOn {
		skipIfEmulated(tb)
	}
	s, err := backing.Open(path, opts)
	must(tb, err)
	tb.Cleanup(func() { _ = s.Close() })
	backing.SetSyncsDirect(s, true)
	return s
}

// image makes a file that holds storeio.Pattern(0, size).
func image(tb testing.TB, dir string, size int) string {
	tb.Helper()
	f, err := os.CreateTemp(dir, "image")
	must(tb, err)
	_, err = f.Write(storeio.Pattern(0, size))
	must(tb, errors.Join(err, f.Close()))
	return f.Name()
}

func driver(tb testing.TB, queues int, way storeio.Way) *storeio.Driver {
	d := way.Driver(queues)
	tb.Cleanup(d.Close)
	return d
}

func engines(t *testing.T, test func(t *testing.T, way storeio.Way)) {
	for _, way := range storeio.Ways() {
		t.Run(string(way), func(t *testing.T) { test(t, way) })
	}
}

func wantError(tb testing.TB, err, want error) {
	tb.Helper()
	if !errors.Is(err, want) || err != nil && strings.Contains(err.Error(), "\n") {
		tb.Fatalf("got %q, want one line that matches %q", err, want)
	}
}

func refused(tb testing.TB, path string, opts backing.Options, want error) {
	tb.Helper()
	opts.LockWait = -1
	s, err := backing.Open(path, opts)
	if err == nil {
		_ = s.Close()
	}
	wantError(tb, err, want)
	if !errors.Is(want, backing.ErrBusy) && !errors.Is(want, backing.ErrLocked) {
		if _, examined := backing.Examine(path, opts); examined == nil || examined.Error() != err.Error() {
			tb.Fatalf("Open gives %q, but Examine %q", err, examined)
		}
	}
}

func fileSize(tb testing.TB, path string) int64 {
	tb.Helper()
	st, err := os.Stat(path)
	must(tb, err)
	return st.Size()
}

func allocated(tb testing.TB, path string) int64 {
	tb.Helper()
	var st unix.Stat_t
	must(tb, unix.Stat(path, &st))
	return st.Blocks * 512
}

func TestOpenRefuses(t *testing.T) {
	dir := t.TempDir()
	must(t, unix.Mkfifo(dir+"/fifo", 0o600))
	must(t, os.Symlink("/dev", dir+"/devices"))
	must(t, os.Symlink(dir+"/nowhere", dir+"/dangling"))
	create := backing.Options{CreateSize: mib}
	refused(t, dir+"/no\nfile", backing.Options{}, backing.ErrMissing)
	refused(t, dir+"/absent/disk", create, backing.ErrMissing)
	refused(t, dir+"/dangling", create, backing.ErrMissing)
	refused(t, dir+"/devices/srptd-test-absent", create, backing.ErrMissing)
	refused(t, dir, create, backing.ErrFileType)
	refused(t, dir+"/fifo", backing.Options{}, backing.ErrFileType)
	refused(t, os.DevNull, backing.Options{}, backing.ErrFileType)
	refused(t, image(t, dir, 511), create, backing.ErrEmpty)
	refused(t, dir+"/tiny", backing.Options{CreateSize: 100}, backing.ErrEmpty)
	for _, name := range []string{"/tiny", "/nowhere", "/devices/srptd-test-absent"} {
		if _, err := os.Lstat(dir + name); err == nil {
			t.Errorf("%s was created", name)
		}
	}
}

func TestOpenWithoutPermission(t *testing.T) {
	dir := memoryDir(t)
	path := image(t, dir, page)
	must(t, errors.Join(os.Chmod(path, 0o444), os.Chmod(dir, 0o555)))
	t.Cleanup(func() { must(t, os.Chmod(dir, 0o700)) })
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with its changed user
		_ = unix.Setfsuid(65534)
		_, err := backing.Open(path, backing.Options{})
		result <- err
		_, err = backing.Examine(path, backing.Options{})
		result <- err
		_, err = backing.Examine(path+".new", backing.Options{CreateSize: mib})
		result <- err
	}()
	for range 3 {
		wantError(t, <-result, backing.ErrPermission)
	}
}

func TestCreateAndGrow(t *testing.T) {
	path := filepath.Join(diskDir(t), "disk")
	for _, step := range []struct {
		opts backing.Options
		want int64
	}{
		{backing.Options{CreateSize: 64 * mib}, 64 * mib},
		{backing.Options{CreateSize: mib, GrowTo: mib}, 64 * mib},
		{backing.Options{CreateSize: 128 * mib}, 64 * mib},
		{backing.Options{GrowTo: 128 * mib}, 128 * mib},
	} {
		s := open(t, path, step.opts)
		if s.Info().Size != step.want || fileSize(t, path) != step.want || allocated(t, path) >= mib {
			t.Fatalf("%+v gave %d bytes, %d allocated; want %d, sparse", step.opts, s.Info().Size, allocated(t, path), step.want)
		}
		must(t, s.Close())
	}
	refused(t, path, backing.Options{ReadOnly: true, GrowTo: 256 * mib}, errors.ErrUnsupported)

	s := open(t, path, backing.Options{})
	must(t, os.Truncate(path, 129*mib+100))
	if info, err := s.Refresh(); err != nil || info.Size != 129*mib {
		t.Fatalf("Refresh gave %+v, %v", info, err)
	}
	if info, err := backing.Grow(s, 130*mib); err != nil || info.Size != 130*mib {
		t.Fatalf("Grow gave %+v, %v", info, err)
	}
	must(t, driver(t, 1, storeio.Served).Do(s, &backing.Request{Op: backing.OpWrite, Offset: 130*mib - page, Data: make([]byte, page)}))
	_, err := backing.Grow(backing.NewNull(mib), 2*mib)
	wantError(t, err, errors.ErrUnsupported)
}

func TestLocks(t *testing.T) {
	path := image(t, t.TempDir(), page)
	must(t, os.Link(path, path+".link"))
	writer := open(t, path, backing.Options{})
	refused(t, path+".link", backing.Options{}, backing.ErrLocked)
	refused(t, path, readOnly, backing.ErrLocked)

	time.AfterFunc(30*time.Millisecond, func() { _ = writer.Close() })
	open(t, path, backing.Options{ReadOnly: true, LockWait: time.Minute})
	open(t, path, readOnly)
	refused(t, path, backing.Options{}, backing.ErrLocked)
}

// closeWhileHeld closes a store while its open file is still held, as io_uring may hold it.
func closeWhileHeld(tb testing.TB, s backing.Store) (letGo func()) {
	tb.Helper()
	held, err := unix.FcntlInt(uintptr(backing.Descriptor(s)), unix.F_DUPFD_CLOEXEC, 0)
	must(tb, errors.Join(err, s.Close()))
	return func() { _ = unix.Close(held) }
}

func TestFileOpensRightAfterClose(t *testing.T) {
	path := image(t, t.TempDir(), page)
	t.Cleanup(closeWhileHeld(t, open(t, path, backing.Options{})))
	open(t, path, backing.Options{LockWait: -1})
}

func TestReadOnlyAndProbesChangeNothing(t *testing.T) {
	const size = 3*page + 700
	path, d := image(t, diskDir(t), size), driver(t, 1, storeio.Served)
	must(t, open(t, path, backing.Options{}).Close())
	s := open(t, path, backing.Options{ReadOnly: true})
	if info := s.Info(); !info.ReadOnly || info.Size != 3*page+512 || info.Features != backing.CanMapExtents|backing.CanPrefetch {
		t.Errorf("info is %+v", info)
	}
	for _, op := range []backing.Op{backing.OpWrite, backing.OpDiscard, backing.OpZero, backing.OpCopy} {
		r := backing.Request{Op: op, Length: page, Data: make([]byte, page), Source: s, SourceOffset: page}
		wantError(t, d.Do(s, &r), syscall.EROFS)
	}
	must(t, d.Do(s, &backing.Request{Op: backing.OpFlush}))
	must(t, d.Do(s, &backing.Request{Op: backing.OpRead, Durable: true, Data: make([]byte, page)}))
	if data, err := os.ReadFile(path); err != nil || !bytes.Equal(data, storeio.Pattern(0, size)) {
		t.Errorf("the file changed (%v)", err)
	}
}

func TestCloseLeavesNothing(t *testing.T) {
	path := image(t, diskDir(t), mib)
	count := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	descriptors, goroutines := count(), runtime.NumGoroutine()
	d, s := storeio.Served.Driver(1), open(t, path, backing.Options{GrowTo: 2 * mib})
	refused(t, path, backing.Options{}, backing.ErrLocked)
	must(t, d.Do(s, &backing.Request{Op: backing.OpZero, Length: page, Durable: true}))
	d.Close()
	must(t, s.Close())
	wantError(t, s.Close(), os.ErrClosed)
	if now := count(); now > descriptors {
		t.Errorf("%d descriptors leaked", now-descriptors)
	}
	eventually(t, func() bool { return runtime.NumGoroutine() <= goroutines })
}

func identify(tb testing.TB, path string) backing.Identity {
	tb.Helper()
	id, err := backing.Identify(path)
	must(tb, err)
	return id
}

func TestIdentifyFile(t *testing.T) {
	dir := diskDir(t)
	t.Chdir(dir)
	missing, err := backing.Identify("disk")
	wantError(t, err, backing.ErrMissing)
	s := open(t, "disk", backing.Options{CreateSize: mib})
	first := identify(t, "disk")
	if first.Key != "path:"+dir+"/disk" || first.Key != missing.Key {
		t.Errorf("the key is %q, and was %q before the file existed", first.Key, missing.Key)
	}
	_, err = backing.Grow(s, 2*mib)
	must(t, err)
	must(t, os.Symlink("disk", "a\nlink"))
	if id := identify(t, "a\nlink"); id.Key != "path:"+dir+`/a\nlink` || id.Fingerprint != first.Fingerprint {
		t.Errorf("through a link %+v became %+v", first, id)
	}
	_, err = backing.Identify(dir)
	wantError(t, err, backing.ErrFileType)

	var fs unix.Statfs_t
	must(t, unix.Statfs(dir, &fs))
	must(t, os.Rename(image(t, dir, page), "disk"))
	// Containers put the directory on overlayfs, which has no lasting fingerprints.
	if id := identify(t, "disk"); id.Key != first.Key || id.Fingerprint == first.Fingerprint && fs.Type != unix.OVERLAYFS_SUPER_MAGIC {
		t.Errorf("once replaced, %+v became %+v", first, id)
	}
	if id := identify(t, image(t, memoryDir(t), page)); id.Fingerprint != "" {
		t.Errorf("a file in memory has the fingerprint %q", id.Fingerprint)
	}
}

// The LVM or RAID set on a device may be a host's own, and a check before the reopen reads the cache.
func TestAdviceDoesNoHarm(t *testing.T) {
	for err, words := range map[error]string{backing.ErrBusy: "deactivate", backing.ErrFlushFailed: "after you reopen"} {
		if text := err.Error(); !strings.Contains(text, words) || strings.Contains(text, "take it out") {
			t.Errorf("%q does not say %q", text, words)
		}
	}
}
