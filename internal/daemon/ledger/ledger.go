// Package ledger keeps a LUN from passing to another disk under a host that may still
// hold the old one.
//
// A host goes on writing to a device whose LUN has come to lead elsewhere, also after
// it has logged in again, and a target cannot see when it has deleted the device. So the
// ledger remembers the last disk that each initiator was shown at each LUN, across
// restarts, and shows it no other there until the operator says so.
package ledger

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// MaxInitiators is how many are remembered. Beyond it, those that logged in longest ago are forgotten.
const MaxInitiators = 16384

// Offer is the disk at each LUN of a host. An empty ID is one that is not known yet.
type Offer map[scsi.LUN]state.SeenDisk

// Clash is a LUN that would pass to another disk.
type Clash struct {
	Host     string
	LUN      scsi.LUN
	Old, New string // the names of the disks
}

// key tells initiators apart as a nexus does, but across the target's ports.
type key struct {
	portID wire.PortID
	origin srp.Rule // only where the port ID holds no GUID, as on iWARP
}

func keyOf(peer srp.Peer) key {
	k := key{portID: peer.Initiator}
	if _, guid := peer.Initiator.Halves(); guid == 0 {
		k.origin = peer.Rule()
	}
	return k
}

type initiator struct {
	peer      srp.Peer
	lastLogin time.Time
	// luns is replaced and never changed, since initiators and saves share it.
	luns map[uint16]state.SeenDisk
	// withheld is what its last Show left out.
	withheld []Clash
	// channels is how many it may need to reconnect.
	channels int
}

// Ledger is safe for concurrent use. Only Open, Share, Unshare, Save and Close wait for the state directory.
type Ledger struct {
	dir *state.Dir
	log logrus.FieldLogger
	// upgraded is when the directory was taken over from the first release, if this run did that.
	upgraded time.Time

	changed chan struct{} // wakes keepSaved
	closing chan struct{}
	saving  sync.Mutex // keeps saves in order; taken before mu
	shared  *state.Dir // of a pair, while this machine is active; under saving

	mu         sync.Mutex
	initiators map[key]*initiator
	dirty      bool
	failure    error // of the last save
}

// Open reads the ledger, and saves its changes until Close.
func Open(dir *state.Dir, log logrus.FieldLogger) (*Ledger, error) {
	l, err := Inspect(dir)
	if err != nil {
		return nil, err
	}
	l.log = log
	l.noteUpgrade()
	go l.keepSaved()
	return l, nil
}

// Inspect reads the ledger, only to look for Clashes.
func Inspect(dir *state.Dir) (*Ledger, error) {
	saved, err := dir.Initiators()
	if err != nil {
		return nil, err
	}
	l := &Ledger{dir: dir, changed: make(chan struct{}, 1), closing: make(chan struct{}), initiators: map[key]*initiator{}}
	for _, in := range saved {
		known := initiatorOf(in)
		l.initiators[keyOf(known.peer)] = known
	}
	return l, nil
}

// Show notes that an initiator of host is about to see offer, and returns the LUNs that it must not see.
func (l *Ledger) Show(peer srp.Peer, host string, offer Offer) (withheld []Clash) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.showLocked(peer, host, offer, nil)
}

// ShowMore is Show for one LUN beyond the last offer, and reports whether the initiator may see it.
func (l *Ledger) ShowMore(peer srp.Peer, host string, lun scsi.LUN, disk state.SeenDisk) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	var before []Clash
	if in := l.initiators[keyOf(peer)]; in != nil {
		before = slices.Clone(in.withheld)
	}
	return !slices.ContainsFunc(l.showLocked(peer, host, Offer{lun: disk}, before), func(c Clash) bool { return c.LUN == lun })
}

// showLocked adds to withheld.
func (l *Ledger) showLocked(peer srp.Peer, host string, offer Offer, withheld []Clash) []Clash {
	in := l.initiators[keyOf(peer)]
	if in == nil {
		l.makeRoomLocked()
		in = &initiator{channels: l.strangersChannels()}
		l.initiators[keyOf(peer)] = in
	}
	news := map[uint16]state.SeenDisk{}
	for lun, disk := range offer {
		switch old, seen := in.luns[uint16(lun)]; {
		case disk.ID == "": // It is not ready, and is offered again before it is.
		case seen && old.ID != disk.ID:
			withheld = append(withheld, Clash{Host: host, LUN: lun, Old: old.Name, New: disk.Name})
		case old != disk:
			news[uint16(lun)] = disk
		}
	}
	if len(news) > 0 || in.peer != peer {
		luns := news
		if len(in.luns) > 0 {
			luns = maps.Clone(in.luns)
			maps.Copy(luns, news)
		}
		in.luns = luns
		l.touchLocked()
	}
	withheld = tidy(withheld)
	if len(withheld) > 0 && !slices.Equal(withheld, in.withheld) {
		l.log.WithFields(logrus.Fields{"initiator": peer.Initiator.String(), "reason": withheld[0].Withheld()}).Warn("LUN withheld")
	}
	in.peer, in.lastLogin, in.withheld = peer, time.Now(), withheld
	return withheld
}

// makeRoomLocked forgets an eighth of a full ledger, so that few logins have to sort it.
func (l *Ledger) makeRoomLocked() {
	if len(l.initiators) < MaxInitiators {
		return
	}
	byAge := slices.SortedFunc(maps.Values(l.initiators), func(a, b *initiator) int { return a.lastLogin.Compare(b.lastLogin) })
	for _, in := range byAge[:MaxInitiators/8] {
		delete(l.initiators, keyOf(in.peer))
	}
}

// Offers gives the host under which a configuration lets a peer in, and what it sees. It gives nil for a stranger.
type Offers func(srp.Peer) (host string, offer Offer)

// Clashes returns the LUNs that would pass to another disk under a remembered initiator.
// A disk whose ID is not known counts as another if its name is.
func (l *Ledger) Clashes(offers Offers) []Clash {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []Clash
	for _, in := range l.initiators {
		all = append(all, in.clashes(offers)...)
	}
	return tidy(all)
}

func (in *initiator) clashes(offers Offers) (clashes []Clash) {
	host, offer := offers(in.peer)
	for lun, disk := range offer {
		old, seen := in.luns[uint16(lun)]
		if seen && old.ID != disk.ID && (disk.ID != "" || old.Name != disk.Name) {
			clashes = append(clashes, Clash{Host: host, LUN: lun, Old: old.Name, New: disk.Name})
		}
	}
	return clashes
}

// Allow takes the operator's word that no host holds the old disks of the LUNs that Clashes gives.
func (l *Ledger) Allow(offers Offers) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, in := range l.initiators {
		clashes := in.clashes(offers)
		if len(clashes) == 0 {
			continue
		}
		in.luns = maps.Clone(in.luns)
		for _, clash := range clashes {
			delete(in.luns, uint16(clash.LUN))
		}
		l.touchLocked()
	}
}

// Forget takes the operator's word that no host holds a disk.
func (l *Ledger) Forget(id state.DiskID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, in := range l.initiators {
		in.luns = maps.Clone(in.luns)
		maps.DeleteFunc(in.luns, func(_ uint16, disk state.SeenDisk) bool { return disk.ID == id })
	}
	l.touchLocked()
}

// Holder returns an initiator that may hold a disk, if there is one.
func (l *Ledger) Holder(id state.DiskID) (peer srp.Peer, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, in := range l.initiators {
		for _, disk := range in.luns {
			if disk.ID == id {
				return in.peer, true
			}
		}
	}
	return srp.Peer{}, false
}

// Withheld returns what is kept from these peers.
func (l *Ledger) Withheld(peers []srp.Peer) []Clash {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []Clash
	for _, peer := range peers {
		if in := l.initiators[keyOf(peer)]; in != nil {
			all = append(all, in.withheld...)
		}
	}
	return tidy(all)
}

// tidy sorts clashes, and lists once those that several initiators of a host have.
func tidy(clashes []Clash) []Clash {
	slices.SortFunc(clashes, func(a, b Clash) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.LUN, b.LUN), cmp.Compare(a.Old, b.Old))
	})
	return slices.Compact(clashes)
}
