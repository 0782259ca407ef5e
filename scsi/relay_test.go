package scsi_test

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"

	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

func TestDeviceGetsCommandsInOrder(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	first := tapeWrite(1)
	first.HoldData = true
	slow := r.a.Start(first)
	overtaking := tapeWrite(2).As(scsi.HeadOfQueue)
	overtaking.Immediate = true
	later := []*scsitest.Command{r.a.Host.Open(1).Start(overtaking), r.a.Start(tapeWrite(3))}
	r.Settle()
	slow.Deliver()
	for _, c := range append(later, slow) {
		if got := c.Await(); !got.Good() {
			t.Fatal(got)
		}
	}
	var tape []byte
	for _, c := range r.drive.sent() {
		tape = append(tape, c.Data...)
	}
	if !bytes.Equal(tape, []byte{1, 2, 3}) {
		t.Errorf("the tape has %v", tape)
	}
}

func TestDeviceAnswersForItself(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	shortBlock := append(fixedSense(0x20, 0, 0), make([]byte, 96-18)...)
	shortBlock[7], shortBlock[91] = 88, 0x55
	r.drive.says(shortBlock, []byte("short"))
	got := r.a.Do(tapeRead(4096))
	if got.Status != scsi.StatusCheckCondition || string(got.Data) != "short" || len(got.Sense) != 92 || got.Sense[7] != 84 || got.Sense[91] != 0x55 {
		t.Errorf("a short block gave %v, data %q and sense % x", got, got.Data, got.Sense)
	}
	r.drive.says(fixedSense(0x4d, 0, 2), []byte{1})
	if got := r.a.Do(tapeWrite(1, 2, 3)); got.Code() != 0x0d0002 || got.Received != 1 {
		t.Errorf("the end of the tape gave %v, with %d bytes taken", got, got.Received)
	}
	r.drive.says(nil, unhex("00 ffffff 0001"))
	if got := r.a.Must(scsitest.Request{CDB: unhex("05 00000000 00"), In: 6}); binary.BigEndian.Uint32(got) != driveLimit {
		t.Errorf("the block limits are % x", got)
	}
}

func TestWhatCannotBeSentWholeIsRefused(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	r.refuses(r.a, tapeRead(driveLimit+1), 0x052400)
	r.refuses(r.a, scsitest.Request{CDB: unhex("01 00000000 04")}, 0x052400)
	r.refuses(r.a, scsitest.Request{CDB: unhex("7f")}, 0x052000)
	read, write := tapeRead(100), tapeWrite(1, 2, 3)
	read.In, write.Out = 60, write.Out[:1]
	if in, out := r.refuses(r.a, read, 0x050e03), r.refuses(r.a, write, 0x050e03); in.InOverflow != 40 || out.OutOverflow != 2 {
		t.Errorf("the overflows are %d and %d", in.InOverflow, out.OutOverflow)
	}
	r.a.Must(tapeRead(driveLimit))
}

func TestOneHostHasATape(t *testing.T) {
	for name, letGo := range map[string]func(*driveRig){
		"RELEASE":      func(r *driveRig) { r.a.Must(scsitest.Request{CDB: unhex("17 00000000 00")}) },
		"a lost nexus": func(r *driveRig) { r.a.Host.Nexus.Lost() },
		"no mapping":   func(r *driveRig) { r.a.Host.Nexus.SetLUNs(nil, func() {}) },
		"a reset":      func(r *driveRig) { r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await() },
		"the operator": func(r *driveRig) { r.disk.ClearReservations(func(error) {}) },
		"a reservation": func(r *driveRig) {
			r.b.Do(scsitest.ReserveIn(0)) // It takes the unit attention.
			r.b.Must(scsitest.ReserveOut(scsitest.Register, 0, 0, 7))
			r.b.Must(scsitest.ReserveOut(scsitest.Reserve, scsitest.ExclusiveAccess, 7, 0))
			r.conflicts(r.a, tapeWrite(1))
			r.refuses(r.b, tapeWrite(1), sequenceError)
			r.b.Host.Nexus.Lost()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDriveRig(t, passthru.Tape)
			r.a.Must(tapeWrite(1))
			for _, request := range []scsitest.Request{scsitest.TestUnitReady(), tapeRewind, {CDB: unhex("16 00000000 00")}} {
				r.conflicts(r.b, request)
			}
			if use := r.disk.DeviceUse(); use.Holder != "a" || !use.MidTape {
				t.Errorf("the use is %+v", use)
			}
			letGo(r)
			r.Settle()
			r.wantLost(r.b)
		})
	}
}

func TestTapeChangesHandsAtItsBeginning(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	r.a.Must(tapeWrite(1))
	r.a.Must(scsitest.Request{CDB: unhex("17 00000000 00")})
	r.a.Must(tapeWrite(2)) // Some drivers release at each close, and append later.
	r.a.Must(tapeUnload)
	r.a.Must(scsitest.Request{CDB: unhex("1e 00000000 00")})
	r.b.Attentions(0)
	r.b.Must(tapeWrite(3))
	r.conflicts(r.a, tapeWrite(4))
}

func TestLostPositionStopsReadsAndWrites(t *testing.T) {
	for name, lose := range map[string]func(*driveRig){
		"a failed command": func(r *driveRig) {
			r.drive.fails()
			if got := r.a.Do(tapeWrite(2)); got.Code() != 0x040800 || len(r.drive.sent()) != 1 {
				r.t.Errorf("got %v, or the command was sent again", got)
			}
		},
		"a closed channel": func(r *driveRig) {
			r.Await(r.a.Close(), "the close")
			r.a = r.a.Host.Open(0)
		},
		"an aborted write that waited": func(r *driveRig) {
			write := tapeWrite(2)
			write.HoldData = true
			r.a.Manage(scsi.AbortTask, 0, r.a.Start(write).Tag).Await()
		},
		"a reset of the drive, which then reloads": func(r *driveRig) {
			r.drive.says(fixedSense(6, 0x29, 0), nil)
			r.drive.says(fixedSense(6, 0x28, 0), nil)
		},
		"a reopened drive": func(r *driveRig) {
			r.serve(nil)
			r.refuses(r.a, tapeWrite(2), 0x020403)
			r.drive = &fakeDrive{Store: r.drive.Store, about: r.drive.about}
			r.drive.about.Empty = false
			r.serve(r.drive)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDriveRig(t, passthru.Tape)
			r.a.Must(tapeWrite(1))
			r.drive.sent()
			lose(r)
			r.wantLost(r.a)
		})
	}
}

func TestDriveIsAskedWhereALoadedTapeIs(t *testing.T) {
	for name, c := range map[string]struct {
		sense, position []byte
		want            scsitest.Code
	}{
		"at the beginning":     {nil, []byte{0x80, 19: 0}, 0},
		"in the middle":        {nil, []byte{7: 9, 19: 0}, sequenceError},
		"in another partition": {nil, []byte{0x80, 1, 19: 0}, sequenceError},
		"it cannot tell":       {fixedSense(5, 0x20, 0), nil, sequenceError},
		"it has news":          {fixedSense(6, 0x2a, 1), nil, 0x062a01},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDriveRig(t, passthru.Tape, func(r *driveRig) { r.drive.about.Empty = false })
			r.drive.says(c.sense, c.position)
			got := r.a.Do(tapeWrite(1))
			if written := len(r.drive.sent()) == 2; got.Code() != c.want || written != (c.want == 0) {
				t.Errorf("got %v, and written is %t; want %v", got, written, c.want)
			}
		})
	}
}

func TestHungDeviceHoldsNothingUp(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	entered, release := r.drive.hangs(t)
	hung, behind := r.a.Start(tapeWrite(1)), r.a.Start(tapeWrite(2))
	r.Await(entered, "the write")
	r.a.Must(scsitest.Request{CDB: unhex("a0 00 00 000000 00000100 00 00"), In: 256})
	if got := r.b.Must(scsitest.Request{CDB: unhex("12 00 00 0024 00"), In: 36}); got[0] != 1 || got[3] != 2 || got[5] != 0 {
		t.Errorf("the INQUIRY data is % x", got)
	}
	r.b.Must(scsitest.Inquiry(0x80))
	r.conflicts(r.b, scsitest.TestUnitReady())
	r.serve(r.drive)

	r.a.Manage(scsi.AbortTaskSet, 0, 0).Await()
	if use := r.disk.DeviceUse(); hung.Await().Good() || behind.Await().Good() || !use.Abandoned || use.Command != "WRITE(6)" {
		t.Errorf("after the abort: %v, %v and %+v", hung.Await(), behind.Await(), use)
	}
	r.refuses(r.a, tapeRewind, 0x062903)
	r.refuses(r.a, tapeRewind, 0x020407)
	release()
	for r.disk.DeviceUse().Command != "" {
		runtime.Gosched()
	}
	r.refuses(r.a, tapeWrite(3), sequenceError)
}

func TestChangerIsSharedAndTellsEveryHost(t *testing.T) {
	r := newDriveRig(t, passthru.Changer)
	move := scsitest.Request{CDB: unhex("a5 00 0001 0020 0010 0000 00 00")}
	r.a.Must(move)
	r.b.Must(move)
	r.drive.says(fixedSense(6, 0x28, 1), nil)
	if a, b := r.a.Attentions(0), r.b.Attentions(0); !slices.Equal(a, []scsitest.Code{0x062801}) || !slices.Equal(b, []scsitest.Code{0x062800}) {
		t.Errorf("the hosts were told %v and %v", a, b)
	}
	r.a.Must(scsitest.Request{CDB: unhex("16 00000000 00")})
	r.conflicts(r.b, move)
}

func TestReadOnlyDevice(t *testing.T) {
	r := newDriveRig(t, passthru.Tape, func(r *driveRig) { r.config.ReadOnly = true })
	for _, request := range []scsitest.Request{
		tapeWrite(1), {CDB: unhex("10 00 000001 00")}, {CDB: unhex("19 01 000000 00")}, {CDB: unhex("04 00000000 00")}, {CDB: unhex("c7")},
		{CDB: unhex("15 10 0000 0c 00"), Out: unhex("00000000 1106 010000000000")},
	} {
		r.refuses(r.a, request, 0x072700)
	}
	r.a.Must(scsitest.Request{CDB: unhex("15 10 0000 0c 00"), Out: unhex("00001008 0000000000000200")})
	r.a.Must(tapeRewind)
	r.a.Must(tapeRead(10))
	r.drive.says(nil, unhex("03 00 10 00"))
	if got := r.a.Must(scsitest.Request{CDB: unhex("1a 00 00 00 04 00"), In: 4}); got[2] != 0x90 {
		t.Errorf("the mode header is % x", got)
	}
}

func TestMissingDeviceIsNoDisk(t *testing.T) {
	r := newDriveRig(t, passthru.Tape, func(r *driveRig) { r.config.Store = nil })
	if got := r.a.Must(scsitest.Request{CDB: unhex("12 00 00 0024 00"), In: 36}); got[0] != 0x3f {
		t.Errorf("the peripheral byte is %#x", got[0])
	}
	r.serve(r.drive)
	if got := r.a.Attentions(0); !slices.Equal(got, []scsitest.Code{0x062900, 0x063f0e}) {
		t.Errorf("the host was told %v", got)
	}
}

func TestLongReadOfADiscGoesInPieces(t *testing.T) {
	r := newDriveRig(t, passthru.Optical)
	r.drive.says(nil, bytes.Repeat([]byte{1}, driveLimit))
	r.drive.says(nil, bytes.Repeat([]byte{2}, 2048))
	data := r.a.Must(scsitest.Request{CDB: scsitest.BlockCDB(0x28, 0, 100, 33), In: driveLimit + 2048})
	sent := r.drive.sent()
	if len(data) != driveLimit+2048 || data[driveLimit-1] != 1 || data[driveLimit] != 2 || len(sent) != 2 ||
		!bytes.Equal(sent[0].CDB, scsitest.BlockCDB(0x28, 0, 100, 32)) || !bytes.Equal(sent[1].CDB, scsitest.BlockCDB(0x28, 0, 132, 1)) {
		t.Errorf("got %d bytes from %d commands", len(data), len(sent))
	}
}

// Whatever a host sends and a drive says, the command is answered, and reaches the drive at most once.
func FuzzRelay(f *testing.F) {
	f.Add(uint8(0), unhex("08 00 000010 00"), uint16(16), false, fixedSense(0x20, 0, 0), []byte("data"))
	f.Add(uint8(0), unhex("05"), uint16(6), false, []byte{}, unhex("00 000000 0001"))
	f.Add(uint8(1), unhex("55 10 0000000000 0008"), uint16(8), true, append(unhex("72 06 29 00 000000 ff 01 7f"), make([]byte, 100)...), []byte{})
	f.Add(uint8(2), unhex("03 00 0000 12"), uint16(18), false, []byte{}, fixedSense(6, 0x28, 0))
	f.Fuzz(func(t *testing.T, kind uint8, cdb []byte, size uint16, out bool, sense, data []byte) {
		r := newDriveRig(t, []passthru.Type{passthru.Tape, passthru.Changer, passthru.Optical}[kind%3], func(r *driveRig) { r.config.ReadOnly = kind > 127 })
		request := scsitest.Request{CDB: cdb, In: int(size)}
		if out {
			request.In, request.Out = 0, append(slices.Clone(data), make([]byte, size)...)[:size]
		}
		if len(sense) == 0 {
			sense = nil
		}
		r.drive.says(sense, data)
		got := r.a.Do(request)
		if sent := r.drive.sent(); len(sent) > 1 || len(got.Sense) > 92 || got.Received > len(request.Out) {
			t.Errorf("%d commands were sent; the result is %+v", len(sent), got)
		}
	})
}
