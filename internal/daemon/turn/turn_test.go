package turn

import (
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestChoresThatWaitHoldUpNoOther(t *testing.T) {
	const chores = 50
	var started, ended sync.WaitGroup
	started.Add(chores)
	for range chores {
		ended.Go(func() { Do(func() bool { started.Done(); started.Wait(); return true }) })
	}
	ended.Wait()
	if len(turns) != 0 {
		t.Error("a turn was not given back")
	}
}

func TestWhichThreadsCompute(t *testing.T) {
	if !Do(func() bool { return computes(unix.Gettid()) }) {
		t.Error("a running thread is taken to wait")
	}
	if computes(0) {
		t.Error("a thread that does not exist is taken to compute")
	}
}
