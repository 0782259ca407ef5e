// Package handover is the protocol by which a running daemon leaves its work to a new process.
//
//	old                                      new
//	starts the program ────── Offer ───────▶ checks the configuration and the state
//	flushes the stores ◀───── Checked ──────
//	stops listening ───────── Listen ──────▶ listens, and holds logins
//	pauses all commands, ◀─── Listening ────
//	drains and flushes ────── Snapshot ────▶ reads it
//	tells systemd ◀────────── Ready ────────
//	═════════════════════════ Commit ══════▶
//	logs the hosts out,
//	closes all it has ─────── Released ────▶ opens the disks, and answers the logins
//	answers the operator ◀─── Serving ──────
//
// Until Commit the new process writes nothing, and the old one can serve on. After it the old
// one never lets a command run again, and the new one needs nothing more of it but its end.
package handover

import (
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// Format is the version of the messages. They are gobs, so fields are matched by name, also those
// of other packages' types, and one that a side lacks is left out or zero. A release must read the
// formats of all releases before it; testdata has a hand-over in each.
const Format = 1

// Step names a message.
type Step string

// The messages, in their order. Failed can take the place of any of the new process's.
const (
	StepOffer     Step = "offer"
	StepChecked   Step = "checked"
	StepListen    Step = "listen"
	StepListening Step = "listening"
	StepSnapshot  Step = "snapshot"
	StepReady     Step = "ready"
	StepCommit    Step = "commit"
	StepReleased  Step = "released"
	StepServing   Step = "serving"
	StepFailed    Step = "failed"
)

// Message has the part that its Step needs.
type Message struct {
	Step     Step
	Offer    *Offer
	Snapshot *Snapshot
	// PID and Version are the new process's, with StepChecked.
	PID     int
	Version string
	// Report comes with StepServing.
	Report admin.Report
	// Error comes with StepFailed. Rejected says that the configuration is at fault.
	Error    string
	Rejected bool
}

// Offer is what does not change during a hand-over. Its descriptors are the lock of the daemon's own
// directory, the admin socket, the metrics' listener if Config has one, the link's listener if it has a
// pair, the state directory's lock if the machine is Active, and then the stores of Disks.
type Offer struct {
	PID         int
	Version     string
	Config      *config.Config
	IDExt, GUID uint64
	Disks       []disk.Bequest
	// Active is set by the active machine of a pair.
	Active bool
	// FirstPath is the add_target line that has no initiator_ext, if there has been one.
	FirstPath string
	// InUse has the lines, all without initiator_ext, by which hosts may be logged in.
	InUse []string
	// LoggedIn has the initiators that are.
	LoggedIn []srp.Peer
}

// Descriptors returns how many come with the offer.
func (o *Offer) Descriptors() int {
	count := 2
	for _, present := range []bool{o.Config.Metrics != "", o.Config.Pair.Enabled(), o.Active} {
		if present {
			count++
		}
	}
	for _, bequest := range o.Disks {
		if bequest.HasStore {
			count++
		}
	}
	return count
}

// Snapshot is what hosts change.
type Snapshot struct {
	// Reservations are by the disk's name.
	Reservations map[string]scsi.ReservationDocument
	// Target is from srp.Target.Snapshot.
	Target []byte
}
