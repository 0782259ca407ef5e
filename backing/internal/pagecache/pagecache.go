// Package pagecache lets a poller read what is cached without ever touching the disk.
//
// From Linux 6.12 on, RWF_NOWAIT alone does not give that. A miss, or a hit on a page
// that read-ahead has marked, starts I/O on the caller's thread, which then waits for
// the file's map or for room in the disk's queue. So there the cache is asked first, and
// the store's I/O threads read ahead in the kernel's place, which marks no page.
package pagecache

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// readAheadWindow is how much is fetched beyond a miss that continues the last one.
const readAheadWindow = 2 << 20

// Reader reads the cached pages of one file or device. Any goroutine may use it after Start.
type Reader struct {
	fd       int
	askFirst bool
	// off is set where no read is safe for a poller.
	off atomic.Bool
	// fetchedTo is where the last miss, with its read-ahead, ended.
	fetchedTo atomic.Int64
}

// Start finds out how this kernel can read fd.
func (c *Reader) Start(fd int) {
	c.fd = fd
	if _, errno := sys.CachedPagesNow(fd, 0, 1); errno == 0 && unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) == nil {
		c.askFirst = true
		return
	}
	var name unix.Utsname
	c.off.Store(unix.Uname(&name) != nil || !nowaitStartsNoIO(unix.ByteSliceToString(name.Release[:])))
}

// nowaitStartsNoIO reports whether RWF_NOWAIT keeps off the disk in a release of Linux.
func nowaitStartsNoIO(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major == 5 && minor >= 9 || major == 6 && minor < 12)
}

// ReadNow reads as much of b as is cached, and never blocks. It leaves errors for
// a blocking read to find. If sequential is set, ReadAhead should come before that read.
func (c *Reader) ReadNow(b []byte, offset int64) (n int, sequential bool) {
	end := offset + int64(len(b))
	if c.askFirst && !c.holds(offset, end) {
		return 0, c.continues(offset, end)
	}
	if c.off.Load() {
		return 0, false
	}
	n, errno := sys.ReadCachedNow(c.fd, b, offset)
	if errno == 0 {
		return n, false
	}
	if errno == syscall.EOPNOTSUPP || errno == syscall.EINVAL || errno == syscall.ENOSYS {
		c.off.Store(true)
	}
	return 0, false
}

// holds reports whether every page of a range is in the cache, or on its way there.
func (c *Reader) holds(start, end int64) bool {
	size := int64(os.Getpagesize())
	pages, errno := sys.CachedPagesNow(c.fd, start, end-start)
	return errno == 0 && pages > (end-1)/size-start/size
}

// continues notes a miss, and reports whether it follows the last one.
func (c *Reader) continues(start, end int64) bool {
	last := c.fetchedTo.Load()
	follows := last > 0 && start <= last && last < end
	if follows {
		end += readAheadWindow
	}
	c.fetchedTo.Store(end)
	return follows
}

// ReadAhead starts to fetch a range and the pages after it. It may block.
func (c *Reader) ReadAhead(offset, length int64) {
	// The kernel cuts a piece of advice down to the disk's read-ahead size, which is usually no less than this.
	const step = 128 << 10
	for at, end := offset, offset+length+readAheadWindow; at < end; at += step {
		_ = unix.Fadvise(c.fd, at, min(step, end-at), unix.FADV_WILLNEED) // only a hint
	}
}

// Drop has later reads of fd come from the medium, apart from pages that are dirty or mapped.
func Drop(fd int) {
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // It fails only where there is no cache.
}
