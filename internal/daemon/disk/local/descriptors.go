package local

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// turns limits how many stores are being opened at once, since each needs a few more
// descriptors meanwhile. Like the descriptors, it belongs to the process.
var turns = make(chan struct{}, 4)

// takeTurn waits for a turn, and returns the function that ends it. A turn also ends by
// itself, so that a store that hangs holds up the others only for a moment.
func takeTurn() (end func()) {
	const longest = 100 * time.Millisecond
	turns <- struct{}{}
	release := sync.OnceFunc(func() { <-turns })
	timer := time.AfterFunc(longest, release)
	return func() {
		timer.Stop()
		release()
	}
}

// spareDescriptors are kept from stores, for pollers, logins, the admin socket and the state directory.
const spareDescriptors = 64

// reserved counts the descriptors that are set aside for stores. A disk keeps its own while its
// store is closed, so that one which waits cannot take them during a reopen.
var reserved atomic.Int64

// reservation is the descriptors that are set aside for one disk.
type reservation struct{ descriptors int64 }

// reserve sets some aside unless that has been done, or says that there are too few.
func (r *reservation) reserve(count int64) error {
	if r.descriptors > 0 {
		return nil
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if uint64(reserved.Add(count))+spareDescriptors > limit.Cur {
		reserved.Add(-count)
		return fmt.Errorf("srptd may open only %d files, and needs two for each image; raise LimitNOFILE or `ulimit -n`, and restart it", limit.Cur)
	}
	r.descriptors = count
	return nil
}

func (r *reservation) release() {
	reserved.Add(-r.descriptors)
	r.descriptors = 0
}
