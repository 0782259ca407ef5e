//go:build rbd

package ceph

import (
	"errors"

	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/gateway"
)

type rbdImage struct{ *rbd.Store }

func openImage(cluster config.Ceph, entry config.Disk) (image, gateway.Cluster, error) {
	store, err := rbd.Open(rbd.Options{
		Config: cluster.Config, User: cluster.User, Keyring: cluster.Keyring,
		Pool: entry.RBD.Pool, Namespace: entry.RBD.Namespace, Image: entry.RBD.Image, ReadOnly: entry.ReadOnly,
	})
	if err != nil {
		return nil, nil, err
	}
	return rbdImage{store}, store.Peers(), nil
}

func (i rbdImage) guard(gate gateway.Gate) { i.SetGate(gate) }

// inspect leaves any other failure to the heartbeat, which meets it too.
func (i rbdImage) inspect() error {
	if _, err := i.Refresh(); errors.Is(err, rbd.ErrUnshareable) {
		return err
	}
	return nil
}
