//go:build guest

package power

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

// lanes has a disk for each kind of promise.
var lanes = []struct {
	cache      config.CacheMode
	openFlags  int
	flushEvery int // writes; 0 if each is durable by itself
}{
	{config.WriteThrough, 0, 0},
	{config.WriteBack, unix.O_DSYNC, 0}, // The kernel sets FUA.
	{config.WriteBack, 0, 8},
}

// writer goes round a disk through ib_srp, and books what it is promised.
type writer struct {
	lun      int
	disk     lab.Disk
	book     *workload.Book
	version  workload.Version
	promised atomic.Int64
}

// run writes until the target is known to have been gone. A flush that ends
// later promises nothing: the kernel may have sent it again, to an empty cache.
func (w *writer) run(cut *atomic.Bool) error {
	lane := lanes[w.lun]
	device, err := os.OpenFile(w.disk.Block, os.O_WRONLY|unix.O_DIRECT|lane.openFlags, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	aligned, err := unix.Mmap(-1, 0, workload.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	for !cut.Load() {
		first := w.version + 1
		for range max(lane.flushEvery, 1) {
			w.version++
			page := w.page(w.version)
			w.book.Maybe(page, w.version)
			copy(aligned, page.Data(w.version))
			if _, err := device.WriteAt(aligned, int64(page.First)*workload.PageSize); err != nil {
				return err
			}
		}
		if lane.flushEvery > 0 {
			if err := device.Sync(); err != nil {
				return err
			} else if cut.Load() {
				break
			}
		}
		for v := first; v <= w.version; v++ {
			w.book.Certain(w.page(v), v)
			w.promised.Add(1)
		}
	}
	return unix.Munmap(aligned)
}

const writerPages = 128

func (w *writer) page(v workload.Version) workload.Extent {
	return workload.Extent{Disk: w.lun, First: int(v % writerPages), Pages: 1}
}

func (w *writer) check() error {
	data := make([]byte, writerPages*workload.PageSize)
	return errors.Join(w.disk.ReadAt(data, 0), w.book.Check(workload.Extent{Disk: w.lun, Pages: writerPages}, data))
}

// writeThroughCuts is the initiator, which stays logged in throughout.
func writeThroughCuts(t *testing.T) {
	var session *lab.Session
	lab.Eventually(t, "the target", func() bool {
		session, _ = lab.TryLogin(t, lab.Device, fmt.Sprintf("id_ext=%s,ioc_guid=%[1]s,dest=%s:5555", targetGUID, floating))
		return session != nil
	})
	rig.HoldOn(t, session)
	// The standby has another Ethernet address, and no cluster manager to announce it.
	lab.Write(t, "/proc/sys/net/ipv4/neigh/"+lab.Link+"/base_reachable_time_ms", "1000")
	lab.Write(t, "/proc/sys/net/ipv4/neigh/"+lab.Link+"/delay_first_probe_time", "1")
	var writers []*writer
	for lun := range lanes {
		writers = append(writers, &writer{lun: lun, disk: session.Disk(t, lun), book: workload.NewBook()})
	}
	reserved := writers[0].disk.Generic
	identity := lab.Run(t, "sg_vpd", "--page=di_lu", reserved)
	for cut := 1; cut <= *cuts; cut++ {
		key := fmt.Sprintf("%#x", 0xa000+cut)
		lab.Run(t, "sg_persist", "-n", "--out", "--register-ignore", "--param-aptpl", "--param-sark="+key, reserved)
		lab.Run(t, "sg_persist", "-n", "--out", "--reserve", "--prout-type=3", "--param-rk="+key, reserved)
		writeThroughCut(t, writers, cut)

		promised := 0
		for _, w := range writers {
			lab.Must(t, w.check())
			promised += int(w.promised.Load())
		}
		lab.Contains(t, lab.Run(t, "sg_persist", "-n", "--read-reservation", reserved), "Key="+key, "Exclusive Access")
		lab.Contains(t, lab.Run(t, "sg_vpd", "--page=di_lu", reserved), identity)
		t.Logf("cut %d: checked, after %d promised writes in all", cut, promised)
	}
}

func writeThroughCut(t *testing.T, writers []*writer, cut int) {
	var running sync.WaitGroup
	var gone atomic.Bool
	defer running.Wait()
	defer gone.Store(true)
	var goals []int64
	for _, w := range writers {
		goals = append(goals, w.promised.Load()+int64(16+cut*8%40))
		running.Go(func() {
			if err := w.run(&gone); err != nil {
				t.Errorf("cut %d: disk %d: %v", cut, w.lun, err)
			}
		})
	}
	for i, w := range writers {
		lab.Eventually(t, "writes to be promised", func() bool { return t.Failed() || w.promised.Load() >= goals[i] })
	}
	writing.send(t, share, cut)
	dark.await(t.Context(), t, share, cut)
	gone.Store(true)
	noted.send(t, share, cut)
	// If all commands had reached the target, the kernel would wait half a minute to notice. One more finds out.
	lab.Must(t, writers[0].disk.ReadAt(make([]byte, workload.PageSize), 0))
}
