//go:build guest && rbd

package provision

import "testing"

func TestMoveBetweenCephAndOthers(t *testing.T) {
	ceph, _ := cephPool(t)
	tour(t, ceph, xfsPool(t), lvmPool(t))
}

func TestMoveBetweenZFSAndCeph(t *testing.T) {
	zfs := zfsPool(t)
	ceph, _ := cephPool(t)
	tour(t, zfs, ceph)
}
