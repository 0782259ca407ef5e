package space_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/daemon/space"
)

const mib = 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// memoryDir is on tmpfs, which allocates just what is written.
func memoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "srptd") //nolint:usetesting // see above
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func newFile(t testing.TB, dir, name string, written, size int64) space.File {
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, make([]byte, written), 0o600))
	must(t, os.Truncate(path, size))
	var st unix.Stat_t
	must(t, unix.Stat(path, &st))
	return space.File{Disk: name, Path: path, Device: st.Dev, Inode: st.Ino, Size: size}
}

func TestOnlyTheHolesOfWritableFilesAreClaimable(t *testing.T) {
	dir := memoryDir(t)
	files := []space.File{
		newFile(t, dir, "sparse", 2*mib, 10*mib), newFile(t, dir, "full", 4*mib, 4*mib), newFile(t, dir, "protected", 0, 100*mib),
		newFile(t, dir, "replaced", 2*mib, 20*mib), {Disk: "elsewhere", Path: "/none/x", Device: 1 << 40, Size: mib},
	}
	files[2].ReadOnly = true
	files[3].Inode++
	places := space.FileSystems(files)
	if len(places) != 2 || len(places[0].Units) != 4 {
		t.Fatalf("%+v", places)
	}
	f, err := places[0].Measure(t.Context())
	must(t, err)
	mount, err := filepath.EvalSymlinks("/dev/shm")
	must(t, err)
	if f.Name != mount || f.Promised != 134*mib || f.Claimable != 28*mib || f.Allocated < 8*mib || f.Free <= 0 ||
		fmt.Sprint(f.Disks) != fmt.Sprint(map[string]int{"sparse": 2 * mib, "full": 4 * mib, "protected": 0}) {
		t.Errorf("%+v", f)
	}
	if f, err := places[1].Measure(t.Context()); err == nil {
		t.Errorf("a file system that no path leads to has the figures %+v", f)
	}
}

func TestHugeFilesDoNotWrapTheSums(t *testing.T) {
	dir := memoryDir(t)
	f, err := space.FileSystems([]space.File{newFile(t, dir, "a", 0, 1<<62), newFile(t, dir, "b", 0, 1<<62)})[0].Measure(t.Context())
	if err != nil || f.Promised < 1<<60 || f.Claimable < 1<<60 {
		t.Errorf("%+v, %v", f, err)
	}
}

func BenchmarkALookAt5000Files(b *testing.B) {
	dir, files := memoryDir(b), make([]space.File, 5000)
	for i := range files {
		files[i] = newFile(b, dir, fmt.Sprint(i), 0, mib)
	}
	for b.Loop() {
		_, err := space.FileSystems(files)[0].Measure(b.Context())
		must(b, err)
	}
}
