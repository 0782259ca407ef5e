//go:build guest

package provision

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/tests/lab"
)

func TestXFS(t *testing.T)   { suite(t, xfsPool(t)) }
func TestBtrfs(t *testing.T) { suite(t, btrfsPool(t)) }
func TestLVM(t *testing.T)   { suite(t, lvmPool(t)) }
func TestZFS(t *testing.T)   { suite(t, zfsPool(t)) }

// suite is the same for every kind of pool. Each part must leave the pool empty.
func suite(t *testing.T, p place, appliers ...applier) {
	s := serve(t, p)
	part := func(name string, test func(*testing.T)) {
		passed := t.Run(name, func(t *testing.T) {
			test(t)
			if left := p.volumes(t); len(left) > 0 {
				t.Errorf("the pool still has %q", left)
			}
		})
		if !passed {
			t.FailNow()
		}
	}
	part("Life", func(t *testing.T) { s.life(t, p) })
	part("Cut", func(t *testing.T) { s.cuts(t, p, p) })
	part("Backup", func(t *testing.T) { s.backups(t, p, appliers) })
	part("Image", func(t *testing.T) { s.image(t, p) })
}

func TestCutAcrossPools(t *testing.T) {
	a, b := xfsPool(t), lvmPool(t)
	serve(t, a, b).cuts(t, a, b)
}

// snapshot tries again if it is given up, as it may be on a busy emulator.
func (s *target) snapshot(t *testing.T, names string) {
	t.Helper()
	for range 5 {
		output, status := s.try(t, "snapshot create "+names)
		if status == 0 {
			return
		}
		t.Log(output)
		if !strings.Contains(output, "given up") {
			break
		}
	}
	t.Fatal("no snapshot was taken")
}

func (s *target) shown(t *testing.T, name string) api.Disk {
	t.Helper()
	d, err := s.api.Disk(t.Context(), me, name)
	lab.Must(t, err)
	return d
}

// life has ext4 on a disk's first 8 MiB, and fio on the rest.
func (s *target) life(t *testing.T, p place) {
	s.run(t, "disk create db --size 12MiB --cache writeback --pool "+p.name)
	wwid, disk := s.shown(t, "db").WWID, s.attach(t, "db")
	lab.Run(t, "mkfs.ext4", "-q", "-b", "1024", "-E", "nodiscard,lazy_journal_init=1", disk.Block, "8m")
	dir, unmount := lab.Mount(t, disk.Block, "ext4", "sync,noinit_itable")
	lab.Write(t, dir+"/note", "before")

	fio := lab.StartFio(t, append(lab.VerifyFlags, "--name=load", "--filename="+disk.Block, "--offset=8m", "--size=256k", "--bs=16k",
		"--allow_mounted_write=1", "--iodepth=2", "--rate_iops=20", "--loops=1000000")...)
	awaitFio := func() {
		done := disk.Completed(t)
		lab.Eventually(t, "a pass of fio", func() bool { return disk.Completed(t) > done+40 || !fio.Running() })
	}
	awaitFio()
	s.snapshot(t, "db@early")
	awaitFio()
	fio.Interrupt(t)
	lab.Write(t, dir+"/note", "after")
	unmount()
	s.run(t, "disk resize db 16MiB")
	s.snapshot(t, "db@late")

	hasNote := func(name, want string) {
		t.Helper()
		disk := s.attach(t, name)
		dir, unmount := lab.Mount(t, disk.Block, "ext4", "noinit_itable")
		if got := lab.Read(t, filepath.Join(dir, "note")); got != want {
			t.Errorf("disk %s has the note %q, want %q", name, got, want)
		}
		unmount()
		lab.Run(t, "e2fsck", "-fn", disk.Block)
		s.detach(t, name, disk)
	}
	s.run(t, "disk create clone --from db@early --size 16MiB --pool "+p.name)
	s.refuses(t, "snapshot rollback db@early", "is mapped to host h")
	s.detach(t, "db", disk)
	s.run(t, "snapshot rollback db@early")
	if d := s.shown(t, "db"); d.WWID != wwid || d.Size != 12*lab.MiB || len(d.Snapshots) != 2 || s.shown(t, "clone").WWID == wwid {
		t.Errorf("after its rollback the disk is %+v", d)
	}
	hasNote("db", "before")
	s.run(t, "snapshot rollback db@late")
	hasNote("db", "after")

	s.run(t, "snapshot delete db@early")
	s.run(t, "disk delete db --snapshots")
	hasNote("clone", "before")
	s.run(t, "disk delete clone")
}

// cuts has the host write each number to one disk, and then to the other.
func (s *target) cuts(t *testing.T, pools ...place) {
	names := []string{"first", "second"}
	var disks []lab.Disk
	for i, name := range names {
		s.run(t, "disk create "+name+" --size 4MiB --cache writeback --pool "+pools[i].name)
		disks = append(disks, s.attach(t, name))
	}
	var rounds atomic.Uint64
	var stop atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop.Store(true)
	writer.Go(func() {
		for block := make([]byte, 4096); !stop.Load(); rounds.Add(1) {
			copy(block, "round")
			binary.LittleEndian.PutUint64(block[8:], rounds.Load()+1)
			for _, disk := range disks {
				if err := disk.WriteAt(block, 0); err != nil {
					t.Error(err)
					return
				}
			}
		}
	})
	var least [3]uint64
	for i := range least {
		before := rounds.Load()
		lab.Eventually(t, "more writes", func() bool { return rounds.Load() > before || t.Failed() })
		least[i] = rounds.Load()
		s.snapshot(t, fmt.Sprintf("first@s%d second@s%[1]d", i))
	}
	stop.Store(true)
	writer.Wait()
	for i := range least {
		var found [2]uint64
		for j, name := range names {
			var backup strings.Builder
			lab.Must(t, s.api.Export(t.Context(), me, api.SnapshotName{Disk: name, Name: fmt.Sprint("s", i)}, "", &backup))
			if _, block, has := strings.Cut(backup.String(), "round\x00\x00\x00"); has {
				found[j] = binary.LittleEndian.Uint64([]byte(block))
			}
		}
		if found[0]-found[1] > 1 || found[1] < least[i] {
			t.Errorf("after round %d, the snapshots have the rounds %v", least[i], found)
		}
	}
	for i, name := range names {
		s.detach(t, name, disks[i])
		s.run(t, "disk delete --snapshots "+name)
	}
}
