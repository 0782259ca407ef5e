package ceph

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/gateway"
)

// OpenAlone opens an image that no gateway serves, without joining or giving it an identity.
// It blocks while the cluster does not answer.
func OpenAlone(cluster config.Ceph, entry config.Disk) (backing.Store, error) {
	opened, peers, err := openImage(cluster, entry)
	if err != nil {
		return nil, err
	}
	numbers, err := gateway.ReadMembers(peers)
	if len(numbers) > 0 {
		err = fmt.Errorf("gateway %d serves %s; stop serving it there first", numbers[0], entry.Path)
	}
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return opened, nil
}
