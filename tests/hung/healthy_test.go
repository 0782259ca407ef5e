//go:build guest

package hung

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

const (
	// longestWait is the promise. Stores are made to hang one after another, so it bounds each single wait.
	longestWait = 50 * time.Millisecond
	// The guest has one slow CPU, on which a garbage collection or a reload with 200 full queues
	// computes for longer than that. Such time counts only against longestBusyWait.
	longestBusyWait = 400 * time.Millisecond
	// The healthy host rests between requests: briefly when something has just happened, and then for longer and longer.
	shortestPause, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
	// givenUp is when a wait is taken to be for ever.
	givenUp = 5 * time.Second
	// largePages is the size of a read that needs a buffer of another size than all the others.
	largePages = 32
)

// healthyHost is the kernel's ib_srp, with only disks that never hang. It writes and reads them in turn.
type healthyHost struct {
	daemon  int // its process ID
	disks   []*os.File
	buffer  []byte
	turn    int
	asks    chan ask
	stop    chan struct{}
	stopped chan struct{}

	// These belong to the goroutine until it has stopped.
	doing string
	worst wait
	held  time.Duration // the longest time for which the daemon neither answered nor computed
	late  []wait
	err   error
}

// ask has the host make a request at once.
type ask struct {
	doing string // what the test is at, from now on
	large bool
	done  chan struct{}
}

// wait is how long a request of the healthy host took, and what the test was doing.
type wait struct {
	// took leaves out this process's own computing, most of which is for the other hosts. busy is the daemon's.
	took, busy     time.Duration
	request, doing string
}

func (w wait) String() string {
	return fmt.Sprintf("%v (the daemon computed for %v) for %s, at %s", w.took.Round(100*time.Microsecond), w.busy.Round(100*time.Microsecond), w.request, w.doing)
}

func newHealthyHost(t *testing.T, session *lab.Session, daemon int) *healthyHost {
	buffer, err := unix.Mmap(-1, 0, largePages*workload.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	lab.Must(t, err)
	t.Cleanup(func() { lab.Must(t, unix.Munmap(buffer)) })
	h := &healthyHost{buffer: buffer, daemon: daemon}
	for lun := range healthyDisks {
		disk := session.Disk(t, lun)
		lab.Write(t, disk.Sysfs+"/timeout", "600") // A stall is for the test to report, not for the kernel to mend.
		f, err := os.OpenFile(disk.Block, os.O_RDWR|unix.O_DIRECT, 0)
		lab.Must(t, err)
		t.Cleanup(func() { lab.Must(t, f.Close()) })
		h.disks = append(h.disks, f)
	}
	for range 2 * healthyDisks {
		_, err := h.next()
		lab.Must(t, err)
	}
	return h
}

// next writes a page of one disk, or reads that page back.
func (h *healthyHost) next() (request string, err error) {
	lun, pass, writes := h.turn/2%healthyDisks, h.turn/2/healthyDisks, h.turn%2 == 0
	h.turn++
	extent := workload.Extent{Disk: lun, First: pass % largePages, Pages: 1}
	data, page, offset := extent.Data(workload.Version(pass+1)), h.buffer[:workload.PageSize], int64(extent.First)*workload.PageSize
	if writes {
		copy(page, data)
		_, err = h.disks[lun].WriteAt(page, offset)
		return "a write to " + healthyNames[lun], err
	}
	clear(page)
	_, err = h.disks[lun].ReadAt(page, offset)
	if err == nil && !bytes.Equal(page, data) {
		err = fmt.Errorf("page %d is not what was written", extent.First)
	}
	return "a read of " + healthyNames[lun], err
}

func (h *healthyHost) start() {
	h.asks, h.stop, h.stopped = make(chan ask), make(chan struct{}), make(chan struct{})
	h.doing, h.worst, h.held, h.late, h.err = "the start", wait{}, 0, nil, nil
	go func() {
		defer close(h.stopped)
		for pause := shortestPause; h.err == nil; pause = min(pause*5/4, longestPause) {
			select {
			case <-h.stop:
				return
			case <-time.After(pause):
				h.timeOne(false)
			case a := <-h.asks:
				h.doing, pause = a.doing, shortestPause
				h.timeOne(a.large)
				close(a.done)
			}
		}
	}()
}

// computed returns the CPU time of a process, or with 0 of this one.
func computed(pid int) time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid makes it
	var now unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &now) // A daemon that has died fails the request.
	return time.Duration(now.Nano())
}

func (h *healthyHost) timeOne(large bool) {
	var err error
	request, start, own, busy := "a large read", time.Now(), computed(0), computed(h.daemon)
	if large {
		_, err = h.disks[healthyBlock].ReadAt(h.buffer, 0)
	} else {
		request, err = h.next()
	}
	busy, own = computed(h.daemon)-busy, computed(0)-own
	w := wait{time.Since(start) - own, busy, request, h.doing}
	h.held = max(h.held, w.took-w.busy)
	if w.took > h.worst.took {
		h.worst = w
	}
	if w.took-w.busy > longestWait || w.took > longestBusyWait {
		h.late = append(h.late, w)
	}
	if err != nil {
		h.err = fmt.Errorf("%s: %w", request, err)
	}
}

// served has the host make a request, and reports whether it ever ended.
func (h *healthyHost) served(doing string, large bool) bool {
	a, timeout := ask{doing, large, make(chan struct{})}, time.After(givenUp)
	for asks := h.asks; ; asks = nil {
		select {
		case asks <- a:
		case <-a.done:
			return true
		case <-h.stopped:
			return false
		case <-timeout:
			return false
		}
	}
}

// judge waits for the host to stop, and holds its waits to the promise.
func (h *healthyHost) judge(t *testing.T) {
	t.Helper()
	<-h.stopped
	if h.err != nil {
		t.Errorf("the healthy host failed: %v", h.err)
	}
	for _, w := range h.late[:min(len(h.late), 5)] {
		t.Errorf("the healthy host waited %v", w)
	}
	if len(h.late) > 5 {
		t.Errorf("%d of its waits were too long", len(h.late))
	}
}
