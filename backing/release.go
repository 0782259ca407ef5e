package backing

import (
	"io/fs"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// release gives up the store's lock and claim, once its I/O has ended. Closing fd would
// not be enough: io_uring holds the open file for a moment after it reports a completion.
func (f *file) release() {
	unlock(f.fd)
	var st unix.Stat_t
	if unix.Fstat(f.fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFBLK {
		closedDevices.add(deviceNumber(st.Rdev))
	}
}

type deviceNumber uint64

// numberOf returns the number of the device whose node info describes.
func numberOf(info fs.FileInfo) deviceNumber {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		return deviceNumber(st.Rdev)
	}
	return 0
}

// closedDevices lets Open wait for this process's own claims, which no call can end early.
var closedDevices = closings{at: map[deviceNumber]time.Time{}}

type closings struct {
	mu sync.Mutex
	at map[deviceNumber]time.Time
}

func (c *closings) add(device deviceNumber) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at[device] = time.Now()
}

// lingering returns for how much longer this process may still hold a store that it has closed.
func (c *closings) lingering(info fs.FileInfo) time.Duration {
	if !isBlockDevice(info) {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(0, time.Until(c.at[numberOf(info)].Add(defaultLockWait)))
}
