package srp_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const mixedDiskSize = 16 << 20

// mixedDisks are a RAM disk, and files in each cache mode, buffered and direct.
func mixedDisks(tb testing.TB, server *scsi.Server) scsi.LUNMap {
	tb.Helper()
	luns, dir := scsi.LUNMap{}, tb.TempDir()
	add := func(writeback bool, store backing.Store, err error) {
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() { _ = store.Close() })
		name := fmt.Sprint("disk", len(luns))
		cfg := scsitest.Config(name, store)
		cfg.Writeback = writeback
		disk, err := server.NewDisk(name, cfg)
		if err != nil {
			tb.Fatal(err)
		}
		luns[scsi.LUN(len(luns))] = scsi.Mapping{Disk: disk}
	}
	ram, err := backing.NewRAM(mixedDiskSize)
	add(false, ram, err)
	for _, direct := range []backing.DirectMode{backing.DirectOff, backing.DirectOn} {
		for _, writeback := range []bool{true, false} {
			file, err := backing.Open(filepath.Join(dir, fmt.Sprint(len(luns))), backing.Options{CreateSize: mixedDiskSize, Direct: direct})
			add(writeback, file, err)
		}
	}
	return luns
}

// RegisterInPlace lets a RAM disk be read as on a real adapter.
func (d *instantDevice) RegisterInPlace(bytes []byte) (srp.Region, error) {
	d.regions = append(d.regions, bytes)
	return instantRegion{bytes, srp.Key(len(d.regions) - 1)}, nil
}

// mixedRequest draws a command to the LUN, in the forms that Linux uses.
func mixedRequest(rng *rand.Rand, lun int) []byte {
	size := []int{4096, 4096, 4096, 4096, 4096, 4096, 4096, 4096, 4096, 4096, 512, 8192, 8192, 16 << 10, 32 << 10, 64 << 10}[rng.IntN(16)]
	if rng.IntN(100) == 0 {
		size = 512 << 10
	}
	lba, blocks := uint64(rng.IntN(mixedDiskSize/size)*size/block), uint32(size/block)
	var q scsitest.Request
	n := rng.IntN(1000)
	switch {
	case n < 600:
		q = scsitest.BlockSize(block).Read(lba, blocks)
	case n < 975:
		q = scsitest.BlockSize(block).Write(lba, make([]byte, size))
	case n < 985:
		q = scsitest.SynchronizeCache()
	case n < 990: // Holes stay in one part of the disk.
		q = scsitest.Unmap(scsitest.Range{LBA: lba / 4, Blocks: blocks})
	case n < 995:
		q = scsitest.TestUnitReady()
	default:
		q = scsitest.Inquiry(0x83)
	}
	if n < 975 && rng.IntN(4) > 0 { // Disks below 2 TiB get READ(10) and WRITE(10).
		q.CDB = binary.BigEndian.AppendUint32([]byte{q.CDB[0] - 0x60, 0}, uint32(lba))
		q.CDB = append(q.CDB, 0, byte(blocks>>8), byte(blocks), 0)
	}
	command := wire.Command{LUN: initiator.LUN(lun), CDB: q.CDB, In: hostBuffer(q.In), Out: hostBuffer(len(q.Out))}
	if len(q.Out) > 0 && len(q.Out) <= 8192 && (len(q.Out) != size || rng.IntN(3) > 0) {
		command.Out = wire.Buffer{Format: wire.FormatImmediate, Data: q.Out}
	}
	return command.Append(nil, 68)
}

func hostBuffer(size int) wire.Buffer {
	const piece = 128 << 10
	b := wire.Buffer{Length: uint32(size)}
	for at := 0; at < size; at += piece {
		b.List = b.List.Append(wire.Descriptor{Addr: uint64(at), Key: 1, Length: uint32(min(piece, size-at))})
	}
	switch {
	case size > piece:
		b.Format, b.Table = wire.FormatIndirect, wire.Descriptor{Length: uint32(len(b.List))}
	case size > 0:
		b.Format = wire.FormatDirect
	}
	return b
}

// play has n of the requests answered, in turn, and returns how many failed.
func (d *driver) play(requests [][]byte, n int) (failed int) {
	const patience, longestHeader = time.Minute, 256
	f := d.feeders[0]
	f.answered, f.failed = 0, 0
	var idleSince time.Time
	for sent := 0; f.answered < n; {
		for ; sent < min(n, f.answered+f.depth); sent++ {
			iu := requests[sent%len(requests)]
			binary.BigEndian.PutUint64(iu[8:], uint64(sent))
			f.conns[sent%len(f.conns)].arrive(iu[:min(len(iu), longestHeader)], len(iu))
		}
		if f.step() == srp.Worked {
			idleSince = time.Time{}
			continue
		}
		if idleSince.IsZero() {
			idleSince = time.Now()
		} else if time.Since(idleSince) > patience {
			d.tb.Fatalf("%d commands are never answered", sent-f.answered)
		}
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil) // Spinning, or Go's scheduler, would fill the profile.
	}
	d.settle()
	return f.failed
}

// mixedLoad returns a function that runs some commands to one disk, each of which must succeed.
func mixedLoad(tb testing.TB, shape layout) (run func(lun int)) {
	tb.Helper()
	const commands = 4096
	server := scsi.NewServer()
	luns := mixedDisks(tb, server)
	d := startDriver(tb, server, luns, shape)
	rng, requests := rand.New(rand.NewPCG(1, 2)), make([][][]byte, len(luns))
	for lun := range requests {
		for range commands {
			requests[lun] = append(requests[lun], mixedRequest(rng, lun))
		}
		setUp := func(cdb []byte, out wire.Buffer) []byte {
			return (&wire.Command{LUN: initiator.LUN(lun), CDB: cdb, Out: out}).Append(nil, 68)
		}
		// A flush takes each host's unit attention, and another shows that it knows of the cache.
		d.play([][]byte{setUp(scsitest.SynchronizeCache().CDB, wire.Buffer{})}, 3*len(d.feeders[0].conns))
		var fill [][]byte
		for lba := uint64(0); lba < mixedDiskSize/block; lba += 256 {
			fill = append(fill, setUp(scsitest.BlockCDB(0x8a, 0, lba, 256), hostBuffer(256*block)))
		}
		d.play(fill, len(fill))
	}
	return func(lun int) {
		if failed := d.play(requests[lun], commands); failed > 0 {
			tb.Fatalf("%d commands to LUN %d failed", failed, lun)
		}
	}
}

// BenchmarkMixed is the load from which `make pgo` takes the compiler's profile: many kinds and sizes
// of command, on real stores, with few channels and many.
func BenchmarkMixed(b *testing.B) {
	for _, shape := range []layout{{channels: 1, depth: 1}, {channels: 4, depth: 32}, {channels: 64, depth: 128}} {
		run := mixedLoad(b, shape)
		for lun, name := range []string{"ram", "writeback", "writethrough", "direct-writeback", "direct-writethrough"} {
			if lun > 1 && shape.depth != 32 {
				continue // These mostly wait for the disk, and so give few samples.
			}
			b.Run(fmt.Sprintf("%s-depth%d", name, shape.depth), func(b *testing.B) {
				for b.Loop() {
					run(lun)
				}
			})
		}
	}
}
