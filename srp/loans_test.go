package srp_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const (
	chunkSize   = 4 << 20
	chunkBlocks = chunkSize / block
	fillPiece   = 64 << 10
)

var lending = config{Disks: 2, Lend: true}

// fillChunk writes noise to the whole of a chunk, and returns it.
func fillChunk(r *rig, c *session, lun, chunk int) []byte {
	r.Helper()
	data := noise(chunkSize, byte(16*lun+chunk))
	for at := 0; at < chunkSize; at += fillPiece {
		r.Must(c.Write(r.Ctx(), initiator.LUN(lun), uint64(chunk*chunkSize+at)/block, block, data[at:at+fillPiece]))
	}
	return data
}

// lendChunk fills a chunk and has the channel's poller ask for it.
func lendChunk(r *rig, c *session, lun, chunk int) []byte {
	r.Helper()
	data := fillChunk(r, c, lun, chunk)
	wantData(r, c, read(lun, uint64(chunk*chunkBlocks), block), data[:block])
	r.Settle()
	return data
}

// wantRead requires the data, and that the store did or did not have to copy it.
func wantRead(r *rig, c *session, q request, want []byte, copied bool) {
	r.Helper()
	store := r.Stores[initiator.LUNNumber(q.LUN)]
	submitted := false
	rule := store.Hold(func(*backing.Request) bool { submitted = true; return false })
	defer rule.Remove()
	wantData(r, c, q, want)
	if submitted != copied {
		r.Fatalf("the store copied the data: %t, want %t", submitted, copied)
	}
}

// strand has the target send a READ of the first blocks to a host that has just gone silent.
func strand(r *rig, host *memfabric.Host, c *session) *initiator.Task {
	r.Helper()
	first := write(0, 2*chunkBlocks, block)
	first.Attribute = wire.Ordered
	hold(r, c, first)
	task := start(r, c, read(0, 0, 8*block))
	r.Settle()
	host.SetSilent(true)
	r.Stores[0].ReleaseAll()
	synctest.Wait()
	return task
}

func dataOut(q scsitest.Request) request {
	return request{CDB: [16]byte(append(q.CDB, make([]byte, 16)...)), Direction: initiator.DataOut, Length: len(q.Out)}
}

func startOut(r *rig, c *session, q scsitest.Request) *initiator.Task {
	r.Helper()
	task, err := c.Start(r.Ctx(), dataOut(q), q.Out)
	r.Must(err)
	return task
}

func TestWrittenChunksAreSentInPlace(t *testing.T) {
	srptest.Each(t, lending, func(r *rig) {
		c := login(r)
		before := r.Status().Memory
		r.Must(c.Write(r.Ctx(), 0, 3*chunkBlocks, block, noise(block, 9)))
		for range 2 {
			wantRead(r, c, read(0, 3*chunkBlocks, block), noise(block, 9), true)
			r.Settle()
		}
		if grown := r.Status().Memory - before; grown != 0 {
			r.Errorf("a chunk with holes took %d bytes", grown)
		}

		data, other := append(lendChunk(r, c, 0, 0), lendChunk(r, c, 0, 1)...), lendChunk(r, c, 1, 0)
		if grown := r.Status().Memory - before; grown != 3*chunkSize {
			r.Errorf("three chunks took %d bytes", grown)
		}
		const size = 32 << 10
		ordered := read(0, 0, size)
		ordered.Attribute = wire.Ordered
		wantRead(r, c, read(0, 7, size), data[7*block:][:size], false)
		wantRead(r, c, read(1, 7, size), other[7*block:][:size], false)
		wantRead(r, c, read(0, chunkBlocks+1, block), data[chunkSize+block:][:block], false)
		wantRead(r, c, read(0, chunkBlocks-1, block), data[chunkSize-block:][:block], false)
		wantRead(r, c, shaped(read(0, 0, size), initiator.Indirect, 3072, 0), data[:size], false)
		wantRead(r, c, shaped(read(0, 0, size), initiator.Indirect, 3000, 0), data[:size], true)
		wantRead(r, c, read(0, chunkBlocks-1, size), data[chunkSize-block:][:size], true)
		wantRead(r, c, ordered, data[:size], true)

		r.Must(c.Write(r.Ctx(), 0, 0, block, other[:size]))
		wantRead(r, c, read(0, 0, size), other[:size], false)
		r.Must(await(r, c, startOut(r, c, scsitest.Unmap(scsitest.Range{LBA: 0, Blocks: size / block}))).Err())
		wantRead(r, c, read(0, 0, size), make([]byte, size), false)

		time.Sleep(time.Minute)
		if grown := r.Status().Memory - before; grown != 0 {
			r.Errorf("chunks that nobody reads keep %d bytes", grown)
		}
		lendChunk(r, c, 0, 0)
		c.Close()
		r.Settle()
		wantEmpty(r)
	})
}

func TestPollersShareAChunk(t *testing.T) {
	srptest.Each(t, lending, func(r *rig) {
		c, other := login(r), login(r)
		before := r.Status().Memory
		data := lendChunk(r, c, 0, 0)
		wantRead(r, other, read(0, 0, block), data[:block], true)
		r.Settle()
		if grown := r.Status().Memory - before; grown != chunkSize {
			r.Errorf("one chunk took %d bytes", grown)
		}
		c.Close()
		r.Settle()
		wantRead(r, other, read(0, 0, block), data[:block], false)
		r.Device.Lose()
		r.Settle()
		wantEmpty(r)
	})
}

func TestRefusedRegistrationLeavesTheCopy(t *testing.T) {
	srptest.Each(t, lending, func(r *rig) {
		c := login(r)
		before := r.Status().Memory
		r.Device.LimitMemory(r.Device.Usage().Bytes)
		data := lendChunk(r, c, 0, 0)
		if grown := r.Status().Memory - before; grown != 0 {
			r.Errorf("a refused chunk took %d bytes", grown)
		}
		r.Device.LimitMemory(-1)
		wantRead(r, c, read(0, 0, block), data[:block], true)
		r.Settle()
		wantRead(r, c, read(0, 0, block), data[:block], false)
	})
}

func TestCompareAndWriteWaitsForAReadInPlace(t *testing.T) {
	srptest.Each(t, lending, func(r *rig) {
		host := r.NewHost()
		c, other := r.Login(host, options{}), login(r)
		data := lendChunk(r, c, 0, 0)
		reading := strand(r, host, c)
		swap := func(lba int) scsitest.Request {
			return scsitest.BlockSize(block).CompareAndWrite(uint64(lba), data[lba*block:][:block], noise(block, 77))
		}
		began := time.Now()
		r.Must(await(r, other, startOut(r, other, swap(8))).Err())
		if took := time.Since(began); took != 0 {
			r.Errorf("COMPARE AND WRITE of other blocks waited %s", took)
		}
		swapping := startOut(r, other, swap(7))
		time.Sleep(800 * time.Millisecond)
		host.SetSilent(false)
		r.Must(await(r, other, swapping).Err())
		r.Must(await(r, c, reading).Err())
		if !bytes.Equal(reading.Data()[:8*block], data[:8*block]) {
			r.Error("the READ saw a later COMPARE AND WRITE")
		}
		time.Sleep(time.Minute)
		wantWorking(r, c)
	})
}

func TestDeadHostHoldsNoChunkForLong(t *testing.T) {
	for name, wait := range map[string]func(*rig, *session, []byte){
		"COMPARE AND WRITE": func(r *rig, c *session, data []byte) {
			r.Must(await(r, c, startOut(r, c, scsitest.BlockSize(block).CompareAndWrite(0, data[:block], data[:block]))).Err())
		},
		"reservation": func(r *rig, c *session, _ []byte) {
			r.Must(await(r, c, startOut(r, c, scsitest.ReserveOut(scsitest.Register, 0, 0, 1))).Err())
			r.Must(await(r, c, startOut(r, c, scsitest.ReserveOut(scsitest.Reserve, scsitest.ExclusiveAccess, 1, 0))).Err())
		},
		"reset": func(r *rig, c *session, _ []byte) { r.Must(c.Manage(r.Ctx(), wire.ResetLUN, 0, 0)) },
		"closing the store": func(r *rig, _ *session, _ []byte) {
			done := make(chan struct{})
			r.Must(r.LUNs[0].Disk.Configure(scsi.DiskConfig{BlockSize: block}, func() { close(done) }))
			r.Await(done)
		},
		"unmapping": func(r *rig, _ *session, _ []byte) {
			r.SetPolicy(srp.Policy{Hosts: []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}, LUNs: scsi.LUNMap{1: r.LUNs[1]}}}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			srptest.Each(t, lending, func(r *rig) {
				host := r.NewHost()
				c, other := r.Login(host, options{}), login(r)
				data := lendChunk(r, c, 0, 0)
				strand(r, host, c)
				began := time.Now()
				wait(r, other, data)
				if took := time.Since(began); took < time.Second || took > 1250*time.Millisecond {
					r.Errorf("waited %s, want a second and the teardown", took)
				}
				wantLogged(r, "did not take the data of a READ")
				wantChannels(r, 1)
			})
		})
	}
}

func TestRAMDiskCostsNoLoginItsCredits(t *testing.T) {
	const limit = 32 << 20
	cfg := config{Lend: true, Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, limit }, Policy: srp.Policy{LoginRate: 1000}}
	var credits [2][]int
	for i, chunks := range []int{0, 4} {
		srptest.Run(t, memfabric.Models()[0], cfg, func(r *rig) {
			host := r.NewHost()
			c := r.Login(host, options{})
			for chunk := range chunks {
				lendChunk(r, c, 0, chunk)
			}
			if used := r.Status().Memory; used > limit/2 || chunks > 0 && used < 3*chunkSize {
				r.Errorf("%d chunks took the memory to %d bytes", chunks, used)
			}
			for {
				next, err := dial(r, r.NewHost(), deep)
				if err != nil {
					break
				}
				credits[i] = append(credits[i], next.Credits())
			}
		})
	}
	if len(credits[0]) < 20 || !slices.Equal(credits[0], credits[1]) {
		t.Errorf("logins got the credits %v beside a RAM disk, and %v without", credits[1], credits[0])
	}
}
