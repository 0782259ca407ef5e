//go:build rbd

package ceph

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

func TestAnImageThatItsDiskHasLeftIsRefused(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	a, file := launch(t, setup{number: 1, image: image}), filepath.Join(t.TempDir(), "moved.img")
	service := rest.NewClient(a.admin.Do)
	move := func(request api.MoveDisk) {
		t.Helper()
		must(t, errOf(service.MoveDisk(t.Context(), operator, "shared", request)))
		eventually(t, "the move to end", func() bool {
			d, err := service.Disk(t.Context(), operator, "shared")
			must(t, err)
			if d.Move.State == api.MoveFailed {
				t.Fatal(d.Move.Message)
			}
			return d.Move.State == api.MoveDone
		})
	}
	a.awaitPeers(0)
	a.host(1).expect(good, fill(0, 1))
	move(api.MoveDisk{Path: file})
	a.host(1).expect(good, fill(0, 2))
	b := launch(t, setup{number: 2, image: image})
	b.awaitProblem("out of date", file, "srptd disk adopt shared")

	// The other gateway keeps trying, and gets the image only when it is whole again.
	move(api.MoveDisk{Path: "rbd:" + cephlab.Pool + "/" + image, Overwrite: true})
	b.awaitPeers(1)
	b.host(1).expectBlock(0, 2)
}

func TestAnImageThatAMoveHasNotFilledNeedsAdopting(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	a := launch(t, setup{number: 1, image: cluster.Image(t, 16*mib)})
	a.awaitPeers(0)
	a.host(1).expect(good, fill(0, 1))
	service := rest.NewClient(a.admin.Do)
	must(t, errOf(service.MoveDisk(t.Context(), operator, "shared", api.MoveDisk{Path: "rbd:" + cephlab.Pool + "/" + image, Rate: 1})))
	eventually(t, "the copy to begin", func() bool { return strings.Contains(a.log(), "disk moving") })
	must(t, errOf(service.CancelMove(t.Context(), operator, "shared")))

	b := launch(t, setup{number: 2, image: image})
	b.awaitProblem("out of date")
	must(t, errOf(b.admin.Disk(t.Context(), admin.DiskRequest{Name: "shared", Action: admin.Adopt})))
	b.awaitPeers(0)
}
