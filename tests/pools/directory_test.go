//go:build guest

package pools

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/tests/lab"
)

func directory(t *testing.T, fileSystem string) *subject {
	device := lab.Loop(t, lab.Image(t, 320*mib))
	lab.Run(t, "mkfs."+fileSystem, "-q", device)
	top, _ := lab.Mount(t, device, fileSystem, "")
	dir := filepath.Join(top, "pool")
	must(t, os.Mkdir(dir, 0o700))
	return (&subject{
		place:    dir,
		contents: func(t *testing.T) string { return lab.Run(t, "find", dir, "-mindepth", "1", "-printf", `%p %s\n`) },
		plant: func(t *testing.T, name string) func() {
			folder := filepath.Join(dir, name)
			must(t, os.Mkdir(folder, 0o700))
			lab.Write(t, folder+"/disk", "theirs")
			return func() { must(t, os.RemoveAll(folder)) }
		},
	}).connect(t)
}

func TestXFS(t *testing.T) {
	s := directory(t, "xfs")
	s.suite(t)
	s.part(t, "Hung", func(t *testing.T) { s.givesUpSnapshot(t, func() func() { return lab.Freeze(t, s.place) }) })
	s.part(t, "Full", func(t *testing.T) {
		s.refusesWhenFull(t, func() func() {
			file, err := os.Create(filepath.Join(s.place, "filler"))
			must(t, err)
			defer file.Close()
			for end := int64(0); err == nil; end += 256 * kib {
				err = syscall.Fallocate(int(file.Fd()), 0, end, 256*kib)
			}
			wantError(t, err, syscall.ENOSPC)
			return func() { must(t, os.Remove(file.Name())) }
		})
	})
}

func TestBtrfs(t *testing.T) { directory(t, "btrfs").suite(t) }

func TestExt4(t *testing.T) {
	s := directory(t, "ext4")
	s.part(t, "Volumes", s.volumes)
	s.part(t, "NoSnapshots", func(t *testing.T) {
		id, _ := s.written(t)
		before := s.contents(t)
		err := s.Snapshot(t.Context(), newID(), id)
		wantError(t, err, pool.ErrUnsupported)
		lab.Contains(t, err.Error(), "no reflinks")
		if after := s.contents(t); after != before {
			t.Errorf("the pool had\n%s\nand has\n%s", before, after)
		}
	})
}
