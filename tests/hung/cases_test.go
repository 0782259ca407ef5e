//go:build guest

package hung

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

// mostHung is how many hung stores the promise covers.
const mostHung = 200

func TestCases(t *testing.T) {
	t.Run("mirror", func(t *testing.T) { fewCells(t, mirrorPartitions, []operation{write, fuaWrite}, "on") })
	t.Run("swap", func(t *testing.T) { fewCells(t, swappedFiles, []operation{coldRead, write}, "off") })
	t.Run("access-time", accessTime)
	t.Run("read-ahead-mark", readAheadMark)
	t.Run("buffer-pool", bufferPool)
	t.Run("copy", copyToHealthy)
	t.Run("inode-hashes", inodeHashes)
	t.Run("full-queues", func(t *testing.T) { fullQueues(t, threadsOnly) })
}

// So many requests also overflow the kernel's queues for asynchronous I/O.
func TestFullAsynchronousQueues(t *testing.T) { fullQueues(t, usual) }

// fewCells is a corner of the matrix.
func fewCells(t *testing.T, makeStores func(*testing.T, int) stores, operations []operation, direct string) {
	g := newGrid(t, makeStores, cellsOf(operations, []string{direct}))
	g.try(t, oneProcessor, g.ways[0])
}

// A read of a file that the daemon does not own may have to update the file's access time, in an inode that is not cached.
func accessTime(t *testing.T) {
	const owner = 1000
	v, dir := ext4Volume(t, 4)
	g := newGrid(t, func(t *testing.T, count int) stores {
		s := filesOn(t, v, dir, count)
		for _, path := range s.paths {
			lab.Must(t, os.Chown(path, owner, owner))
		}
		return s
	}, cellsOf([]operation{cachedRead, coldRead}, []string{"off"}))
	g.try(t, oneProcessor, way{denies: needsRead, hang: func(t *testing.T) {
		for _, path := range g.paths {
			lab.Must(t, os.Chtimes(path, time.Unix(1, 0), time.Time{}))
		}
		forget(t, dir, v.Path)
		suspended(v.Name)(t)
	}})
}

// Another program's read-ahead leaves a mark on a cached page. Whoever reads that page starts more, and needs the file's map.
func readAheadMark(t *testing.T) {
	const pages = storeSize / workload.PageSize
	v, dir := ext4Volume(t, 1)
	f, err := os.Create(dir + "/scattered.img")
	lab.Must(t, err)
	defer f.Close()
	page := func(n int) workload.Extent { return workload.Extent{Disk: firstSick, First: n, Pages: 1} }
	content := func(n int) []byte { return page(n).Data(workload.Version(n % 2)) } // With holes, the map needs a block of its own.
	for n := 1; n < pages; n += 2 {
		_, err := f.WriteAt(content(n), int64(n)*workload.PageSize)
		lab.Must(t, err)
	}
	lab.Must(t, f.Sync())
	x := newLayout(t, rig.Disk{Path: f.Name(), Keys: "direct = 'off'"}).serve(t, oneProcessor)
	host := x.login(t, firstSick)
	evict(t, f.Name())
	_, err = f.ReadAt(make([]byte, workload.PageSize), 0)
	lab.Must(t, err)
	var cached unix.Cachestat_t
	lab.Must(t, unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &cached, 0))
	if cached.Cache < 2 || cached.Cache > pages/2 {
		t.Fatalf("a read of one page has cached %d", cached.Cache)
	}
	host.do(t, page(0).Read())
	forget(t, dir, v.Path)

	reads := map[int]*command{pages - 1: {name: "a cold read", request: page(pages - 1).Read(), mustHang: true}}
	x.whileHung(t, suspended(v.Name), func(r *round) {
		for n := range int(cached.Cache) {
			reads[n] = &command{name: fmt.Sprint("a read of cached page ", n), request: page(n).Read()}
			r.send(host, reads[n])
		}
		r.send(host, reads[pages-1])
	})
	for n, read := range reads {
		if !bytes.Equal(read.sent.Data, content(n)) {
			t.Errorf("%s returned other data", read.name)
		}
	}
}

// Two hosts on each of four disks ask for twice the memory that the daemon may lock.
func bufferPool(t *testing.T) {
	const disks, hostsEach, depth = 4, 2, 16
	s := linearDevices(t, disks)
	l := newLayout(t, disksOf(s.paths, "")...)
	l.depth, l.keys = depth, "memory_limit = '64MiB'"
	x := l.serve(t, oneProcessor)
	var hosts []sickHost
	for n := range disks * hostsEach {
		hosts = append(hosts, x.login(t, firstSick+n/hostsEach))
	}
	x.whileHung(t, s.ways[0].hang, func(r *round) {
		for n, host := range hosts {
			lun := firstSick + n/hostsEach
			request := verifyMedium(lun, storeSize)
			for range depth {
				r.send(host, &command{name: fmt.Sprint("a VERIFY of LUN ", lun), request: request, mustHang: true})
			}
		}
	})
}

// verifyMedium costs the daemon what a read does, a buffer and a call to the store, and spares the emulated fabric.
func verifyMedium(lun, size int) scsitest.Request {
	const verify16 = 0x8f
	return scsitest.Request{CDB: scsitest.BlockCDB(verify16, 0, 0, uint32(size/int(scsitest.Sector))), LUN: scsi.LUN(lun)}
}

func disksOf(paths []string, keys string) (disks []rig.Disk) {
	for _, path := range paths {
		disks = append(disks, rig.Disk{Path: path, Keys: keys})
	}
	return disks
}

// A copy from a hung disk has a healthy one for its destination, where a third host then does what waits for that disk's commands.
func copyToHealthy(t *testing.T) {
	s := linearDevices(t, 1)
	x := newLayout(t, disksOf(s.paths, "")...).serve(t, oneProcessor)
	identities := x.identities(t)
	source := workload.Extent{Disk: firstSick, First: subjectPage, Pages: 1}
	destination := workload.Extent{Disk: healthyBlock, First: copyPage, Pages: 1}
	for n, act := range []struct {
		name string
		do   func(context.Context, sickHost) error
	}{
		{"register", func(ctx context.Context, h sickHost) error {
			_, err := workload.Do(ctx, h.Channel, scsitest.ReserveOut(scsitest.Register, 0, 0, 1).On(healthyBlock))
			return err
		}},
		{"reset", func(ctx context.Context, h sickHost) error {
			return h.Manage(ctx, wire.ResetLUN, initiator.LUN(healthyBlock), 0)
		}},
	} {
		t.Run(act.name, func(t *testing.T) {
			copier, third := x.login(t, healthyBlock, firstSick), x.login(t, healthyBlock)
			version := workload.Version(n + 1)
			copier.do(t, source.Write(version, true))
			copier.do(t, destination.Write(version, true))
			// Hosts send a copy to its destination, or to its source.
			request, aborts := identities[firstSick].copyTo(identities[healthyBlock]), act.name == "reset"
			copies := []*command{
				{name: "a copy sent to its source", request: request.On(firstSick), mustHang: !aborts, mayAbort: aborts},
				{name: "a copy sent to its destination", request: request.On(healthyBlock), mustHang: !aborts, mayAbort: aborts},
			}
			x.whileHung(t, s.ways[0].hang, func(r *round) {
				r.send(copier, copies...)
				r.send(copier, &command{name: "a read of the source", request: source.Read(), mustHang: true})
				r.step("the third host's "+act.name, longestWait, func(ctx context.Context) error { return act.do(ctx, third) })
			})
			lab.Must(t, copier.Ready(patiently(t), initiator.LUN(healthyBlock)))
			got, copied := copier.do(t, destination.Read()), copies[0].err == nil || copies[1].err == nil
			if copied && !bytes.Equal(got, source.Data(version)) || !copied && !bytes.Equal(got, destination.Data(version)) {
				t.Errorf("the copies ended with %v, and the destination begins with %x", errors.Join(copies[0].err, copies[1].err), got[:32])
			}
		})
	}
}

// io_uring sorts buffered writes into 64 lines by inode. Among so many files, some share a line with a healthy one.
func inodeHashes(t *testing.T) {
	_, dir := ext4Volume(t, mostHung)
	l := newLayout(t, disksOf(files(t, dir, mostHung), "cache = 'writeback'")...)
	l.depth = 2 * mostHung
	x := l.serve(t, usual)
	host := x.login(t, x.sickLUNs()...)
	page := func(lun, n int) workload.Extent { return workload.Extent{Disk: lun, First: n, Pages: 1} }
	x.whileHung(t, frozen(dir), func(r *round) {
		for n := range 2 { // The daemon may send a store's second write another way than its first.
			for _, lun := range x.sickLUNs() {
				r.send(host, &command{name: fmt.Sprint("write ", n, " to LUN ", lun), request: page(lun, n).Write(1, false), mustHang: true})
			}
		}
	})
	for _, lun := range x.sickLUNs() {
		if both := (workload.Extent{Disk: lun, Pages: 2}); !bytes.Equal(host.do(t, both.Read()), both.Data(1)) {
			t.Errorf("LUN %d has lost a write", lun)
		}
	}
}

// Without asynchronous I/O, each blocked call may cost a thread, and Go ends a program that has 10,000.
func fullQueues(t *testing.T, m mode) {
	const (
		transfers, unmaps = 64, 8
		depth             = transfers + unmaps // more than Linux queues for a disk
		disksEach         = 10                 // for a host
		batch             = 24
	)
	v, dir := ext4Volume(t, mostHung)
	paths := files(t, dir, mostHung)
	// Page 0 of each disk is read, page 1 written, and page 2 unmapped.
	pages := func(lun, first, count int) workload.Extent {
		return workload.Extent{Disk: lun, First: first, Pages: count}
	}
	for n, path := range paths {
		lab.Must(t, lab.Disk{Block: path}.WriteAt(pages(firstSick+n, 0, 3).Data(1), 0))
	}
	l := newLayout(t, disksOf(paths, "direct = 'on'")...)
	l.depth = disksEach * depth
	x := l.serve(t, m)
	hosts, queues := map[int]sickHost{}, map[int][]*command{}
	for luns := range slices.Chunk(x.sickLUNs(), disksEach) {
		host := x.login(t, luns...)
		for _, lun := range luns {
			hosts[lun] = host
			requests := slices.Concat(
				[]scsitest.Request{pages(lun, 0, 1).Read(), pages(lun, 1, 1).Write(2, false)},
				slices.Repeat([]scsitest.Request{verifyMedium(lun, workload.PageSize)}, transfers-2),
				slices.Repeat([]scsitest.Request{pages(lun, 2, 1).Write(workload.Zeros, false)}, unmaps))
			for _, request := range requests {
				queues[lun] = append(queues[lun], &command{name: fmt.Sprint("the queue of LUN ", lun), request: request, mustHang: true})
			}
		}
	}
	x.whileHung(t, suspended(v.Name), func(r *round) {
		for _, lun := range x.sickLUNs() {
			for commands := range slices.Chunk(queues[lun], batch) {
				r.send(hosts[lun], commands...)
			}
		}
	})
	for lun, queue := range queues {
		read := pages(lun, 0, 1).Data(1)
		if slices.ContainsFunc(queue, func(c *command) bool { return c.request.In > 0 && !bytes.Equal(c.sent.Data, read) }) {
			t.Errorf("a read of LUN %d returned other data", lun)
		}
		if want := slices.Concat(pages(lun, 1, 1).Data(2), pages(lun, 2, 1).Data(workload.Zeros)); !bytes.Equal(hosts[lun].do(t, pages(lun, 1, 2).Read()), want) {
			t.Errorf("LUN %d has lost a change", lun)
		}
	}
}
