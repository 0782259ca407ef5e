package backing_test

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

// The kernel's read-ahead would fetch more than the first page, and mark one of those.
func TestOnlyAMissThatFollowsAnotherReadsAhead(t *testing.T) {
	engines(t, func(t *testing.T, noRing bool) {
		s, d := open(t, image(t, diskDir(t), 4*mib), backing.Options{}), driver(t, 1, noRing)
		fd, want := backing.Descriptor(s), storeio.Pattern(0, 4*mib)
		must(t, d.Do(s, &backing.Request{Op: backing.OpFlush}))
		must(t, unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED))
		for n, cached := range []uint64{1, 2 + 2*mib/page, 2 + 2*mib/page} {
			got := make([]byte, page)
			must(t, d.Do(s, &backing.Request{Op: backing.OpRead, Offset: int64(n * page), Data: got}))
			if !bytes.Equal(got, want[n*page:][:page]) {
				t.Errorf("wrong data in page %d", n)
			}
			// A kernel that cannot count the pages reads ahead by itself.
			var stat unix.Cachestat_t
			if unix.Cachestat(uint(fd), &unix.CachestatRange{}, &stat, 0) != nil {
				continue
			}
			// The kernel may fetch less than it is advised to.
			if stat.Cache > cached || n > 0 && stat.Cache <= 3 {
				t.Errorf("after page %d the cache holds %d pages, want about %d", n, stat.Cache, cached)
			}
		}
	})
}
