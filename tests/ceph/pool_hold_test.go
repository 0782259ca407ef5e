//go:build rbd

package ceph

import (
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/api"
)

// TestSnapshotsOfTwoDisksAreOneCut has hosts write a rising count to one disk and then to another, through
// the gateway that does not take the snapshots, or through both. The second is never ahead, or two behind.
func TestSnapshotsOfTwoDisksAreOneCut(t *testing.T) {
	t.Parallel()
	const hosts = 6
	cuts := 25
	if testing.Short() {
		cuts = 5
	}
	delayed := cluster.ConfigWith(t, "ms_inject_delay_type = osd\nms_inject_delay_probability = 0.5\nms_inject_delay_max = 0.02")
	a, b := members(t, cluster, setup{cephConfig: delayed}, setup{})
	images := [2]string{a.create("first").Path, a.create("second").Path}
	ways := [][2]unit{{b.mapDisk("first"), b.mapDisk("second")}, {a.mapDisk("first"), b.mapDisk("second")}}

	var (
		writers sync.WaitGroup
		stop    atomic.Bool
		rounds  [hosts]atomic.Uint64
	)
	defer writers.Wait()
	defer stop.Store(true)
	for n := range hosts {
		writers.Go(func() {
			for count := uint64(1); !stop.Load(); count++ {
				for _, u := range ways[n%3/2] {
					block := binary.BigEndian.AppendUint64(make([]byte, 0, 512), count)[:512]
					if outcome := u.gateway.host(byte(1 + n)).do(u.address(sector.Write(uint64(n), block))).Outcome; outcome != good {
						t.Error("a write:", outcome)
						return
					}
				}
				rounds[n].Store(count)
			}
		})
	}
	var previous [hosts]uint64
	for i := range cuts {
		for n := range hosts {
			eventually(t, "writes to go on", func() bool { return rounds[n].Load() > previous[n] })
		}
		// Ceph's own quiesce must not deadlock with the hold.
		var output strings.Builder
		outsider := cluster.StartRBD(t, &output, "snap", "create", fmt.Sprint(strings.TrimPrefix(images[i%2], "rbd:"), "@outside", i))
		a.mustSnapshot(fmt.Sprint("s", i), "first", "second")
		if err := outsider.Wait(); err != nil {
			t.Fatal(err, output.String())
		}
		var data [2][]byte
		for j, d := range a.disks() {
			_, inPool, _ := strings.Cut(d.Snapshots[i].ID, ".")
			data[j] = cluster.Export(t, strings.TrimPrefix(images[j], "rbd:")+"@srptd."+inPool)
		}
		for n := range hosts {
			first, second := binary.BigEndian.Uint64(data[0][n*512:]), binary.BigEndian.Uint64(data[1][n*512:])
			if first != second && first != second+1 || second <= previous[n] {
				t.Errorf("cut %d, host %d: the counts are %d and %d, after %d", i, n, first, second, previous[n])
			}
			previous[n] = second
		}
	}
}

func TestSilentGatewayFailsTheSnapshot(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{}, setup{})
	a.create("d")
	here, there := a.mapDisk("d"), b.mapDisk("d")
	there.write(0, 1)
	b.signal(syscall.SIGSTOP)
	err := a.snapshot("s", "d")
	b.signal(syscall.SIGCONT)
	refused(t, api.Unavailable, err, "given up", "gateway 2")
	here.write(0, 2)
	there.write(0, 3)
	agree(a, b)
	a.awaitList("d online 1MiB")

	// One that has stopped writes nothing, and is not waited for.
	b.stop()
	a.mustSnapshot("s", "d")
}

// TestHoldEndsWithoutItsAsker stops the asker, which is not fenced within the test, while the other gateway holds its writes.
func TestHoldEndsWithoutItsAsker(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{lease: "60s"}, setup{})
	a.create("d")
	there := b.mapDisk("d")
	there.write(0, 1)
	a.setTrap(Trap{Prefix: "take the snapshot", Signal: syscall.SIGSTOP})
	result := make(chan error, 1)
	go func() { result <- a.snapshot("s", "d") }()
	eventually(t, "the asker to stop", func() bool { return strings.Contains(a.log(), "trapped") })
	if outcome := there.try(there.address(fill(0, 2))).Outcome; outcome != good {
		t.Error("the write that was held:", outcome)
	}
	a.signal(syscall.SIGCONT)
	refused(t, api.Unavailable, <-result, "given up")
	agree(a, b)
	a.awaitList("d online 1MiB")
}
