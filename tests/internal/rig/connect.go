//go:build guest

package rig

import (
	"context"
	"fmt"
	"net/netip"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/lab"
)

// Connect logs the Go initiator in with an add_target line. The caller closes the channel.
func Connect(t testing.TB, line string, opts initiator.Options) *initiator.Channel {
	t.Helper()
	var extension, guid uint64
	var dest string
	_, err := fmt.Sscanf(line, "id_ext=%x,ioc_guid=%x,dest=%s", &extension, &guid, &dest)
	lab.Must(t, err)
	address, err := netip.ParseAddrPort(dest)
	lab.Must(t, err)
	opts.Target = wire.NewPortID(extension, guid)
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	c, err := initiator.Login(ctx, func(ctx context.Context, deliver func(srp.Event)) (initiator.Link, error) {
		return rdma.DialIP(ctx, address, deliver)
	}, opts)
	lab.Must(t, err)
	return c
}
