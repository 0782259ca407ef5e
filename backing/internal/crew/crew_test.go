package crew

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

const firstThreads = 4

type rig struct {
	*testing.T
	desk Desk[int]
	bell int
}

func newRig(t *testing.T) *rig {
	bell, err := unix.Eventfd(0, unix.EFD_NONBLOCK)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{T: t, bell: bell}
	t.Cleanup(func() { r.desk.Close(); _ = unix.Close(bell) })
	return r
}

func (r *rig) submit(c Crew, j Job) {
	if !r.desk.Submit(c, new(int), j, r.bell) {
		r.Fatal("no thread could be started")
	}
}

// next sleeps as a poller does, so a lost wake-up fails the test.
func (r *rig) next() Outcome {
	for {
		sys.Silence(r.bell)
		if item, outcome := r.desk.Next(); item != nil {
			return outcome
		}
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(r.bell), Events: unix.POLLIN}}, 60_000); n == 0 {
			r.Fatal("the bell did not ring")
		}
	}
}

func TestOnlyACrewThatMakesProgressGrows(t *testing.T) {
	const limit, jobs = 16, 100
	r, c := newRig(t), New(limit)
	defer c.Close()
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		t.Fatal(err)
	}
	for range jobs {
		r.submit(c, Job{Call: sys.Call{Kind: sys.Read, FD: pipe[0], Data: make([]byte, 1), Offset: -1}, Timed: true})
	}
	time.Sleep(20 * time.Millisecond)
	if n := c.Size(); n != firstThreads {
		t.Errorf("a hung crew has %d threads, want %d", n, firstThreads)
	}
	var longest time.Duration
	for range jobs {
		if _, err := unix.Write(pipe[1], []byte{1}); err != nil {
			t.Fatal(err)
		}
		outcome := r.next()
		if outcome.Timing.Slept {
			longest = max(longest, outcome.Timing.Took-outcome.Timing.Computed)
		}
		if outcome.Result != 1 {
			t.Fatalf("a read gave %d", outcome.Result)
		}
	}
	if n := c.Size(); n <= firstThreads || n > limit || longest == 0 || !r.desk.Idle() {
		t.Errorf("the crew grew to %d threads of %d, and waited %v at most", n, limit, longest)
	}
}

func TestWriteDoesNotGrowAFileThatWasCut(t *testing.T) {
	r, c := newRig(t), New(1)
	defer c.Close()
	f, err := os.CreateTemp(t.TempDir(), "cut")
	if err != nil || f.Truncate(1024) != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for offset, want := range map[int64]sys.Result{512: 512, 513: 0, 4096: 0} {
		r.submit(c, Job{Call: sys.Call{Kind: sys.Write, FD: int(f.Fd()), Data: make([]byte, 512), Offset: offset}, LeastSize: 8192})
		if got := r.next(); got != (Outcome{Result: want, Cut: true, Size: 1024}) {
			t.Errorf("at %d: %+v", offset, got)
		}
	}
}
