package srp_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/host/load"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/tests/bench/figure"
)

// neighbours is a running target whose one poller serves a quiet host on LUN 0,
// which is fast, and a flood on LUN 1, which is slow.
type neighbours struct {
	b       *testing.B
	slow    *faultstore.Store
	quiet   *session
	flooder initiator.Dialer
}

func measureNeighbour(b *testing.B, row string) {
	n := newNeighbours(b)
	for _, kib := range []int{4, 64} {
		if f := (figure.Figure{Row: row, Job: fmt.Sprintf("p99-flood-%dk", kib), Unit: "µs"}); chosen.Job(f.Job) {
			f.Value, f.Peer = figure.Alternate(9, func() float64 { return n.flooded(kib << 10) }, n.p99)
			f.Print()
		}
	}
}

func newNeighbours(b *testing.B) *neighbours {
	n := &neighbours{b: b, slow: faultstore.New(backing.NewNull(loadBlocks*block), 1)}
	server, log, luns := scsi.NewServer(), logrus.New(), scsi.LUNMap{}
	log.SetOutput(io.Discard)
	for i, store := range []backing.Store{backing.NewNull(loadBlocks * block), n.slow} {
		name := fmt.Sprint("disk", i)
		disk, err := server.NewDisk(name, scsi.DiskConfig{Identity: scsi.Identity{Vendor: "srptd", Model: "null", Serial: name}, Store: store, BlockSize: block})
		n.must(err)
		luns[scsi.LUN(i)] = scsi.Mapping{Disk: disk}
	}
	target := srp.New(srp.Options{Server: server, Log: log, ID: srptest.TargetID, PortID: func(srp.GUID, int) (scsi.PortID, error) { return 1, nil }})
	target.SetPolicy(srp.Policy{Hosts: []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}, LUNs: luns}}, Credits: 128, LoginRate: 1000}, func() {})
	fabric := memfabric.New()
	device := fabric.AddDevice(memfabric.Generous(), target.Deliver)
	n.flooder = fabric.NewHost(memfabric.HostConfig{}).Dialer(device, 1)
	var err error
	n.quiet, err = initiator.Login(b.Context(), fabric.NewHost(memfabric.HostConfig{}).Dialer(device, 1), options{Target: srptest.TargetID})
	n.must(err)
	n.must(n.quiet.Ready(b.Context(), initiator.LUN(0)))
	b.Cleanup(func() {
		stopped := make(chan struct{})
		target.Shutdown(func() { close(stopped) })
		<-stopped
		n.quiet.Close()
	})
	return n
}

func (n *neighbours) must(err error) {
	n.b.Helper()
	if err != nil {
		n.b.Fatal(err)
	}
}

// pause sleeps for a random time of that mean. Go's timers would fire together.
func pause(mean time.Duration) {
	length := unix.NsecToTimespec(rand.Int64N(2 * int64(mean)))
	_ = unix.Nanosleep(&length, nil) // A signal only shortens it.
}

// p99 is in microseconds, over single reads at random moments.
func (n *neighbours) p99() float64 {
	data, latencies := make([]byte, loadSize), make([]time.Duration, chosen.Count(2000, 20))
	for i := range latencies {
		pause(100 * time.Microsecond)
		start := time.Now()
		n.must(n.quiet.Read(n.b.Context(), initiator.LUN(0), 0, block, data))
		latencies[i] = time.Since(start)
	}
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100].Seconds() * 1e6
}

// flooded is p99 while the other host spends every credit of four channels on a
// disk that finishes about 1600 reads a second.
func (n *neighbours) flooded(blockSize int) float64 {
	ctx, stop := context.WithCancel(n.b.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer n.slow.Heal()
	defer stop()
	held := n.slow.Hold(faultstore.Any)
	wg.Go(func() {
		defer stop()
		job := load.Job{LUN: 1, Pattern: load.RandomRead, BlockSize: blockSize, Depth: 127, Channels: 4, Duration: time.Hour, Timeout: time.Minute}
		if _, err := load.Run(ctx, load.Options{Job: job, Dial: n.flooder, Login: options{Target: srptest.TargetID}}); err != nil {
			n.b.Error(err)
		}
	})
	wg.Go(func() {
		for ctx.Err() == nil {
			pause(550 * time.Microsecond)
			n.slow.ReleaseRandom()
		}
	})
	for held.Hits() < 4*127 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	p99 := n.p99()
	if ctx.Err() != nil {
		n.b.Fatal("the flood ended early")
	}
	return p99
}
