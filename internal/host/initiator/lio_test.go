//go:build guest

package initiator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/lab"
)

// The kernel's target shows that this initiator is not merely our target's mirror.
func TestAgainstLIO(t *testing.T) {
	const size = 8 * lab.MiB
	image := lab.Image(t, size)
	var extension, guid uint64
	var dest string
	must(fmt.Sscanf(lab.ServeLIO(t, lab.LIOFile(t, image)), "id_ext=%x,ioc_guid=%x,dest=%s", &extension, &guid, &dest))
	dial := func(ctx context.Context, deliver func(srp.Event)) (initiator.Link, error) {
		return rdma.DialIP(ctx, netip.MustParseAddrPort(dest), deliver)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	target := wire.NewPortID(extension, guid)

	for i, profile := range initiator.Profiles() {
		t.Run(profile.Name, func(t *testing.T) {
			profile.NodePortID = false // The ACL names the port.
			c, err := initiator.Login(ctx, dial, initiator.Options{Profile: profile, Target: target, Extension: uint64(i)})
			lab.Must(t, err)
			defer c.Close()
			luns, err1 := c.ReportLUNs(ctx)
			identity, err2 := c.Inquiry(ctx, 0)
			capacity, err3 := c.Capacity(ctx, 0)
			lab.Must(t, errors.Join(err1, err2, err3))
			if len(luns) != 1 || identity.Vendor != "LIO-ORG" || capacity != (initiator.Capacity{Blocks: size / 512, BlockSize: 512}) {
				t.Errorf("%v, %+v, %+v", luns, identity, capacity)
			}
			for n, length := range []int{512, 8 * lab.KiB, 256 * lab.KiB} {
				want, got := make([]byte, length), make([]byte, length)
				must(rand.NewChaCha8([32]byte{byte(i), byte(n)}).Read(want))
				lab.Must(t, errors.Join(c.Write(ctx, 0, 0, 512, want), c.Read(ctx, 0, 0, 512, got)))
				if !bytes.Equal(got, want) || !bytes.HasPrefix(must(os.ReadFile(image)), want) {
					t.Errorf("%d bytes did not arrive intact", length)
				}
			}
			err = c.Read(ctx, 0, capacity.Blocks, 512, make([]byte, 512))
			if status, ok := errors.AsType[*initiator.StatusError](err); !ok || !status.Sense.Is(initiator.IllegalRequest, 0x2100) {
				t.Errorf("a read past the end gave %v", err)
			}
			if len(profile.Functions) > 0 {
				lab.Must(t, errors.Join(c.Manage(ctx, wire.ResetLUN, 0, 0), c.Ready(ctx, 0)))
			}
		})
	}

	_, err := initiator.Login(ctx, dial, initiator.Options{Target: target, Extension: 9})
	if reject, ok := errors.AsType[*initiator.RejectError](err); !ok || reject.Reason != wire.RejectChannelLimit {
		t.Errorf("a login outside the ACL gave %v", err)
	}
}
