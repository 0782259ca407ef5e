//go:build guest

package provision

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/lab"
)

const kib = 1 << 10

// backup is a stream in a file, and the disk that it leads to.
type backup struct {
	name, file string
	want       []byte
}

// applier checks what another program makes of a whole stream and its increments.
type applier func(*testing.T, []backup)

// backups makes a whole stream and three increments: of new data, of zeros, and of a disk that has grown.
func (s *target) backups(t *testing.T, p place, appliers []applier) {
	s.run(t, "disk create db --size 4MiB --pool "+p.name)
	disk, model := s.attach(t, "db"), make([]byte, 4*lab.MiB)
	write := func(offset, length int64) {
		storeio.Fill(model[offset:][:length], uint64(offset+length))
		lab.Must(t, disk.WriteAt(model[offset:][:length], offset))
	}
	var all []backup
	export := func(changed int64) {
		b := backup{fmt.Sprint("s", len(all)), filepath.Join(t.TempDir(), "stream"), bytes.Clone(model)}
		s.snapshot(t, "db@"+b.name)
		line := "snapshot export db@" + b.name + " >" + b.file
		if len(all) > 0 {
			line += " --since db@" + all[len(all)-1].name
		}
		s.run(t, line)
		info, err := os.Stat(b.file)
		lab.Must(t, err)
		if info.Size() < changed || info.Size() > changed+kib {
			t.Errorf("the stream of %s has %d bytes, for %d of new data", b.name, info.Size(), changed)
		}
		all = append(all, b)
	}
	write(0, 512*kib)
	write(2*lab.MiB, 256*kib)
	export(768 * kib)
	write(8*kib, 4*kib)
	write(3*lab.MiB, 64*kib)
	export(68 * kib)
	lab.Run(t, "sg_write_same", "--16", "--lba=4096", "--num=256", disk.Generic)
	clear(model[2*lab.MiB:][:128*kib])
	export(0)
	s.run(t, "disk resize db 8MiB")
	lab.Write(t, disk.Sysfs+"/rescan", "1")
	model = slices.Concat(model, make([]byte, 4*lab.MiB))
	write(8*lab.MiB-16*kib, 16*kib)
	export(16 * kib)
	s.holds(t, "db", disk, model)
	s.run(t, "disk delete db --snapshots")

	s.run(t, "disk import copy --pool "+p.name+" "+all[0].file)
	cut := filepath.Join(t.TempDir(), "cut")
	lab.Run(t, "sh", "-c", "head -c 40000 "+all[1].file+" >"+cut)
	s.refuses(t, "disk import copy "+cut, "cut or damaged")

	// A copy that a host has written to must be rolled back first.
	disk = s.attach(t, "copy")
	s.refuses(t, "disk import copy "+all[1].file, "is mapped")
	lab.Must(t, disk.WriteAt(bytes.Repeat([]byte{1}, 512), lab.MiB))
	s.detach(t, "copy", disk)
	s.refuses(t, "disk import copy "+all[1].file, "has changed since copy@s0")
	s.run(t, "snapshot rollback copy@s0")
	for _, b := range all[1:] {
		s.run(t, "disk import copy - <"+b.file)
	}
	lab.Contains(t, s.run(t, "disk import copy "+all[3].file), "nothing was changed")
	s.holds(t, "copy", s.attach(t, "copy"), model)
	s.run(t, "disk delete copy --snapshots")
	for _, apply := range appliers {
		apply(t, all)
	}
}

// holds reads a disk as the host, and then detaches it.
func (s *target) holds(t *testing.T, name string, disk lab.Disk, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	lab.Must(t, disk.ReadAt(got, 0))
	if size := disk.Attribute(t, "size"); !bytes.Equal(got, want) || size != fmt.Sprint(len(want)/512) {
		t.Errorf("the %s sectors of disk %s are not the %d bytes expected", size, name, len(want))
	}
	s.detach(t, name, disk)
}

// image imports a qcow2 image, and takes the disk back as after a lost catalog.
func (s *target) image(t *testing.T, p place) {
	raw, data := filepath.Join(t.TempDir(), "raw"), make([]byte, 256*kib)
	storeio.Fill(data, 1)
	want := slices.Concat(make([]byte, lab.MiB), data, make([]byte, 3*lab.MiB-len(data)))
	lab.Must(t, os.WriteFile(raw, want, 0o600))
	lab.Run(t, "qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, raw+".qcow2")
	s.run(t, "disk import vm --pool "+p.name+" "+raw+".qcow2")
	wwid := s.shown(t, "vm").WWID
	if said := s.run(t, "disk forget vm"); !strings.Contains(said, "still lists it") { // as a Ceph pool does
		s.run(t, strings.TrimPrefix(strings.Split(said, "`")[1], "srptd "))
	}
	if now := s.shown(t, "vm").WWID; now != wwid {
		t.Errorf("the disk was %s, and has come back as %s", wwid, now)
	}
	s.holds(t, "vm", s.attach(t, "vm"), want)
	s.run(t, "disk delete vm")
}

func TestImportLeavesAPoolItsLastRoom(t *testing.T) {
	p, image := xfsPool(t), filepath.Join(t.TempDir(), "image")
	var room syscall.Statfs_t
	lab.Must(t, syscall.Statfs(p.path, &room))
	// A fiftieth of this pool is over 6 MiB, so the image would fit only by taking some of that.
	lab.Run(t, "fallocate", "--length", fmt.Sprint(int64(room.Bavail)*room.Frsize-8*lab.MiB), p.path+"/filler")
	lab.Must(t, os.WriteFile(image, bytes.Repeat([]byte{1}, 4*lab.MiB), 0o600))
	serve(t, p).refuses(t, "disk import vm --pool xfs "+image, "the pool is full", "kept for its disks' hosts")
	if left := p.volumes(t); len(left) > 0 {
		t.Errorf("the pool still has %q", left)
	}
}
