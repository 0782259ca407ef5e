//go:build guest

//guest:rig afib

package provision

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/lab"
)

// These time a host's waits, so run them with the guest's clock counting instructions.

func TestMoveBetweenDirectoryAndLVM(t *testing.T) { tour(t, xfsPool(t), lvmPool(t)) }

func TestMoveBetweenZFSAndOthers(t *testing.T) { tour(t, zfsPool(t), xfsPool(t), lvmPool(t)) }

func TestMoveLeavesAPoolItsLastRoom(t *testing.T) {
	home, small := lvmPool(t), xfsPool(t)
	s := serve(t, home, small)
	s.run(t, "disk create d --size 32MiB --pool "+home.name)
	disk := s.attach(t, "d")
	lab.Must(t, disk.WriteAt(bytes.Repeat([]byte{1}, 16*lab.MiB), 0))
	var fs syscall.Statfs_t
	lab.Must(t, syscall.Statfs(small.path, &fs))
	lab.Run(t, "fallocate", "--length", fmt.Sprint(int64(fs.Bavail)*fs.Bsize-10*lab.MiB), small.path+"/ballast")

	s.refuses(t, "disk move d --rate 1MiB/s --pool "+small.name, "has not moved", "less than 2% free")
	if left := small.volumes(t); len(left) != 0 {
		t.Errorf("the move has left %v", left)
	}
	disk.Verify(t)
	s.detach(t, "d", disk)
	s.run(t, "disk delete d")
}

// The disk has 16 MiB for fio, then some that the test writes and remembers, and then a hole.
const (
	modelStart, modelSize = 16 * lab.MiB, 2 * lab.MiB
	longestMovePause      = time.Second
	longestMove           = 90 * time.Second
)

// traveler is a disk that a host uses and has reserved.
type traveler struct {
	*target
	disk   lab.Disk
	model  []byte
	random *rand.ChaCha8
}

// tour moves a disk from the first pool to each of the others and back.
func tour(t *testing.T, home place, others ...place) {
	s := &traveler{target: serve(t, append(others, home)...), model: make([]byte, modelSize), random: rand.NewChaCha8([32]byte{})}
	s.run(t, "disk create d --size 32MiB --pool "+home.name)
	s.disk = s.attach(t, "d")
	_, _ = s.random.Read(s.model) // It never fails.
	lab.Must(t, s.disk.WriteAt(s.model, modelStart))
	lab.Run(t, "sg_persist", "-n", "--out", "--register", "--param-sark=0xabc", s.disk.Generic)
	lab.Run(t, "sg_persist", "-n", "--out", "--reserve", "--param-rk=0xabc", "--prout-type=1", s.disk.Generic)
	identity := lab.Run(t, "sg_vpd", "--page=di_lu", s.disk.Generic)

	s.stay(t, home)
	for _, other := range others {
		s.move(t, home, other)
		s.move(t, other, home)
	}
	if now := lab.Run(t, "sg_vpd", "--page=di_lu", s.disk.Generic); now != identity {
		t.Errorf("the disk was\n%s\nand is now\n%s", identity, now)
	}
	s.detach(t, "d", s.disk)
	s.run(t, "disk delete d")
}

// underLoad runs fio, and writes that the model remembers, from before begin until its result reports the end.
// It returns the longest that one I/O has waited.
func (s *traveler) underLoad(t *testing.T, begin func() (running func() bool)) (pause time.Duration) {
	t.Helper()
	fio := lab.StartFio(t, slices.Concat(lab.VerifyFlags, []string{
		lab.TimeEachIO, "--name=load", "--filename=" + s.disk.Block, "--size=16m", "--bssplit=4k/80:64k/20", "--iodepth=8",
		"--verify_backlog=64", "--time_based", "--runtime=1h",
	})...)
	before := s.disk.Completed(t)
	lab.Eventually(t, "fio to write", func() bool { return s.disk.Completed(t) > before+64 })

	running := begin()
	for last, began := time.Now(), time.Now(); running(); last = time.Now() {
		if last.Sub(began) > longestMove {
			t.Fatalf("the move does not end:\n%s\n%s", s.run(t, "disk show d"), lab.Run(t, "ps", "-eo", "pid,stat,time,wchan:24,comm", "--sort=-time"))
		}
		offset := int(s.random.Uint64() % (modelSize / 4096) * 4096)
		block := s.model[offset:][:4096]
		_, _ = s.random.Read(block) // It never fails.
		lab.Must(t, s.disk.WriteAt(block, modelStart+int64(offset)))
		pause = max(pause, time.Since(last))
	}
	before = s.disk.Completed(t)
	lab.Eventually(t, "fio to verify what it wrote last", func() bool { return s.disk.Completed(t) > before+256 })
	job := fio.Interrupt(t)[0]
	if job.Read.Bytes == 0 {
		t.Error("fio has verified nothing")
	}
	return max(pause, job.Write.Latency.Max, job.Read.Latency.Max)
}

// stay logs how long the pool itself keeps the same load waiting, for comparison.
func (s *traveler) stay(t *testing.T, in place) {
	t.Helper()
	pause := s.underLoad(t, func() func() bool {
		end := time.Now().Add(12 * time.Second) // ZFS commits twice in that time.
		return func() bool { return time.Now().Before(end) }
	})
	t.Logf("in %s, with no move: the longest pause was %s", in.name, pause.Round(time.Millisecond))
}

// move runs the command under load, and checks all that was written.
func (s *traveler) move(t *testing.T, from, to place) {
	t.Helper()
	var command *lab.Process
	pause := s.underLoad(t, func() func() bool {
		command = lab.Start(t, nil, "srptd", "disk", "move", "d", "--pool", to.name, "--socket", s.Socket)
		return command.Running
	})
	if status := command.Wait(t); status != 0 || !strings.Contains(command.Stdout(), "has moved to "+to.name) {
		t.Fatalf("the move from %s to %s: status %d\n%s%s", from.name, to.name, status, command.Stdout(), command.Stderr())
	}
	t.Logf("from %s to %s: the longest pause was %s", from.name, to.name, pause.Round(time.Millisecond))
	if pause > longestMovePause {
		t.Errorf("want no pause over %s", longestMovePause)
	}

	got := make([]byte, 2*modelSize)
	lab.Must(t, s.disk.ReadAt(got, modelStart))
	if !bytes.Equal(got, append(slices.Clone(s.model), make([]byte, modelSize)...)) {
		t.Fatalf("in %s the disk does not hold what was written", to.name)
	}
	lab.Contains(t, lab.Run(t, "sg_persist", "-n", "--in", "--read-reservation", s.disk.Generic), "Key=0xabc", "Write Exclusive")
	lab.Eventually(t, "the old volume in "+from.name+" to be deleted", func() bool { return len(from.volumes(t)) == 0 })
	if made := to.volumes(t); len(made) != 1 {
		t.Errorf("%s has %v", to.name, made)
	}
}
