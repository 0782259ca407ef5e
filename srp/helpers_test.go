package srp_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp/wire"
)

type (
	rig     = srptest.Rig
	config  = srptest.Config
	options = initiator.Options
	request = initiator.Request
	session = initiator.Channel
)

const block = srptest.BlockSize

var (
	keep    = options{KeepChannels: true}
	windows = options{Profile: initiator.Windows()}
)

func each(t *testing.T, test func(*rig)) { t.Helper(); srptest.Each(t, config{}, test) }

func login(r *rig) *session { r.Helper(); return r.Login(r.NewHost(), options{}) }

func dial(r *rig, host *memfabric.Host, opts options) (*session, error) {
	return r.Dial(host.Dialer(r.Device, 1), opts)
}

func noise(size int, seed byte) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func read(lun int, lba uint64, size int) request {
	return initiator.Read16(initiator.LUN(lun), lba, size/block, block)
}

func write(lun int, lba uint64, size int) request {
	return initiator.Write16(initiator.LUN(lun), lba, size/block, block)
}

func shaped(q request, form initiator.Form, pieceSize, listed int) request {
	q.Form, q.PieceSize, q.Listed = form, pieceSize, listed
	return q
}

// start submits a request whose buffer is full of noise.
func start(r *rig, c *session, q request) *initiator.Task {
	r.Helper()
	task, err := c.Start(r.Ctx(), q, noise(q.Length, 1))
	r.Must(err)
	return task
}

func await(r *rig, c *session, task *initiator.Task) initiator.Result {
	r.Helper()
	result, err := c.Await(r.Ctx(), task)
	r.Must(err)
	return result
}

func do(r *rig, c *session, q request, data []byte) initiator.Result {
	r.Helper()
	result, err := c.Do(r.Ctx(), q, data)
	r.Must(err)
	return result
}

// hold starts a request and returns once it, and nothing later, is stuck in its store.
func hold(r *rig, c *session, q request) *initiator.Task {
	r.Helper()
	rule := r.Stores[initiator.LUNNumber(q.LUN)].Hold(faultstore.Any)
	defer rule.Remove()
	task := start(r, c, q)
	r.Settle()
	if rule.Hits() != 1 {
		r.Fatalf("%d requests reached the store", rule.Hits())
	}
	return task
}

// wantQuiet requires that the channel is up and that none of its tasks has ended.
func wantQuiet(r *rig, c *session) {
	r.Helper()
	r.Settle()
	if task := c.Poll(); task != nil || c.Err() != nil {
		r.Fatalf("too early: %+v; the channel's error is %v", task, c.Err())
	}
}

func wantData(r *rig, c *session, q request, want []byte) {
	r.Helper()
	got := make([]byte, len(want))
	if result := do(r, c, q, got); result.Err() != nil || result.Residual != 0 || !bytes.Equal(got, want) {
		r.Fatalf("reading %d bytes: %v, residual %d, same data: %t", len(want), result.Err(), result.Residual, bytes.Equal(got, want))
	}
}

// wantWorking moves fresh data to the end of LUN 0 and back.
func wantWorking(r *rig, c *session) {
	r.Helper()
	const size = 16 << 10
	const lba = (srptest.DiskSize - size) / block
	data := make([]byte, size)
	r.Must(c.Read(r.Ctx(), 0, lba, block, data))
	data = noise(size, data[0]+1)
	r.Must(c.Write(r.Ctx(), 0, lba, block, data))
	wantData(r, c, read(0, lba, size), data)
}

func wantAllCredits(r *rig, c *session) {
	r.Helper()
	if c.Credits() != int(c.Grant().Credits) {
		r.Fatalf("%d credits of %d remain", c.Credits(), c.Grant().Credits)
	}
}

func wantSense(r *rig, result initiator.Result, key initiator.SenseKey, code initiator.SenseCode) {
	r.Helper()
	if result.Status != initiator.CheckCondition || !result.Sense.Is(key, code) {
		r.Fatalf("got %v, want %v %04x", result.Err(), key, code)
	}
}

func wantReject(r *rig, host *memfabric.Host, opts options, want wire.RejectReason) {
	r.Helper()
	_, err := dial(r, host, opts)
	if reject, ok := errors.AsType[*initiator.RejectError](err); !ok || reject.Reason != want || reject.Tag != opts.Profile.LoginTag {
		r.Fatalf("got %v, want the reject %q", err, want)
	}
}

func wantLogout(r *rig, c *session, want wire.LogoutReason) {
	r.Helper()
	err := c.AwaitEnd(r.Ctx())
	if logout, ok := errors.AsType[*initiator.LogoutError](err); !ok || logout.Reason != want {
		r.Fatalf("got %v, want the logout %q", err, want)
	}
}

// wantBroken requires that a command on the channel finds it disconnected.
func wantBroken(r *rig, c *session) {
	r.Helper()
	if err := c.Ready(r.Ctx(), 0); !errors.Is(err, initiator.ErrDisconnected) {
		r.Fatalf("got %v, want a disconnection", err)
	}
}

func wantChannels(r *rig, want int) {
	r.Helper()
	if got, conns := len(r.Status().Channels), r.Device.Usage().Conns; got != want || conns != want {
		r.Fatalf("%d channels and %d connections are open, want %d", got, conns, want)
	}
}

// wantEmpty requires that the target holds nothing.
func wantEmpty(r *rig) {
	r.Helper()
	if status, usage := r.Status(), r.Device.Usage(); status.Memory != 0 || usage != (memfabric.Usage{}) {
		r.Fatalf("the target counts %d bytes, and the device holds %+v", status.Memory, usage)
	}
}

func wantLogged(r *rig, texts ...string) {
	r.Helper()
	r.Settle()
	for _, text := range texts {
		if !strings.Contains(r.Logged(), text) {
			r.Errorf("the log lacks %q", text)
		}
	}
}
