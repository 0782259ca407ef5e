//go:build guest

package e2e

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/lab"
)

// An adapter knows a registered page by its physical address. Had a discard dropped the
// page, the host would go on reading the first data.
func TestRAMDiskIsReadInPlace(t *testing.T) {
	const chunk, piece = 4 * lab.MiB, 256 * lab.KiB
	lab.PatientFabric(t)
	d := lab.Serve(t, "--allow", "any", "ram:1GiB")
	disk := d.Login(t, "ch_count=1").Disk(t, 0)
	used := func() int {
		var status admin.Status
		lab.Must(t, json.Unmarshal([]byte(lab.Run(t, "srptd", "status", "--json", "--socket", d.Socket)), &status))
		return status.Memory.Used
	}
	want, got := make([]byte, chunk), make([]byte, piece)
	check := func(when string) {
		t.Helper()
		for at := 0; at < 2*piece; at += piece {
			lab.Must(t, disk.ReadAt(got, int64(at)))
			if !bytes.Equal(got, want[at:at+piece]) {
				t.Fatalf("%s, the host reads other bytes at %d", when, at)
			}
		}
	}
	write := func(size int, seed byte) {
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(want[:size])
		for at := 0; at < size; at += piece {
			lab.Must(t, disk.WriteAt(want[at:at+piece], int64(at)))
		}
	}
	write(chunk-piece, 1)
	check("with a hole")
	before := used()
	write(chunk, 2)
	lab.Eventually(t, "the written chunk to be registered", func() bool {
		check("once it is written")
		return used() == before+chunk
	})
	check("once it is registered")
	lab.Run(t, "blkdiscard", "--force", "--length", "1MiB", disk.Block)
	clear(want[:lab.MiB])
	check("after a discard")
	write(2*piece, 3)
	check("after a discard and a write")
	if now := used(); now != before+chunk {
		t.Errorf("%d bytes are registered, want %d", now, before+chunk)
	}
}
