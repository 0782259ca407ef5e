//go:build rbd

package ceph

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

// testGate counts the requests that it has admitted, and refuses on demand.
type testGate struct {
	inFlight atomic.Int32
	refusing atomic.Bool
}

var errRefused = errors.New("the test's gate refuses")

func (g *testGate) Enter(bool) (uint64, error) {
	if g.refusing.Load() {
		return 0, errRefused
	}
	g.inFlight.Add(1)
	return 1, nil
}

func (g *testGate) Leave(uint64) { g.inFlight.Add(-1) }

// slowSnapshot is an `rbd snap create` that waits for a silent client until finish is called.
type slowSnapshot struct {
	*testing.T
	*storeio.Driver
	spec    string
	maker   *exec.Cmd
	output  bytes.Buffer
	unblock func()
}

func write(offset int64, value byte) *backing.Request {
	return &backing.Request{Op: backing.OpWrite, Offset: offset, Data: sector.Fill(value, 1)}
}

// openHolding opens a store whose changes wait that long for a snapshot.
func openHolding(t *testing.T, image string, maxHold time.Duration) *rbd.Store {
	t.Helper()
	opts := options(image)
	opts.MaxHold = maxHold
	store, err := rbd.Open(opts)
	must(t, err)
	return store
}

// startSlowSnapshot returns once the impatient store, whose MaxHold is short, has refused a write to block 0.
func startSlowSnapshot(t *testing.T, image string, impatient *rbd.Store) *slowSnapshot {
	t.Helper()
	s := &slowSnapshot{T: t, Driver: storeio.NewDriver(1, true), spec: cephlab.Pool + "/" + image + "@s"}
	t.Cleanup(s.Close)
	s.unblock = cluster.SilentClient(t, image)
	s.maker = cluster.StartRBD(t, &s.output, "snap", "create", "--no-progress", s.spec)
	eventually(t, "a write to be held for too long", func() bool { return errors.Is(s.Do(impatient, write(0, 1)), syscall.EAGAIN) })
	return s
}

func (s *slowSnapshot) finish() {
	s.Helper()
	s.unblock()
	if err := s.maker.Wait(); err != nil {
		s.Fatal(err, s.output.String())
	}
}

// hold starts a write that the snapshot holds up. The store may hear of the snapshot a little later than another.
func (s *slowSnapshot) hold(store *rbd.Store, offset int64) (r *backing.Request, value byte) {
	s.Helper()
	eventually(s, "a write to be held", func() bool {
		value++
		r = write(offset, value)
		before := s.InFlight()
		s.Start(store, 0, r)
		time.Sleep(2 * time.Second)
		s.Poll()
		return s.InFlight() > before
	})
	return r, value
}

func (s *slowSnapshot) blockOf(store *rbd.Store, offset int64) byte {
	s.Helper()
	data := make([]byte, 512)
	must(s, s.Do(store, &backing.Request{Op: backing.OpRead, Offset: offset, Data: data}))
	return data[0]
}

func TestHeldWriteIsCheckedAgain(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, mib)
	impatient, admitted, refused := openHolding(t, image, 100*time.Millisecond), open(t, image), open(t, image)
	var gates [2]testGate
	admitted.SetGate(&gates[0])
	refused.SetGate(&gates[1])
	s := startSlowSnapshot(t, image, impatient)
	if err := s.Do(impatient, write(512, 1)); !errors.Is(err, syscall.EAGAIN) {
		t.Error("a write that was held for too long:", err)
	}
	first, firstValue := s.hold(admitted, 1024)
	second, secondValue := s.hold(refused, 1536)
	if s.blockOf(admitted, 1024) == firstValue { // Reads go on.
		t.Error("a held write has landed")
	}
	if n := gates[0].inFlight.Load(); n != 1 {
		t.Errorf("the gate counts %d requests in flight while one is held, so other gateways could overtake it", n)
	}
	gates[1].refusing.Store(true)
	s.finish()
	s.Wait()

	if first.Err != nil || !errors.Is(second.Err, errRefused) {
		t.Errorf("the held writes ended with %v and %v", first.Err, second.Err)
	}
	if s.blockOf(admitted, 512) != 0 || s.blockOf(admitted, 1024) != firstValue || s.blockOf(admitted, 1536) == secondValue {
		t.Error("the image holds a write that failed, or lacks the one that succeeded")
	}
	if cluster.Export(t, s.spec)[1024] == firstValue {
		t.Error("the snapshot holds a write that came after it")
	}
	if gates[0].inFlight.Load() != 0 || gates[1].inFlight.Load() != 0 {
		t.Error("a request has not left its gate")
	}
	// A refused write is not left counted, or this would wait for it.
	cluster.RBD(t, "snap", "create", s.spec+"2")
	must(t, errors.Join(impatient.Close(), admitted.Close(), refused.Close()))
}

func TestWritesResumeAfterASnapshotsMakerDies(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, mib)
	impatient, patient := openHolding(t, image, 100*time.Millisecond), open(t, image)
	s := startSlowSnapshot(t, image, impatient)
	r, value := s.hold(patient, 512)
	must(t, s.maker.Process.Kill())
	_ = s.maker.Wait() // It was killed.
	s.Wait()           // The silent client is still there, and must not matter.
	if r.Err != nil || s.blockOf(patient, 512) != value {
		t.Error("the held write did not land:", r.Err)
	}
	must(t, errors.Join(impatient.Close(), patient.Close()))
}

func TestStoreClosesDuringASnapshot(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, mib)
	impatient := openHolding(t, image, 100*time.Millisecond)
	s := startSlowSnapshot(t, image, impatient)
	must(t, impatient.Close())
	s.finish()
}

func TestSnapshotFailsIfWritesDoNotEnd(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, mib)
	spec := cephlab.Pool + "/" + image
	cluster.RBD(t, "config", "image", "set", spec, "rbd_qos_write_iops_limit", "1")
	store, d := open(t, image), storeio.NewDriver(1, true)
	defer d.Close()
	for i := range int64(300) {
		d.Start(store, 0, write(i*512, 1))
	}
	var output bytes.Buffer
	err := cluster.StartRBD(t, &output, "snap", "create", "--no-progress", spec+"@s").Wait()
	mentions(t, fmt.Sprint(err, output.String()), "exit status", "resource busy")

	cluster.RBD(t, "config", "image", "set", spec, "rbd_qos_write_iops_limit", "0")
	_, err = store.Refresh()
	must(t, err)
	d.Wait()
	must(t, d.Do(store, write(0, 2)))
	cluster.RBD(t, "snap", "create", spec+"@s")
	must(t, store.Close())
}

// TestStoresComeAndGoAmidSnapshots meets a quiesce at any stage of an open or
// close, and two snapshots at once. A mistake there hangs or aborts the process.
func TestStoresComeAndGoAmidSnapshots(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, mib)
	var (
		makers, users sync.WaitGroup
		done          atomic.Bool
	)
	for range 3 {
		users.Go(func() {
			d := storeio.NewDriver(1, true)
			defer d.Close()
			for !done.Load() {
				store, err := rbd.Open(options(image))
				if err == nil {
					err = errors.Join(d.Do(store, write(0, 1)), store.Close())
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for maker := range 2 {
		makers.Go(func() {
			for i := range 10 {
				var output bytes.Buffer
				if err := cluster.StartRBD(t, &output, "snap", "create", fmt.Sprintf("%s/%s@%d-%d", cephlab.Pool, image, maker, i)).Wait(); err != nil {
					t.Error(err, output.String())
				}
			}
		})
	}
	makers.Wait()
	done.Store(true)
	users.Wait()
}

func TestTwoSnapshotsAtOnceBothSucceed(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, mib)
	impatient, patient := openHolding(t, image, 100*time.Millisecond), open(t, image)
	s := startSlowSnapshot(t, image, impatient)
	r, value := s.hold(patient, 512)
	var output bytes.Buffer
	second := cluster.StartRBD(t, &output, "snap", "create", s.spec+"2")
	time.Sleep(2 * time.Second) // If it is not waiting by then, the test shows less.
	s.finish()
	if err := second.Wait(); err != nil {
		t.Fatal(err, output.String())
	}
	s.Wait()
	if r.Err != nil || s.blockOf(patient, 512) != value || cluster.Export(t, s.spec)[512] == value {
		t.Error("the held write is in the snapshot, or not in the image:", r.Err)
	}
	must(t, errors.Join(impatient.Close(), patient.Close()))
}
