// Package turn keeps the daemon's chores from crowding out the pollers.
//
// Go has no priorities. If every disk's chore started at once, a poller that wakes
// would wait behind them all for a processor. So chores take turns at computing. One
// that is waiting, perhaps for a hung store, gives up its turn.
package turn

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// look is how often a chore is checked for whether it still computes.
	look = time.Millisecond
	// longest bounds a turn, since a thread may also spin in the kernel.
	longest = 100 * time.Millisecond
)

// turns holds a value while a chore has the turn.
var turns = make(chan struct{}, 1)

// Do waits for a turn, runs chore and returns its result.
func Do[T any](chore func() T) T {
	turns <- struct{}{}
	giveUp := sync.OnceFunc(func() { <-turns })
	defer giveUp()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, ended := unix.Gettid(), make(chan struct{})
	defer close(ended)
	defer time.AfterFunc(look, func() {
		watch(thread, ended)
		giveUp()
	}).Stop()
	return chore()
}

// watch returns when a thread has stopped computing.
func watch(thread int, ended <-chan struct{}) {
	for start := time.Now(); computes(thread) && time.Since(start) < longest; {
		select {
		case <-ended:
			return
		case <-time.After(look):
		}
	}
}

// computes reports whether a thread of this process is running, or waiting only for a CPU.
func computes(thread int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/stat", thread))
	return bytes.Contains(stat, []byte(") R "))
}
