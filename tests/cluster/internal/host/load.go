//go:build guest

package host

import (
	"fmt"
	"strings"
	"time"

	"github.com/srptd/srptd/tests/lab"
)

// Each load writes a region of its own, so that a lost write cannot hide behind an earlier one.
const (
	region = 128 * lab.MiB
	block  = 4 * lab.KiB
	depth  = 4
)

// extent is what one load wrote.
type extent struct{ offset, size int64 }

// Load is fio, writing blocks with checksums to the map and reading them back.
type Load struct {
	h      *Host
	fio    lab.Fio
	offset int64
}

// StartLoad returns once fio writes. It rests between bursts, to leave the processors to the other guests.
func (h *Host) StartLoad() *Load {
	h.t.Helper()
	l := &Load{h: h, offset: int64(1+len(h.written)) * region}
	l.fio = lab.StartFio(h.t, append(lab.VerifyFlags, "--name=load", "--filename="+h.Map.Block, "--rw=write", lab.TimeEachIO,
		fmt.Sprint("--offset=", l.offset), fmt.Sprint("--size=", region), fmt.Sprint("--bs=", block), fmt.Sprint("--iodepth=", depth),
		"--verify_backlog=64", "--thinktime=300ms", fmt.Sprint("--thinktime_blocks=", depth))...)
	l.AwaitProgress()
	return l
}

// AwaitProgress waits until fio has finished more writes than it can have had under way.
func (l *Load) AwaitProgress() {
	t := l.h.t
	t.Helper()
	// The seventh field of a disk's statistics counts the sectors written.
	written := func() (sectors int) {
		_, err := fmt.Sscan(strings.Fields(l.h.Map.Attribute(t, "stat"))[6], &sectors)
		lab.Must(t, err)
		return sectors * 512
	}
	before := written()
	Await(t, "fio to write", func() bool {
		if !l.fio.Running() {
			t.Fatalf("fio has ended:\n%s%.2000s", l.fio.Stderr(), l.fio.Stdout())
		}
		return written() > before+2*depth*block
	})
}

// Finish ends fio, which must have had no error, and returns the longest time that a read or write took.
// It then verifies what this load wrote, and the one before it, part of which may have come by a resync.
func (l *Load) Finish() time.Duration {
	h := l.h
	h.t.Helper()
	l.AwaitProgress()
	job := l.fio.Interrupt(h.t)[0]
	h.written = append(h.written, extent{l.offset, job.Write.Bytes})
	h.verify(h.written[max(0, len(h.written)-2):])
	if job.Write.Latency.Max == 0 {
		h.t.Fatal("fio did not time its writes")
	}
	return max(job.Read.Latency.Max, job.Write.Latency.Max)
}

// VerifyAll verifies what every load wrote, and returns its size. It also makes sure that fio would notice a missing block.
func (h *Host) VerifyAll() (size int64) {
	h.t.Helper()
	h.verify(h.written)
	for _, e := range h.written {
		size += e.size
	}
	last := h.written[len(h.written)-1]
	beyond := h.startVerify([]extent{{last.offset, last.size + 2*depth*block}})
	if beyond.Wait(h.t) == 0 || !strings.Contains(beyond.Stderr(), "bad magic header") {
		h.t.Errorf("fio does not miss blocks that were never written:\n%s", beyond.Stderr())
	}
	return size
}

func (h *Host) verify(extents []extent) {
	h.t.Helper()
	for i, job := range h.startVerify(extents).Results(h.t) {
		if job.Read.Bytes != extents[i].size || job.Read.Bytes == 0 {
			h.t.Fatalf("fio verified %d bytes of %+v", job.Read.Bytes, extents[i])
		}
	}
}

func (h *Host) startVerify(extents []extent) lab.Fio {
	args := append(lab.VerifyFlags, "--filename="+h.Map.Block, "--rw=read", "--iodepth=8", fmt.Sprint("--bs=", block))
	for _, e := range extents {
		args = append(args, "--name=verify", "--stonewall", fmt.Sprint("--offset=", e.offset), fmt.Sprint("--size=", e.size))
	}
	return lab.StartFio(h.t, args...)
}
