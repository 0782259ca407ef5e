package srp

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// A target that starts, or takes over from another process, listens before it has its disks. A
// host waits about a minute for the answer to a login, and its I/O waits with it, whereas a refusal
// costs Linux a reconnect_delay, and Windows one of its three tries.

const (
	// startHold is the longest that a login waits for AcceptLogins.
	startHold = 30 * time.Second
	// maxWaiting is how many logins wait for it at once.
	maxWaiting = 4096
	// handoverFormat is the version of handover.
	handoverFormat = 1
)

// handover is what a target leaves to its successor. It travels as a gob, so its fields, and
// those of the types in it, are matched by name.
type handover struct {
	Format   int
	Nexuses  []nexusRecord
	Refusals []Refusal
	Serial   uint64
	Logins   uint64
	Refused  map[Cause]uint64
	Stats    map[scsi.StatsKey]*scsi.Stats
	Stalls   Stalls
}

type nexusRecord struct {
	ID        scsi.NexusID
	Peer      Peer
	LastLogin uint64
	// Device and Port are where it is logged in, if it is.
	Device string
	Port   int
	Lost   *LostPath
	SCSI   []byte
}

// Snapshot gives done the target's nexuses and counters, in a versioned form that
// Restore reads. Pause its scsi.Server first, and stop the fabric's listeners.
func (t *Target) Snapshot(done func([]byte)) {
	t.Status(func(status Status) {
		h := handover{
			Format: handoverFormat, Refusals: status.Refusals, Serial: t.lastSerial,
			Logins: status.Logins, Refused: status.Refused, Stats: status.Stats, Stalls: status.Stalls,
		}
		for _, stats := range h.Stats {
			stats.InFlight, stats.Overdue = 0, 0
		}
		for _, n := range t.nexuses.all {
			record := nexusRecord{ID: n.id, Peer: n.peer, LastLogin: n.lastLogin, Lost: n.lost, SCSI: n.scsi.Snapshot()}
			if live := n.live(); len(live) > 0 {
				record.Device, record.Port = live[0].pollerRecord.device.info.Name, live[0].request.Port
			} else if n.awaited != nil {
				record.Device, record.Port = n.awaited.Device, n.awaited.Port
			}
			h.Nexuses = append(h.Nexuses, record)
		}
		var data bytes.Buffer
		if err := gob.NewEncoder(&data).Encode(h); err != nil {
			panic(err)
		}
		done(data.Bytes())
	})
}

// Restore has AcceptLogins go on from another target's Snapshot. It is for a target with Options.HoldLogins.
func (t *Target) Restore(snapshot []byte) error {
	var h handover
	if err := gob.NewDecoder(bytes.NewReader(snapshot)).Decode(&h); err != nil {
		return fmt.Errorf("the snapshot of the target cannot be read: %w", err)
	}
	if h.Format != handoverFormat {
		return fmt.Errorf("the snapshot of the target has format %d, and this program reads format %d", h.Format, handoverFormat)
	}
	t.mail.Post(func() { t.inherited = &h })
	return nil
}

// AcceptLogins ends Options.HoldLogins. Set the policy first.
func (t *Target) AcceptLogins() {
	t.mail.Post(func() {
		if t.inherited != nil {
			t.restore(t.inherited)
		}
		waiting := t.waiting
		t.inherited, t.waiting, t.starting = nil, nil, false
		for _, conn := range waiting {
			t.loginOrPark(conn)
		}
	})
}

func (t *Target) restore(h *handover) {
	t.lastSerial += h.Serial
	t.history.logins += h.Logins
	for cause, count := range h.Refused {
		t.history.refused[cause] += count
	}
	maps.DeleteFunc(h.Stats, func(_ scsi.StatsKey, stats *scsi.Stats) bool { return stats == nil })
	t.addToHistory(&counters{stats: h.Stats, stalls: h.Stalls})
	for i := range h.Refusals {
		t.refusals = append(t.refusals, &h.Refusals[i])
	}
	for _, record := range h.Nexuses {
		t.restoreNexus(record)
	}
}

func (t *Target) restoreNexus(record nexusRecord) {
	host, _ := t.policy.hostFor(record.Peer)
	if host == nil || t.nexuses.find(record.ID, host.Name) != nil {
		// It will not be back, so it must not keep a RESERVE.
		t.loseEverywhere(record.ID)
		return
	}
	n := &nexus{id: record.ID, host: host.Name, peer: record.Peer, lastLogin: record.LastLogin}
	n.scsi = t.opts.Server.NewNexus(n.id, n.host, t.policy.lunsOf(n.peer, host))
	if err := n.scsi.Restore(record.SCSI); err != nil {
		t.opts.Log.WithField("host", n.host).WithField("reason", err.Error()).Warn("the host is told of a power-on")
	}
	t.nexuses.add(n)
	if record.Lost != nil {
		n.lost = record.Lost
		t.nexuses.lost++
	}
	if record.Device != "" {
		n.awaited = &record
		t.after(settleTime, func() { t.loseIfAbsent(n) })
	}
}

// loseEverywhere ends what a nexus that the target does not have holds of any disk.
func (t *Target) loseEverywhere(id scsi.NexusID) {
	for _, host := range t.policy.Hosts {
		for _, mapping := range host.LUNs {
			if holder := mapping.Disk.Reservations().ReservedBy; holder != nil && *holder == id {
				mapping.Disk.LosePorts(func(scsi.PortID) bool { return true }, func(error) {})
			}
		}
	}
}

// loseIfAbsent is for a nexus that was logged in to the target's predecessor.
func (t *Target) loseIfAbsent(n *nexus) {
	was := n.awaited
	n.awaited = nil
	if was == nil || t.nexuses.find(n.id, n.host) != n {
		return
	}
	n.scsi.Lost()
	if n.lost == nil {
		n.lost = &LostPath{
			Peer: n.peer, Nexus: n.id, Device: was.Device, Port: was.Port,
			Since: t.now().Add(-settleTime), Reason: "the host did not come back after an upgrade",
		}
		t.nexuses.lost++
	}
}

// connect takes a login from the fabric.
func (t *Target) connect(conn Conn) {
	switch {
	case !t.starting:
		t.loginOrPark(conn)
	case len(t.waiting) >= maxWaiting:
		t.refuseEarly(conn)
	default:
		t.waiting = append(t.waiting, conn)
		t.after(startHold, func() { t.dropWaiting(func(other Conn) bool { return other == conn }) })
	}
}

// dropWaiting refuses the logins that wait for AcceptLogins, and that match accepts.
func (t *Target) dropWaiting(match func(Conn) bool) {
	t.waiting = slices.DeleteFunc(t.waiting, func(conn Conn) bool {
		if !match(conn) {
			return false
		}
		t.refuseEarly(conn)
		return true
	})
}

func (t *Target) refuseEarly(conn Conn) {
	c := &connection{conn: conn, request: conn.Request()}
	_, _ = t.identify(c) // Whatever else is wrong with it, this is the reason.
	t.refuseLogin(c, refuse(CauseResources, wire.RejectNoResources, "the target has not opened its disks yet"))
}
