//go:build rbd

package ceph

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
)

// Linux applies one gateway's report to its paths through the other.
func TestGatewaysReportEachOthersMarks(t *testing.T) {
	t.Parallel()
	a, b := pair(t, setup{}, setup{})
	port := a.status().Ports[0]
	await := func(g *gateway, state byte) {
		t.Helper()
		descriptor := scsitest.Hex(fmt.Sprintf("%02x 8f %04x", state, port.RelativeID))
		eventually(t, fmt.Sprintf("a report with %x", descriptor), func() bool {
			return bytes.Contains(g.host(1).try(scsitest.Request{CDB: scsitest.Hex("a3 0a 00000000 00000100 0000"), In: 256}).Data, descriptor)
		})
	}
	mark := fmt.Sprintf("non_optimized_ports = %q\npreferred_ports = %[1]q\n", port.Device)
	a.edit("[target]\n", "[target]\n"+mark)
	_, err := a.reload(false)
	must(t, err)
	const preferredNonOptimized, optimized = 0x81, 0x00
	await(a, preferredNonOptimized)
	await(b, preferredNonOptimized)

	a.edit(mark, "")
	a.stop()
	a.start()
	await(b, optimized)
}
