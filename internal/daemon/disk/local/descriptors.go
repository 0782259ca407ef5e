package local

import (
	"fmt"
	"sync"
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

// spareDescriptors are kept from stores, for logins, the admin socket and the state directory.
const spareDescriptors = 32

// checkSpareDescriptors fails if only the spare ones are left. The kernel gives out the
// lowest free number, so stores that are opened only after this check never take those.
func checkSpareDescriptors() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	lowest, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Close(lowest)
	}
	if err != nil || uint64(lowest)+spareDescriptors > limit.Cur {
		return fmt.Errorf("srptd may open only %d files, and needs two for each image; raise LimitNOFILE or `ulimit -n`, and restart it", limit.Cur)
	}
	return nil
}
