package srp_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/internal/pages"
)

const (
	hungDisks = 200

	opORWrite, opWriteAndVerify, opVerify, opWriteSame, opSynchronizeCache = 0x8b, 0x8e, 0x8f, 0x93, 0x91
	byteCheck                                                              = 0x02
)

// as turns a WRITE(16) into another command with the same fields.
func as(q request, opcode, flags byte) request {
	q.CDB[0], q.CDB[1] = opcode, flags
	return q
}

// flooder is a host that sends commands to hung disks. It never looks at their data.
type flooder struct {
	*session
}

func (f flooder) send(r *rig, q request) {
	task, err := f.NewTask(q.Length)
	r.Must(err)
	task.Request = q
	r.Must(f.Submit(task))
}

// someRequest is any kind of command that brings a buffer to a store, in any size.
func someRequest(random *rand.Rand, lun int, largest int) request {
	size := max(largest>>random.IntN(13), block)
	if random.IntN(3) == 0 {
		size = largest
	}
	lba := random.Uint64N((srptest.DiskSize - scsi.MaxTransfer) / block)
	q := write(lun, lba, size)
	switch random.IntN(9) {
	case 0:
		return as(q, opVerify, byteCheck)
	case 1:
		return as(q, opWriteAndVerify, byteCheck)
	case 2:
		return as(q, opORWrite, 0)
	case 3:
		q.Length = block
		return as(q, opWriteSame, 0)
	case 4, 5:
		return read(lun, lba, size)
	case 6:
		return shaped(read(lun, lba, size), initiator.Partial, 16<<10, 0)
	}
	return q
}

// wantLargestTransfers runs every command that moves blocks on LUN 0, at the largest size, and
// returns how many requests the store got for one READ.
func wantLargestTransfers(r *rig, c *session, seed byte) (requests int) {
	r.Helper()
	const size = scsi.MaxTransfer
	data, more := noise(size, seed), noise(size, seed+1)
	r.Must(do(r, c, write(0, 8, size), data).Err())
	counter := r.Stores[0].Hold(func(*backing.Request) bool { requests++; return false })
	wantData(r, c, read(0, 8, size), data)
	counter.Remove()
	r.Must(do(r, c, as(write(0, 8, size), opVerify, byteCheck), data).Err())
	r.Must(do(r, c, as(write(0, 8, size), opORWrite, 0), more).Err())
	for i := range data {
		data[i] |= more[i]
	}
	wantData(r, c, shaped(read(0, 8, size), initiator.Partial, 1500, 2), data)

	// The last piece is short, and the host's descriptors do not end where the pieces do.
	const odd = size - 3*block
	result := do(r, c, shaped(as(write(0, 8, odd), opWriteAndVerify, byteCheck), initiator.Partial, 70001, 1), more[:odd])
	if result.Err() != nil || result.Residual != 0 {
		r.Fatalf("WRITE AND VERIFY: %v, residual %d", result.Err(), result.Residual)
	}
	wantData(r, c, read(0, 8, size), append(more[:odd:odd], data[odd:]...))
	const differs = odd - 77
	more[differs]++
	result = do(r, c, as(write(0, 8, odd), opVerify, byteCheck), more[:odd])
	if result.Sense.Key != initiator.Miscompare || result.Sense.Information != differs {
		r.Fatalf("VERIFY gave %+v, want a miscompare at %d", result.Sense, differs)
	}
	return requests
}

// Disks hang in any order, under any commands, and memory may run out before the pool has grown.
func TestHungDisksLeaveOthersTheirLargestTransfers(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit := []int{32 << 20, 128 << 20, 64 << 20}[seed%3]
		cfg := config{Disks: 1 + hungDisks, Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, limit }}
		cfg.Policy.Credits = 64
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			srptest.Run(t, memfabric.Generous(), cfg, func(r *rig) {
				var hosts []flooder
				for range 12 {
					hosts = append(hosts, flooder{session: r.Login(r.NewHost(), roomy)})
				}
				for _, store := range r.Stores[1:] {
					store.Hold(faultstore.Any)
				}
				healthy, pool, order := r.Login(r.NewHost(), roomy), limit/2, random.Perm(hungDisks)
				if seed >= 2 {
					pool /= 2
					r.Device.LimitMemory(r.Device.Usage().Bytes - 4<<20 + pool)
				}
				for i := range len(hosts) * 60 {
					hosts[i%len(hosts)].send(r, someRequest(random, 1+order[[]int{i / 3, i}[seed%2]%hungDisks], scsi.MaxTransfer))
				}
				r.Settle()
				for lun, store := range r.Stores[1:] {
					if len(store.Held()) == 0 {
						r.Fatalf("disk %d, which might have been healthy, got no request", 1+lun)
					}
				}
				if got, most := wantLargestTransfers(r, healthy, byte(seed)), scsi.MaxTransfer/(pool/1024); got > most {
					r.Errorf("a READ took %d requests; with its share of the pool it takes %d", got, most)
				}
				if used := r.Status().Memory; used > limit {
					r.Errorf("%d bytes are in use, of %d", used, limit)
				}
			})
		})
	}
}

// hangPool has hung disks take all of a small pool that they can.
func hangPool(r *rig) {
	c := flooder{session: r.Login(r.NewHost(), roomy)}
	for lun := 1; lun < len(r.Stores); lun++ {
		r.Stores[lun].Hold(faultstore.Any)
		c.send(r, read(lun, 0, scsi.MaxTransfer))
	}
	r.Settle()
}

var scarce = config{Disks: 5, Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, 16<<20 }}

func TestTransfersInPiecesOnEveryAdapter(t *testing.T) {
	srptest.Each(t, scarce, func(r *rig) {
		hangPool(r)
		if requests := wantLargestTransfers(r, r.Login(r.NewHost(), roomy), 1); requests < 2 {
			r.Errorf("a READ took %d requests, so it was not in pieces", requests)
		}
	})
}

func TestAbortEndsAWriteBetweenItsPieces(t *testing.T) {
	srptest.Each(t, scarce, func(r *rig) {
		hangPool(r)
		c, store := r.Login(r.NewHost(), roomy), r.Stores[0]
		store.Hold(faultstore.Nth(2, faultstore.Changes))
		task := start(r, c, write(0, 0, scsi.MaxTransfer))
		r.Settle()
		landed := 2 * len(store.Held()[0].Request.Data)
		aborting := abort(r, c, task)
		wantQuiet(r, c)
		store.Heal()
		wantOrder(r, c, task, aborting)
		want := append(noise(scsi.MaxTransfer, 1)[:landed], make([]byte, scsi.MaxTransfer-landed)...)
		wantData(r, c, read(0, 0, scsi.MaxTransfer), want)
	})
}

// Small buffers that hang all over the pool leave no long run, though nearly all of it is free.
func TestHungBuffersMayLieAnywhere(t *testing.T) {
	const busy = 3
	cfg := config{Disks: busy + 1, Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, 16<<20 }}
	srptest.Run(t, memfabric.Generous(), cfg, func(r *rig) {
		c := r.Login(r.NewHost(), roomy)
		r.Stores[busy].Hold(faultstore.Any)
		r.Settle()
		for quarter := range 4 {
			start(r, c, read(busy, 0, pages.Size))
			start(r, c, read(busy, 0, pages.Size))
			// The pool keeps a freed run for its size. These fill the quarter, so the next two go behind it.
			for size := 2 * pages.Size; size < 2<<20 && quarter < busy; size *= 2 {
				var tasks []*initiator.Task
				for lun := range quarter + 1 {
					r.Settle()
					tasks = append(tasks, hold(r, c, read(lun, 0, size)))
				}
				for lun, task := range tasks {
					r.Stores[lun].Heal()
					r.Must(await(r, c, task).Err())
				}
				r.Settle()
			}
		}
		wantLargestTransfers(r, r.Login(r.NewHost(), roomy), 1)
		if r.Status().Stalls.Buffers == 0 {
			r.Error("the pool had a run for every request, so this test shows nothing")
		}
	})
}

// Linux answers a hung disk by logging in again and sending its commands once more.
func TestLoginsToHungDisksDoNotUseUpTheMemory(t *testing.T) {
	const hosts, rounds, depth = 4, 12, 32
	kinds := map[string]func(lun int, lba uint64) request{
		"immediate writes": func(lun int, lba uint64) request { return write(lun, lba, block) },
		"reads":            func(lun int, lba uint64) request { return read(lun, lba, block) },
		"flushes":          func(lun int, _ uint64) request { return as(write(lun, 0, 0), opSynchronizeCache, 0) },
	}
	cfg := config{Disks: 1 + hosts, Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, 16<<20 }}
	for name, kind := range kinds {
		for _, queued := range []int{1, depth - 2} {
			t.Run(fmt.Sprint(queued, " ", name), func(t *testing.T) {
				srptest.Each(t, cfg, func(r *rig) {
					var machines []*memfabric.Host
					for _, store := range r.Stores[1:] {
						store.Hold(faultstore.Any)
						machines = append(machines, r.NewHost())
					}
					r.SetPolicy(srp.Policy{Credits: depth, Hosts: []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}, LUNs: r.LUNs}}})
					var used [rounds]int
					for round := range rounds {
						for i, machine := range machines {
							c := flooder{session: r.Login(machine, roomy)}
							for n := 0; n < queued && c.Credits() > 2; n++ {
								c.send(r, kind(1+i, uint64(round*depth+n)))
							}
							r.Settle()
						}
						used[round] = r.Status().Memory
					}
					// A queue pair that ends may take a receive buffer with it, so a little growth is no sign.
					if used[rounds-1] > used[rounds-4]+2*(12<<10) {
						r.Errorf("the memory in use goes on growing: %v", used)
					}
					c, data := r.Login(r.NewHost(), roomy), noise(scsi.MaxTransfer, 1)
					r.Must(do(r, c, write(0, 0, len(data)), data).Err())
					if got := make([]byte, len(data)); do(r, c, read(0, 0, len(got)), got).Err() != nil || !bytes.Equal(got, data) {
						r.Error("a healthy disk does not work")
					}
				})
			})
		}
	}
}
