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

	"github.com/srptd/srptd/tests/internal/cephlab"
)

// TestSnapshotIsCrashConsistent has hosts write a rising count through one gateway
// and then, to another object, through the other. At any one moment the second
// copy equals the first or is one behind, so that must hold in every snapshot.
func TestSnapshotIsCrashConsistent(t *testing.T) {
	t.Parallel()
	const (
		hosts  = 8
		object = 4096
	)
	snapshots := 40
	if testing.Short() {
		snapshots = 15
	}
	image := cluster.Image(t, mib, "--object-size", "4K")
	delayed := cluster.ConfigWith(t, "ms_inject_delay_type = osd\nms_inject_delay_probability = 1\nms_inject_delay_max = 0.05")
	a, b := pair(t, setup{image: image}, setup{cephConfig: delayed})

	var (
		writers, started sync.WaitGroup
		stop             atomic.Bool
		rounds           atomic.Uint64 // that the first host has finished
	)
	defer writers.Wait()
	defer stop.Store(true)
	for n := range byte(hosts) {
		started.Add(1)
		writers.Go(func() {
			begun := sync.OnceFunc(started.Done)
			defer begun()
			for count := uint64(1); !stop.Load(); count++ {
				for i, g := range []*gateway{a, b} {
					block := make([]byte, 512)
					binary.BigEndian.PutUint64(block, count)
					if outcome := g.host(1 + n).do(sector.Write(uint64(2*int(n)+i)*object/512, block)).Outcome; outcome != good {
						t.Error("a write:", outcome)
						return
					}
				}
				begun()
				if n == 0 {
					rounds.Store(count)
				}
			}
		})
	}
	started.Wait()

	var previous uint64
	torn, moved := 0, 0
	for i := range snapshots {
		eventually(t, "writes to go on", func() bool { return rounds.Load() > previous })
		snapshot := fmt.Sprintf("%s/%s@%d", cephlab.Pool, image, i)
		cluster.RBD(t, "snap", "create", "--no-progress", snapshot)
		data := cluster.Export(t, snapshot)
		for n := range hosts {
			first, second := binary.BigEndian.Uint64(data[2*n*object:]), binary.BigEndian.Uint64(data[(2*n+1)*object:])
			if first != second && first != second+1 {
				t.Logf("snapshot %d, host %d: count %d through the first gateway and %d through the second", i, n, first, second)
				torn++
				break
			}
		}
		if count := binary.BigEndian.Uint64(data); count > previous {
			previous = count
			moved++
		}
	}
	if torn != 0 {
		t.Errorf("%d of %d snapshots hold a later write without an earlier one", torn, snapshots)
	}
	if moved < snapshots {
		t.Errorf("writes went on between only %d of %d snapshots", moved, snapshots)
	}
}

// TestLostWatchIsMended stops a gateway for longer than Ceph keeps a watch, but not for a lease.
func TestLostWatchIsMended(t *testing.T) {
	t.Parallel()
	own := cephlab.New(t)
	must(t, own.Command(`{"prefix":"config set","who":"osd","name":"osd_client_watch_timeout","value":"5"}`))
	image := own.Image(t, mib)
	spec, g := cephlab.Pool+"/"+image, launch(t, setup{number: 1, image: image, cephConfig: own.Config})
	awaitWatchers := func(n int) {
		eventually(t, fmt.Sprint(n, " watchers"), func() bool { return strings.Count(own.RBD(t, "status", spec), "watcher=") == n })
	}
	client := g.awaitPeers(0)
	awaitWatchers(2) // librbd's and the store's
	g.signal(syscall.SIGSTOP)
	awaitWatchers(0)
	g.signal(syscall.SIGCONT)
	awaitWatchers(2)
	own.RBD(t, "snap", "create", spec+"@s")
	g.host(1).expect(good, fill(0, 1))
	if now := g.awaitPeers(0); now != client {
		t.Error("the gateway opened the image again, so the test shows nothing")
	}
}
