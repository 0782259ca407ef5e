package claim

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/blockdev"
)

// Release gives up the locks of fd, once its I/O has ended. Closing it would not be
// enough: the kernel holds the open file for a moment after it reports a completion.
func Release(fd int) {
	// If these fail, the locks end with that moment.
	_ = unix.Flock(fd, unix.LOCK_UN)
	_ = lockCall(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	var st unix.Stat_t
	if unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFBLK {
		closedDevices.add(blockdev.Number(st.Rdev))
	}
}

// closedDevices lets Open wait out this process's own O_EXCL, which no call can end early.
var closedDevices = closings{at: map[blockdev.Number]time.Time{}}

type closings struct {
	mu sync.Mutex
	at map[blockdev.Number]time.Time
}

func (c *closings) add(device blockdev.Number) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at[device] = time.Now()
}

// lingering returns for how much longer this process may still hold a device that it has closed.
func (c *closings) lingering(device blockdev.Number) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(0, time.Until(c.at[device].Add(defaultWait)))
}
