package catalog

import (
	"crypto/rand"
	"errors"
)

// Sharing is how this gateway stands with a disk whose pool other gateways use too. It is zero for other disks.
type Sharing struct {
	// Board and Epoch are those of the pool's entry for the disk, when this record last agreed with it.
	Board string `json:"board,omitempty"`
	Epoch uint64 `json:"epoch,omitempty"`
	// Unclaimed keeps the disk from hosts, whatever maps it has. It is set while the other
	// gateways may think that it is not mapped here, and so may delete it or roll it back.
	Unclaimed bool `json:"unclaimed,omitempty"`
}

// PutDisk adds or replaces a disk's record. It ignores d.Sharing, which stays as it is for the same volume.
func (c *Catalog) PutDisk(d Disk) error {
	d.Sharing = Sharing{}
	if old, _ := c.Disk(d.Name); old.Volume == d.Volume {
		d.Sharing = old.Sharing
	}
	return c.PutSharedDisk(d)
}

// gatewayRecord tells this state directory from those of other gateways.
type gatewayRecord struct {
	ID string `json:"id"`
}

func (r *gatewayRecord) Validate() error {
	if r.ID == "" {
		return errors.New("no ID")
	}
	return nil
}

// GatewayID returns a random text that lasts as long as the catalog does. The first call is a change.
func (c *Catalog) GatewayID() (string, error) {
	const file = "gateway"
	var r gatewayRecord
	found, err := c.dir.ReadEntry(file, &r)
	if err == nil && !found {
		r.ID = rand.Text()
		err = c.dir.WriteEntry(file, &r)
	}
	return r.ID, err
}
