package scsi_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// fakeDrive answers GOOD unless it is given another answer, and lists what it is sent.
type fakeDrive struct {
	backing.Store
	about passthru.Description

	mu     sync.Mutex
	got    []passthru.Command
	script []func(passthru.Command) (passthru.Reply, error)
}

func (f *fakeDrive) Description() *passthru.Description { return &f.about }

func (f *fakeDrive) Do(c passthru.Command) (passthru.Reply, error) {
	f.mu.Lock()
	f.got = append(f.got, passthru.Command{CDB: c.CDB, Data: slices.Clone(c.Data), Out: c.Out})
	answer := func(c passthru.Command) (passthru.Reply, error) { return passthru.Reply{Moved: len(c.Data)}, nil }
	if len(f.script) > 0 {
		answer, f.script = f.script[0], f.script[1:]
	}
	f.mu.Unlock()
	return answer(c)
}

func (f *fakeDrive) then(answer func(passthru.Command) (passthru.Reply, error)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.script = append(f.script, answer)
}

// says has the next command return data, with CHECK CONDITION if there is sense.
func (f *fakeDrive) says(sense, data []byte) {
	f.then(func(c passthru.Command) (passthru.Reply, error) {
		reply := passthru.Reply{Sense: slices.Clone(sense), Moved: copy(c.Data, data)}
		if sense != nil {
			reply.Status = passthru.CheckCondition
		}
		return reply, nil
	})
}

func (f *fakeDrive) fails() {
	f.then(func(passthru.Command) (passthru.Reply, error) { return passthru.Reply{}, errors.New("timed out") })
}

// hangs holds the next command until release. entered is closed when that has arrived.
func (f *fakeDrive) hangs(t testing.TB) (entered chan struct{}, release func()) {
	entered, gate := make(chan struct{}), make(chan struct{})
	f.then(func(c passthru.Command) (passthru.Reply, error) {
		close(entered)
		<-gate
		return passthru.Reply{Moved: len(c.Data)}, nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return entered, release
}

// sent returns the commands since the last call.
func (f *fakeDrive) sent() []passthru.Command {
	f.mu.Lock()
	defer f.mu.Unlock()
	got := f.got
	f.got = nil
	return got
}

// driveRig is a pass-through disk at LUN 0 of hosts "a" and "b", on two lanes.
type driveRig struct {
	*scsitest.Target
	t      testing.TB
	config scsi.DiskConfig
	disk   *scsi.Disk
	drive  *fakeDrive
	a, b   *scsitest.Conn
}

const driveLimit = 64 << 10

// newDriveRig has a drive that was empty when it was opened, so that a tape in it is at its beginning.
func newDriveRig(t testing.TB, kind passthru.Type, options ...func(*driveRig)) *driveRig {
	r := &driveRig{Target: scsitest.New(t, scsitest.Options{Lanes: 2, NoRing: true}), t: t}
	r.drive = &fakeDrive{Store: r.RAM(512), about: passthru.Description{
		Type: kind, MaxTransfer: driveLimit, Empty: true,
		Inquiry: []byte{byte(kind), 0x80, 6, 0x22, 31, 0x10, 35: 0}, Pages: map[byte][]byte{0x80: {byte(kind), 0x80, 0, 1, 'S'}},
	}}
	r.config = scsi.DiskConfig{Store: r.drive, BlockSize: 512, Passthrough: true}
	for _, option := range options {
		option(r)
	}
	r.disk = r.Disk("tape", r.config)
	r.a, r.b = r.Host("a", r.disk).Connect(0, 1), r.Host("b", r.disk).Connect(1, 1)
	r.drive.sent()
	return r
}

func (r *driveRig) serve(store backing.Store) {
	r.t.Helper()
	r.config.Store = store
	done := make(chan struct{})
	if err := r.disk.Configure(r.config, func() { close(done) }); err != nil {
		r.t.Fatal(err)
	}
	r.Await(done, "the configuration")
}

// refuses checks that the command ends with that sense, and never reaches the device.
func (r *driveRig) refuses(c *scsitest.Conn, request scsitest.Request, want scsitest.Code) scsitest.Result {
	r.t.Helper()
	r.drive.sent()
	got := c.Do(request)
	if sent := r.drive.sent(); got.Code() != want || len(sent) != 0 {
		r.t.Fatalf("CDB % x: got %v, and the device %d commands; want %v and none", request.CDB, got, len(sent), want)
	}
	return got
}

func (r *driveRig) conflicts(c *scsitest.Conn, request scsitest.Request) {
	r.t.Helper()
	if got := r.refuses(c, request, 0); got.Status != scsi.StatusReservationConflict {
		r.t.Fatalf("CDB % x: got %v, want a conflict", request.CDB, got)
	}
}

// wantLost checks that the host is told of a reset, and can neither read nor write until it rewinds.
func (r *driveRig) wantLost(c *scsitest.Conn) {
	r.t.Helper()
	if told := c.Attentions(0); !slices.ContainsFunc(told, func(code scsitest.Code) bool { return code>>8 == 0x0629 }) {
		r.t.Fatalf("the host was told %v, and of no reset", told)
	}
	r.refuses(c, tapeWrite(1), sequenceError)
	r.refuses(c, tapeRead(1), sequenceError)
	c.Must(tapeRewind)
	c.Must(tapeWrite(1))
}

const sequenceError scsitest.Code = 0x052c00

var (
	tapeRewind = scsitest.Request{CDB: unhex("01 00000000 00")}
	tapeUnload = scsitest.Request{CDB: unhex("1b 00000000 00")}
)

func tapeRead(size int) scsitest.Request {
	return scsitest.Request{CDB: []byte{0x08, 0, byte(size >> 16), byte(size >> 8), byte(size), 0}, In: size}
}

func tapeWrite(data ...byte) scsitest.Request {
	return scsitest.Request{CDB: []byte{0x0a, 0, byte(len(data) >> 16), byte(len(data) >> 8), byte(len(data)), 0}, Out: data}
}

func fixedSense(key, code, qualifier byte) []byte {
	return []byte{0x70, 0, key, 7: 10, 12: code, qualifier, 17: 0}
}
