//go:build !rbd

package ceph

import (
	"errors"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/internal/version"
)

func openImage(config.Ceph, config.Disk) (image, gateway.Cluster, error) {
	return nil, nil, errors.New(version.NoCeph)
}
