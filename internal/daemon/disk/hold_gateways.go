package disk

import (
	"context"
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
)

// GatewayHolder is a store that other gateways write to as well.
type GatewayHolder interface {
	// HoldGateways is Disk.HoldGateways.
	HoldGateways(ctx context.Context) (release func() error, err error)
}

// HoldGateways returns once no gateway changes the disk's shared store, and all that any has acknowledged is in it.
// Each gateway goes on at the deadline of ctx, which must have one, even if this process has died.
//
// Call release once. Work that relies on the hold is good only if ctx has not ended when that work has,
// and release then returns nil. Call HoldWrites before this, since it would wait for the writes that this holds.
func (d *Disk) HoldGateways(ctx context.Context) (release func() error, err error) {
	found := make(chan GatewayHolder, 1)
	go func() {
		var holder GatewayHolder
		_ = d.do(func() error { // It cannot fail.
			if d.state == admin.DiskOnline {
				holder, _ = backing.As[GatewayHolder](d.store)
			}
			return nil
		})
		found <- holder
	}()
	err = errors.New("it is not online here, so its other gateways cannot be asked to hold their writes")
	select {
	case holder := <-found:
		if holder != nil {
			release, err = holder.HoldGateways(ctx)
		}
	case <-ctx.Done():
		err = errors.New("its store is not answering")
	}
	if err != nil {
		return nil, fmt.Errorf("disk %s: %w", d.name, err)
	}
	return release, nil
}
