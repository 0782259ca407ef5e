//go:build guest

package conformance

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/lab"
)

func contents(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	lab.Must(t, err)
	return data
}

func allocated(t *testing.T, path string) int64 {
	t.Helper()
	var st syscall.Stat_t
	lab.Must(t, syscall.Stat(path, &st))
	return st.Blocks * 512
}

func TestFstrimShrinksTheFile(t *testing.T) {
	const size = 8 * lab.MiB
	image := lab.Image(t, 64*lab.MiB)
	disk := lab.Serve(t, "--allow", "any", image).Login(t).Disk(t, 0)
	lab.LoadModule(t, "ext4")
	lab.Run(t, "mkfs.ext4", "-q", "-b", "4096", "-O", "^has_journal", "-E", "lazy_itable_init=0", disk.Block)
	dir, unmount := lab.Mount(t, disk.Block, "ext4", "nodiscard")
	kept := storeio.Pattern(1, lab.MiB)
	lab.Must(t, os.WriteFile(filepath.Join(dir, "kept"), kept, 0o600))
	lab.Must(t, os.WriteFile(filepath.Join(dir, "gone"), storeio.Pattern(2, size), 0o600))
	lab.Run(t, "sync", "--file-system", dir)
	lab.Must(t, os.Remove(filepath.Join(dir, "gone")))
	lab.Run(t, "sync", "--file-system", dir)

	before := allocated(t, image)
	lab.Run(t, "fstrim", dir)
	after := allocated(t, image)
	t.Logf("the file went from %d to %d KiB", before/lab.KiB, after/lab.KiB)
	if before-after < size {
		t.Errorf("fstrim freed %d bytes, want at least %d", before-after, size)
	}

	unmount()
	lab.Run(t, "e2fsck", "-fn", disk.Block)
	dir, _ = lab.Mount(t, disk.Block, "ext4", "")
	if !bytes.Equal(contents(t, filepath.Join(dir, "kept")), kept) {
		t.Error("fstrim changed a file")
	}
}

func TestSgXcopyBetweenDisks(t *testing.T) {
	const size, block = 8 * lab.MiB, 512
	source, destination := lab.Image(t, size), lab.Image(t, size)
	data, want := storeio.Pattern(1, size), make([]byte, size)
	lab.Must(t, os.WriteFile(source, data, 0o600))
	session := lab.Serve(t, "--allow", "any", source, destination).Login(t)
	from, to := session.Disk(t, 0), session.Disk(t, 1)

	lab.Run(t, "sg_xcopy", "if="+from.Generic, "of="+to.Generic, "bs=512", "skip=3", "seek=9", "count=10000", "--on_dst")
	copy(want[9*block:], data[3*block:][:10000*block])
	lab.Run(t, "sg_xcopy", "if="+from.Generic, "of="+to.Generic, "bs=512", "skip=0", "seek=12000", "count=100", "--on_src")
	copy(want[12000*block:], data[:100*block])

	got := make([]byte, size)
	lab.Must(t, to.ReadAt(got, 0))
	if !bytes.Equal(got, want) {
		t.Error("the destination does not hold the two copies and zeros")
	}
	if !bytes.Equal(contents(t, source), data) {
		t.Error("the source changed")
	}
}
