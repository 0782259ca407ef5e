//go:build !rbd

package daemon_test

import (
	"testing"

	"github.com/srptd/srptd/internal/api"
)

func TestPlainBuildRefusesOnlyTheCephPool(t *testing.T) {
	r := newPoolRig(t, "[[pool]]\nname = 'c'\npath = 'rbd:disks'\n").start()
	r.refusedAs(api.Invalid, errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "a", Pool: "c", Size: mib})), "install the package srptd-ceph")
	r.create("a")
	r.must(errOf(r.api().DeleteDisk(r.ctx, operator, "b", false)))
	r.agree()
}
