package scsi_test

import (
	"runtime"
	"testing"

	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

var tapeRelease = scsitest.Request{CDB: unhex("17 00000000 00")}

// A host that goes on appending after another has rewound its tape would overwrite all of it.
func TestAnotherHostsRewindGivesNoHostItsPlaceBack(t *testing.T) {
	for name, last := range map[string]scsitest.Request{"rewind": tapeRewind, "unload": tapeUnload} {
		t.Run(name, func(t *testing.T) {
			r := newDriveRig(t, passthru.Tape)
			r.a.Must(tapeWrite(1))
			r.a.Must(tapeRelease)
			r.b.Attentions(0)
			r.b.Must(last)
			r.b.Must(tapeRelease)
			if name == "rewind" {
				r.wantLost(r.a)
			} else { // The next tape is at its beginning for everyone.
				r.a.Attentions(0)
				r.a.Must(tapeWrite(2))
			}
		})
	}
}

func TestLostPlaceOutlastsAnUpgrade(t *testing.T) {
	old := newDriveRig(t, passthru.Tape)
	old.a.Must(tapeWrite(1))
	old.drive.says(fixedSense(6, 0x29, 0), nil)
	old.a.Attentions(0)

	r := newDriveRig(t, passthru.Tape) // The reset has left the tape at its beginning.
	if err := r.a.Host.Nexus.Restore(old.a.Host.Nexus.Snapshot()); err != nil {
		t.Fatal(err)
	}
	r.wantLost(r.a)
}

// A drive that has just been switched on may say that it is empty, and then load the tape that it had.
func TestDriveThatComesBackEmptyHasStillLostThePosition(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	r.a.Must(tapeWrite(1))
	r.a.Host.Nexus.Lost()
	r.serve(nil)
	r.drive = &fakeDrive{Store: r.drive.Store, about: r.drive.about}
	r.serve(r.drive)
	r.wantLost(r.b)
}

func TestWriterLearnsOfAFailedWriteThatAnotherWasToldOf(t *testing.T) {
	r := newDriveRig(t, passthru.Tape)
	r.a.Must(tapeWrite(1))
	r.a.Must(tapeRelease)
	r.b.Attentions(0)
	deferred := fixedSense(3, 0x0c, 0)
	deferred[0] = 0x71
	r.drive.says(deferred, nil)
	r.b.Do(scsitest.TestUnitReady())
	r.wantLost(r.a)
}

func TestWriteThatIsAbortedWhileTheDriveIsAskedIsNotSent(t *testing.T) {
	r := newDriveRig(t, passthru.Tape, func(r *driveRig) { r.drive.about.Empty = false })
	asked, answer := make(chan struct{}), make(chan struct{})
	r.drive.then(func(c passthru.Command) (passthru.Reply, error) {
		close(asked)
		<-answer
		return passthru.Reply{Moved: copy(c.Data, []byte{0x80, 19: 0})}, nil
	})
	write := r.a.Start(tapeWrite(1))
	r.Await(asked, "the question")
	r.a.Manage(scsi.AbortTask, 0, write.Tag).Await()
	close(answer)
	for r.disk.DeviceUse().Command != "" {
		runtime.Gosched()
	}
	if sent := r.drive.sent(); len(sent) != 1 {
		t.Errorf("the drive got %d commands", len(sent))
	}
}
