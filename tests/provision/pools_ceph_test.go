//go:build guest && rbd

package provision

import (
	"fmt"
	"testing"

	"github.com/srptd/srptd/tests/internal/cephlab"
)

// cephPool has a long lease, as an emulated gateway needs.
func cephPool(t *testing.T) (place, *cephlab.Cluster) {
	cluster := cephlab.New(t)
	return place{
		name: "ceph", path: "rbd:" + cephlab.Pool,
		targetKeys: fmt.Sprintf("gateway = 1\nceph_config = %q\nceph_user = %q\nceph_lease = '30s'\n", cluster.Config, cephlab.User),
		volumes:    func(t *testing.T) []string { return ours(cluster.RBD(t, "ls", "--long", cephlab.Pool)) },
	}, cluster
}
