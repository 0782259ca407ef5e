//go:build guest && rbd

package hung

import (
	"fmt"
	"testing"

	"github.com/srptd/srptd/tests/internal/cephlab"
)

var cephKinds = []kind{{"ceph", cephImages, []string{"auto"}}}

// cephImages are in a cluster inside the guest, and hang when its one OSD stops. The lease outlasts
// a round, since a command that has waited for a lease is answered with BUSY.
func cephImages(t *testing.T, count int) stores {
	cluster := cephlab.New(t)
	s := stores{
		keys:  fmt.Sprintf("ceph_config = %q\nceph_user = %q\nceph_lease = '60s'", cluster.Config, cephlab.User),
		ways:  []way{{"stopped", stopped(cluster.OSD.Process.Pid), needsRead | needsChange | needsMap}},
		chill: func(*testing.T) {}, // srptd caches nothing of an image.
	}
	for range count {
		s.paths = append(s.paths, "rbd:"+cephlab.Pool+"/"+cluster.Image(t, storeSize))
	}
	return s
}
