package verbs

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/testing/allocs"
)

// A sleep that is wrongly not ended hangs these tests.
const forever = -1

func pipe(t *testing.T) (read, write int) {
	t.Helper()
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = unix.Close(fds[0]), unix.Close(fds[1]) })
	return fds[0], fds[1]
}

func makeReadable(t *testing.T, write int) {
	t.Helper()
	if _, err := unix.Write(write, []byte{1}); err != nil {
		t.Fatal(err)
	}
}

// testSleeper has a pipe for its completion channel, and a processor to spare.
func testSleeper(t *testing.T) (s *sleeper, channel int) {
	t.Helper()
	procs := runtime.GOMAXPROCS(2)
	read, write := pipe(t)
	s, err := newSleeper(read)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.close()
		s.wake() // is allowed after close
		runtime.GOMAXPROCS(procs)
	})
	return s, write
}

func TestSleepReportsOnlyTheChannel(t *testing.T) {
	s, channel := testSleeper(t)
	extra, write := pipe(t)
	if s.sleep(extra, 0) || s.sleep(-1, time.Millisecond) {
		t.Error("an event after a timeout")
	}
	makeReadable(t, write)
	if s.sleep(extra, forever) {
		t.Error("an event from the extra descriptor")
	}
	makeReadable(t, channel)
	for !s.sleep(-1, forever) {
		runtime.Gosched() // it may return early
	}
}

func TestWakeWhileAwakeRingsNoBell(t *testing.T) {
	s, _ := testSleeper(t)
	s.wake()
	if _, err := unix.Read(s.bell, make([]byte, 8)); err == nil {
		t.Error("the eventfd was written")
	}
	s.sleep(-1, forever)
}

func TestNoWakeIsLost(t *testing.T) {
	s, _ := testSleeper(t)
	var posted atomic.Int32
	seen := make(chan struct{})
	const rounds = 500
	var waker sync.WaitGroup
	defer waker.Wait()
	waker.Go(func() {
		for range rounds {
			posted.Add(1)
			s.wake()
			<-seen
		}
	})
	for round := range int32(rounds) {
		for posted.Load() == round {
			s.sleep(-1, forever)
		}
		seen <- struct{}{}
	}
}

// The runtime interrupts raw sleeps more often than they would time out.
func TestRawSleepsEndWithTheTraffic(t *testing.T) {
	s, _ := testSleeper(t)
	extra, write := pipe(t)
	makeReadable(t, write)
	for s.credit == 0 {
		s.sleep(extra, forever)
	}
	if allocations := allocs.Steady(100, func() { s.sleep(extra, forever) }); allocations != 0 {
		t.Errorf("%v allocations for each sleep", allocations)
	}
	for s.credit > 0 {
		s.sleep(-1, forever)
	}
}

func TestNoRawSleepOnTheLastProcessor(t *testing.T) {
	s, _ := testSleeper(t)
	runtime.GOMAXPROCS(1)
	s.sleep(-1, 0)
	s.credit = linger
	s.sleep(-1, time.Millisecond)
	if s.credit != linger {
		t.Error("slept in a raw system call")
	}
}

func TestBrokenChannelIsLeftOut(t *testing.T) {
	s, channel := testSleeper(t)
	_, other := pipe(t)
	if err := unix.Dup3(other, channel, unix.O_CLOEXEC); err != nil { // hangs up
		t.Fatal(err)
	}
	for s.fds[slotChannel].Fd >= 0 {
		if s.sleep(-1, forever) {
			t.Fatal("an event from a broken channel")
		}
	}
}
