//go:build rbd

package ceph

import (
	"errors"

	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/gateway"
)

type rbdImage struct{ *rbd.Store }

func openImage(cluster config.Ceph, entry config.Disk) (image, gateway.Cluster, error) {
	store, err := rbd.Open(rbd.Options{
		Config: cluster.Config, User: cluster.User, Keyring: cluster.Keyring,
		Pool: entry.RBD.Pool, Namespace: entry.RBD.Namespace, Image: entry.RBD.Image, ReadOnly: entry.ReadOnly,
		MaxHold: cluster.Lease,
	})
	if err != nil {
		return nil, nil, err
	}
	return rbdImage{store}, store.Peers(), nil
}

func (i rbdImage) guard(gate gateway.Gate) { i.SetGate(gate) }
func (i rbdImage) holder() gateway.Holder  { return i.Peers() }

// inspect leaves any other failure to the heartbeat, which meets it too.
func (i rbdImage) inspect() error {
	if _, err := i.Refresh(); errors.Is(err, rbd.ErrUnshareable) {
		return err
	}
	return nil
}

func (i rbdImage) locate() (where disk.Whereabouts, known bool) {
	err := i.CheckName()
	if errors.Is(err, rbd.ErrMoved) {
		return disk.Whereabouts{Problem: err.Error(), Displaced: true}, true
	}
	return disk.Whereabouts{}, err == nil
}
