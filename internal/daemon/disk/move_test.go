package disk_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/storeio"
)

// load keeps several hosts at work, each on a part of the disk and of the model, until stop is called.
// Every command must be answered GOOD, and every read must match the model.
func (r *rig) load(seed uint64) (stop func()) {
	const workers, blocks = 4, diskBlocks / 4
	var stopped atomic.Bool
	var all sync.WaitGroup
	for worker := range workers {
		c, random := r.host.Open(worker%2), rand.New(rand.NewPCG(seed, uint64(worker)))
		all.Go(func() {
			for !stopped.Load() {
				// Most commands meet in a few blocks, so that their copies race.
				n := 1 + random.IntN(24)
				lba := worker*blocks + random.IntN([]int{32, 32, blocks - 64}[random.IntN(3)])
				r.command(c, random, lba, n)
			}
		})
	}
	stop = sync.OnceFunc(func() {
		stopped.Store(true)
		all.Wait()
	})
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) command(c *scsitest.Conn, random *rand.Rand, lba, n int) {
	at, here, naa := uint64(lba), r.model[lba*512:][:n*512], r.disk.Status().NAA
	switch random.IntN(9) {
	case 0:
		c.Must(scsitest.Unmap(scsitest.Range{LBA: at, Blocks: uint32(n)}))
		clear(here)
	case 1:
		value := byte(random.IntN(2))
		c.Must(scsitest.WriteSame(at, uint32(n), sector.Fill(value, 1), false))
		copy(here, sector.Fill(value, n))
	case 2:
		c.Must(scsitest.SynchronizeCache())
	case 3:
		data := storeio.Pattern(random.Uint64(), 512)
		c.Must(sector.CompareAndWrite(at, here[:512], data))
		copy(here, data)
	case 4:
		c.Must(sector.ExtendedCopy(scsitest.Hex(naa), scsitest.Hex(naa), scsitest.Segment{From: at + 32, To: at, Blocks: uint16(n)}))
		copy(here, r.model[(lba+32)*512:])
	case 5:
		if !bytes.Equal(c.Must(sector.Read(at, uint32(n))), here) {
			r.t.Errorf("a read of %d blocks at %d is not what was written", n, lba)
		}
	default:
		r.write(c, lba, n, random.Uint64())
	}
}

func TestADiskMatchesItsModelThroughMoves(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newRig(t)
			r.write(r.conn, 1000, 2048, seed)
			identity := r.disk.Status().NAA
			for i, name := range []string{"b", "c", "a", "e"} {
				if i%2 == int(seed%2) {
					r.setWrap(name, slow(time.Millisecond, 0))
				}
				stop := r.load(seed<<8 + uint64(i))
				r.must(r.move(disk.MoveRequest{Path: r.path(name), Rate: 32 << 20, Overwrite: name == "a"}))
				stop()
				r.wantPath(name)
				r.check()
			}
			r.stop()
			r.start(r.path("state"))
			r.check()
			if got := r.disk.Status(); got.NAA != identity || got.Size != diskSize {
				t.Errorf("the disk has become %+v", got)
			}
		})
	}
}

func TestADestinationWhoseDiscardsLeaveRubbishStillReadsAsTheSource(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 0, 4096, 1)
	r.setWrap("b", slow(time.Millisecond, backing.DiscardZeroes))
	stop := r.load(1)
	r.must(r.move(disk.MoveRequest{Path: r.path("b"), Rate: 16 << 20, Step: func(step string) {
		if step == "catch up" {
			stop()
		}
	}}))
	const inquiryChanged = 0x063f03
	if got := r.conn.Attentions(0); !reflect.DeepEqual(got, []scsitest.Code{inquiryChanged}) {
		t.Errorf("the host is told %v, and not that unmapped blocks no longer read as zeros", got)
	}
	r.check()
}

func TestAnAdmittedWriteSameZeroesItsBlocksInTheNewStore(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 0, 8, 1)
	request := scsitest.WriteSame(0, 8, sector.Fill(0, 1), true)
	request.HoldData = true
	admitted := r.conn.Start(request)
	for !admitted.Asked() {
		time.Sleep(time.Millisecond)
	}
	r.setWrap("b", slow(time.Millisecond, backing.DiscardZeroes))
	r.must(r.move(disk.MoveRequest{Path: r.path("b")}))
	admitted.Deliver()
	if got := admitted.Await(); !got.Good() {
		t.Fatal(got)
	}
	clear(r.model)
	r.conn.Attentions(0)
	r.check()
}

func TestAMoveKeepsHolesAndItsRate(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 4096, 512, 1)
	r.conn.Must(sector.Write(0, sector.Fill(0, 512)))
	began := time.Now()
	m := r.startMove(disk.MoveRequest{Path: r.path("b"), Rate: 2 << 20})
	r.must(m.Err())
	if took := time.Since(began); took < 150*time.Millisecond {
		t.Errorf("512 KiB took only %s at 2 MiB a second", took)
	}
	var st syscall.Stat_t
	r.must(syscall.Stat(r.path("b"), &st))
	if copied, total := m.Progress(); st.Blocks > 512+64 || st.Size != diskSize || copied != diskSize || total != diskSize {
		t.Errorf("%d blocks are allocated in %d bytes, and %d of %d are copied", st.Blocks, st.Size, copied, total)
	}
	r.check()
}

func TestASickDestinationFailsOnlyTheMove(t *testing.T) {
	for want, spoil := range map[string]func(*faultstore.Store){
		"no space left":    func(s *faultstore.Store) { s.Fail(faultstore.Nth(5, faultstore.Changes), syscall.ENOSPC) },
		"input/output":     func(s *faultstore.Store) { s.Fail(faultstore.Ops(backing.OpFlush), syscall.EIO) },
		"has not answered": func(s *faultstore.Store) { s.Hold(faultstore.Any) },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			r.write(r.conn, 0, 2048, 1)
			opened, stop := r.faulty("b", spoil), r.load(2)
			request := disk.MoveRequest{Path: r.path("b"), Rate: 8 << 20}
			if want == "has not answered" {
				request.Patience = 2 * time.Second
			}
			m := r.startMove(request)
			r.Await(m.Ended(), "the move to fail")
			r.failsWith(m.Err(), "the destination", want)
			stop()
			r.wantPath("a")
			r.check()
			if got := r.disk.Status(); got.Problem != "" || got.LastError != nil || r.header() != "srptd disk 1" {
				t.Errorf("the disk is %+v", got)
			}
			r.must(r.move(disk.MoveRequest{Path: r.path("c")}))
			(<-opened).Heal()
			r.Await(m.Closed(), "the destination to close")
			r.check()
		})
	}
}

func TestHostsAreAnsweredWhileTheDestinationHangsAtTheSwitch(t *testing.T) {
	r := newRig(t)
	var catchingUp atomic.Bool
	// The first two flushes belong to catching up, and the third is made while writes are held.
	opened := r.faulty("b", func(s *faultstore.Store) {
		s.Hold(faultstore.Nth(3, func(r *backing.Request) bool { return catchingUp.Load() && r.Op == backing.OpFlush }))
	})
	m := r.startMove(disk.MoveRequest{Path: r.path("b"), Step: func(step string) { catchingUp.Store(step == "catch up") }})
	dest := <-opened
	for len(dest.Held()) == 0 {
		time.Sleep(time.Millisecond)
	}
	r.write(r.conn, 0, 8, 1)
	r.wantPath("a")
	dest.Heal()
	r.must(m.Err())
	r.check()
}

func TestAMoveEndsUnderHostsThatOutrunItsDestination(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 0, 4096, 1)
	r.setWrap("b", slow(20*time.Millisecond, 0))
	stop := r.load(3)
	r.must(r.move(disk.MoveRequest{Path: r.path("b"), Rate: 8 << 20}))
	stop()
	r.check()
}

func TestWhatEndsAMoveLeavesTheDiskWhereItWas(t *testing.T) {
	for want, end := range map[string]func(*rig, *disk.Move){
		"was canceled": func(_ *rig, m *disk.Move) { m.Cancel() },
		"became offline": func(r *rig, _ *disk.Move) {
			r.must(r.disk.Act(admin.DiskRequest{Action: admin.TakeOffline}))
			r.must(r.disk.Act(admin.DiskRequest{Action: admin.PutOnline}))
			r.conn.Attentions(0)
		},
		"was closed": func(r *rig, _ *disk.Move) {
			r.stop()
			r.start(r.path("state"))
		},
		"no longer leads": func(r *rig, _ *disk.Move) { r.must(os.Remove(r.path("b"))) },
		"size has changed": func(r *rig, _ *disk.Move) {
			r.entry.Size *= 2
			r.disk.Want(r.entry)
			r.must(r.disk.Reconcile())
			r.conn.Attentions(0)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			r.write(r.conn, 0, 64, 1)
			reached, proceed := make(chan struct{}), make(chan struct{})
			m := r.startMove(disk.MoveRequest{Path: r.path("b"), Step: func(step string) {
				if step == "catch up" {
					close(reached)
					<-proceed
				}
			}})
			<-reached
			r.must(r.disk.Reconcile()) // A reload that changes nothing is no obstacle.
			held := r.disk.Hold()
			r.failsWith(held.Obstacle(), "being moved")
			held.Release()
			end(r, m)
			close(proceed)
			r.failsWith(m.Err(), want)
			r.Await(m.Closed(), "the destination to close")
			r.wantPath("a")
			r.write(r.conn, 8, 8, 2)
			r.check()
		})
	}
}

type largeBlocks struct{ backing.Wrapper }

func (s largeBlocks) Info() backing.Info {
	info := s.Wrapper.Info()
	info.LogicalBlock = 4096
	return info
}

func TestRefusalsChangeNothing(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 0, 8, 1)
	precious := append(make([]byte, diskSize-1), 1)
	r.must(errors.Join(os.WriteFile(r.path("precious"), precious, 0o600), os.WriteFile(r.path("large"), make([]byte, 2*diskSize), 0o600), os.Symlink("a", r.path("link"))))
	r.image("company").company = func() error { return errors.New("gateway 2 serves it too") }
	for path, want := range map[string]string{
		r.path("precious"): "--overwrite", r.path("large"): "--grow", r.path("link"): `the store of disk "d"`, r.path("no/folder"): "does not exist",
		"ram:1MiB": "neither", "relative": "neither", r.folder: "cannot be used", "rbd:pool/company": "gateway 2",
	} {
		err := r.move(disk.MoveRequest{Path: path})
		r.failsWith(err, want)
		if !errors.Is(err, disk.ErrMoveRefused) {
			t.Errorf("%v is not a refusal", err)
		}
	}
	r.setWrap("4kn", func(inner backing.Store) backing.Store { return largeBlocks{backing.Wrapper{Store: inner}} })
	r.failsWith(r.move(disk.MoveRequest{Path: r.path("4kn")}), "cannot change the block size")
	if got, _ := os.ReadFile(r.path("precious")); !bytes.Equal(got, precious) {
		t.Error("a file with data was changed")
	}
	r.check()

	r.must(r.move(disk.MoveRequest{Path: r.path("large"), Grow: true}))
	const capacityChanged = 0x062a09
	if got := r.conn.Attentions(0); r.disk.Status().Size != 2*diskSize || !reflect.DeepEqual(got, []scsitest.Code{capacityChanged}) {
		t.Errorf("the disk has %d bytes, and the host is told %v", r.disk.Status().Size, got)
	}
	r.check()

	ram, err := config.NewDisk("ram", "ram:1MiB")
	r.must(err)
	volatile, err := disk.New(&r.env, ram, state.NameKey("ram"), state.Disk{})
	r.must(err)
	r.failsWith(volatile.CheckMove(disk.MoveRequest{Path: r.path("c")}), "in memory")
}

func TestAMovedDiskIsServedFromItsNewPlaceUntilItsFileFollows(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 0, 8, 1)
	old := bytes.Clone(r.model)
	r.must(r.move(disk.MoveRequest{Path: r.path("b")}))
	r.write(r.conn, 0, 8, 2)
	for range 2 {
		r.must(r.disk.Reconcile())
		problem := r.disk.Status().Problem
		if r.header() != "srptd disk 2" || !strings.Contains(problem, fmt.Sprintf("srptd.toml:7 set path = %q", r.path("b"))) || r.disk.Reopens(r.entry) {
			t.Fatalf("the record starts with %q, and the problem is %q", r.header(), problem)
		}
		r.check()
		r.stop()
		r.start(r.path("state"))
	}

	r.entry.Path = r.path("b")
	r.disk.Want(r.entry)
	r.must(r.disk.Reconcile())
	r.check()
	if problem := r.disk.Status().Problem; r.header() != "srptd disk 1" || problem != "" {
		t.Errorf("after the edit the record starts with %q, and the problem is %q", r.header(), problem)
	}

	r.entry.Path = r.path("a")
	r.disk.Want(r.entry)
	r.failsWith(r.disk.Reconcile(), "not the store that this disk was last served from")
	if got, _ := os.ReadFile(r.path("a")); !bytes.Equal(got, old) {
		t.Error("the old copy has changed")
	}
}

// A crash keeps what is on stable media: the state directory, and what the destination has flushed.
func TestACrashAtAnyStepLeavesOneGoodCopy(t *testing.T) {
	for step, want := range map[string]string{"open the destination": "a", "copy": "a", "catch up": "a", "commit": "a", "switch": "b"} {
		t.Run(step, func(t *testing.T) {
			r := newRig(t)
			r.write(r.conn, 0, 2048, 1)
			opened, seed := r.faulty("b", func(*faultstore.Store) {}), uint64(2)
			var m atomic.Pointer[disk.Move]
			started := make(chan struct{})
			m.Store(r.startMove(disk.MoveRequest{Path: r.path("b"), Step: func(now string) {
				<-started
				if now == "copy" || now == "catch up" {
					seed++
					r.write(r.conn, int(seed), 16, seed)
				}
				if now != step {
					return
				}
				if err := os.CopyFS(r.path("crashed"), os.DirFS(r.path("state"))); err != nil {
					t.Error(err)
				}
				if len(opened) != 0 {
					_ = (<-opened).PowerCut(1) // The comparison shows what it did.
				}
				m.Load().Cancel()
			}}))
			close(started)
			r.Await(m.Load().Closed(), "the move")
			r.stop()
			r.start(r.path("crashed"))
			r.wantPath(want)
			r.check()
		})
	}
}

func TestADiskWhoseRecordIsInDoubtTakesNoWrite(t *testing.T) {
	r := newRig(t)
	r.write(r.conn, 0, 8, 1)
	err := r.move(disk.MoveRequest{Path: r.path("b"), Step: func(step string) {
		if step == "commit" && os.Rename(r.path("state/disks"), r.path("away")) != nil {
			t.Error("the state directory is still there")
		}
	}})
	r.conn.Attentions(0)
	if got := r.conn.Do(sector.Write(0, sector.Fill(9, 1))); !errors.Is(err, disk.ErrMoveInDoubt) || got.Good() {
		t.Fatalf("the move ended with %v, and a write with %v", err, got)
	}
	r.must(os.Rename(r.path("away"), r.path("state/disks")))
	r.must(r.disk.Reconcile())
	r.conn.Attentions(0)
	r.wantPath("a")
	r.check()
}

func TestReservationsGoToASharedStoreAndBack(t *testing.T) {
	r := newRig(t)
	r.entry.KeepReservations = true
	r.disk.Want(r.entry)
	r.must(r.disk.Reconcile())
	fenced := r.Host("fenced", r.disk.Unit()).Connect(1, 1)
	key := uint64(1)
	r.conn.Must(scsitest.ReserveOut(scsitest.Register, 0, 0, key))
	r.conn.Must(scsitest.ReserveOut(scsitest.Reserve, scsitest.WriteExclusive, key, 0))
	for _, path := range []string{"rbd:pool/i", "rbd:pool/j", r.path("b")} {
		m := r.startMove(disk.MoveRequest{Path: path})
		for ; !scsitest.Closed(m.Closed()); key++ { // A change that was lost would make the next a conflict.
			r.conn.Must(scsitest.ReserveOut(scsitest.Register, 0, key, key+1))
		}
		r.must(m.Err())
		r.write(r.conn, 0, 8, key)
		if got := fenced.Do(sector.Write(0, sector.Fill(9, 1))); got.Status != 0x18 {
			t.Fatalf("at %s a fenced host's write ends with %v", path, got)
		}
	}
	want := r.disk.Unit().Reservations()
	r.stop()
	r.start(r.path("state"))
	if got := r.disk.Unit().Reservations(); got.Type != want.Type || !reflect.DeepEqual(got.Registrations, want.Registrations) || got.Registrations[0].Key != key {
		t.Errorf("after a restart the reservations are %+v, want %+v", got, want)
	}
	r.check()
}

func TestAGatewayThatJoinsDuringAMoveStopsIt(t *testing.T) {
	r := newRig(t)
	var joined atomic.Bool
	r.image("i").company = func() error {
		if joined.Load() {
			return errors.New("gateway 2 serves it too")
		}
		return nil
	}
	r.must(r.move(disk.MoveRequest{Path: "rbd:pool/i"}))
	r.failsWith(r.move(disk.MoveRequest{Path: r.path("b"), Step: func(step string) { joined.Store(step == "catch up") }}), "gateway 2")
	r.failsWith(r.disk.CheckMove(disk.MoveRequest{Path: r.path("c")}), "gateway 2")
}

func TestHoldWritesFlushesAndLetsGoByItself(t *testing.T) {
	r := newRig(t)
	opened := r.faulty("b", func(*faultstore.Store) {})
	r.must(r.move(disk.MoveRequest{Path: r.path("b")}))
	store := <-opened
	r.conn.Must(scsitest.SynchronizeCache())
	r.write(r.conn, 0, 8, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := r.disk.HoldWrites(ctx)
	r.must(err)
	held := r.conn.Start(sector.Write(0, sector.Fill(0, 8)))
	r.check()
	if held.Answered() || store.Unflushed() != 0 {
		t.Errorf("answered is %v, and %d blocks are not flushed", held.Answered(), store.Unflushed())
	}
	cancel()
	if got := held.Await(); !got.Good() {
		t.Fatal(got)
	}

	defer store.Heal()
	store.Hold(faultstore.Nth(2, faultstore.Ops(backing.OpFlush)))
	ctx, cancel = context.WithCancel(t.Context())
	go func() {
		for len(store.Held()) == 0 {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	_, err = r.disk.HoldWrites(ctx)
	r.failsWith(err, "in time")
	r.write(r.conn, 0, 8, 2)
}
