package daemon

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// cephWait is how long a start, a reload or a stop waits for Ceph before it goes on without.
const cephWait = 2 * time.Second

// cephDisk is the part of a disk that deals with an RBD image.
type cephDisk struct {
	daemon *Daemon
	// hidden keeps a disk from hosts until its identity has been read from the image.
	hidden atomic.Bool
	// last is the newest store, open or not.
	last atomic.Pointer[cephStore]

	// These are under the disk's lock.
	attempt *cephAttempt
	failure error // of the last attempt
	// adopting is set while the operator's request to adopt runs.
	adopting bool
}

// cephAttempt opens an image outside the disk's lock, since that can take for ever.
type cephAttempt struct {
	entry    config.Disk
	expected expectation
	cancel   context.CancelFunc
	done     chan struct{}
	store    *cephStore
	err      error
}

var errJoining = errors.New("waiting for Ceph, and for the image's other gateways to answer or be fenced")

// openCeph takes the outcome of an attempt, which it starts if there is none.
func (k *disk) openCeph(want *config.Disk) error {
	c, wait := &k.ceph, cephWait
	if want.Bare && k.shown.Load().state == admin.DiskOpening {
		wait = time.Minute // Its failure ends the program.
	}
	a := k.attemptCeph(want, wait)
	select {
	case <-a.done:
	default:
		return cmp.Or(c.failure, errJoining)
	}
	if c.attempt, c.failure = nil, a.err; a.err != nil {
		return a.err
	}
	k.store, k.fingerprint = a.store, a.store.Fingerprint()
	c.last.Store(a.store)
	k.followCeph(a.store)
	return nil
}

// awaitCeph gives an operator's request the time to open an image.
func (k *disk) awaitCeph() {
	if want := k.want.Load(); want.Kind == config.StoreRBD && k.store == nil {
		k.attemptCeph(want, storeWait-cephWait)
	}
}

// attemptCeph returns the attempt under way, or starts one and waits a while for it.
func (k *disk) attemptCeph(want *config.Disk, wait time.Duration) *cephAttempt {
	c := &k.ceph
	if a := c.attempt; a != nil && !needsReopen(a.entry, *want) && (a.expected.adopting || !c.adopting) {
		return c.attempt
	}
	k.abandonCeph()
	ctx, cancel := context.WithCancel(context.Background())
	a := &cephAttempt{entry: *want, expected: expectation{k.record, c.adopting}, cancel: cancel, done: make(chan struct{})}
	c.attempt = a
	d, last := c.daemon, c.last.Load()
	cluster := d.Config().Target.Ceph
	host, _ := os.Hostname() // The name is only shown to people.
	opts := gateway.Options{
		Number: cluster.Gateway, Host: host, Lease: cluster.Lease, Identity: identityOf(k.scsiConfig(nil, true)),
		Ports: d.ports.list, Pulse: func() { await(d.server.Ping) }, Log: k.log,
	}
	go func() {
		defer cancel()
		a.store, a.err = joinImage(ctx, cluster, a.entry, a.expected, opts)
		if channelsEnded := last == nil || !errors.Is(last.member.Err(), gateway.ErrLeft); a.err == nil && channelsEnded {
			if err := a.store.releaseOwn(); err != nil {
				a.store, a.err = nil, errors.Join(err, a.store.Close())
			}
		}
		close(a.done)
		_ = k.do(func(k *disk) error { // A new cause is logged and shown by status.
			if c.attempt != a {
				return nil
			}
			return k.reconcile()
		})
	}()
	select {
	case <-a.done:
	case <-time.After(wait):
	}
	return a
}

func (k *disk) abandonCeph() {
	a := k.ceph.attempt
	if k.ceph.attempt = nil; a == nil {
		return
	}
	a.cancel()
	k.ceph.failure = nil
	go func() {
		if <-a.done; a.store != nil {
			_ = a.store.Close() // It never fails.
		}
	}()
}

// followCeph passes on what happens to an open image.
func (k *disk) followCeph(s *cephStore) {
	d, size := k.ceph.daemon, s.Info().Size
	reconcile := func() { _ = k.do((*disk).reconcile) } // A new cause is logged and shown by status.
	s.poll(10*time.Second, s.askHealth)
	s.poll(time.Second, func() {
		for _, port := range s.member.Status().Ports {
			d.server.AddPort(port)
		}
		err := s.inspect()
		if err != nil {
			s.unfit.Store(&err)
		}
		if now := s.Info().Size; err != nil || now != size {
			size = now
			go reconcile()
		}
	})
	go func() {
		if <-s.member.Ended(); !errors.Is(s.member.Err(), gateway.ErrLeft) {
			ended := d.dropHostsOf(k.name)
			k.log.WithField("reason", s.member.Err().Error()).WithField("channels", ended).
				Error("this gateway has lost the disk; it has ended its hosts' channels, and joins again as a new client")
			reconcile()
		}
	}()
}

// dropHostsOf ends the channels of the hosts that see a disk, so that they fail over.
func (d *Daemon) dropHostsOf(name string) (channels int) {
	cfg, ended := d.Config(), make(chan int, 1)
	d.target.Disconnect(func(host string, _ srp.Peer) bool {
		entry := cfg.Host(host)
		return entry == nil || slices.ContainsFunc(entry.LUNs, func(m config.Mapping) bool { return m.Disk == name })
	}, func(channels int) { ended <- channels })
	return <-ended
}

func identityOf(cfg scsi.DiskConfig) gateway.Identity {
	id := cfg.Identity
	return gateway.Identity{
		Serial: id.Serial, NAA: hex.EncodeToString(id.NAA), BlockSize: cfg.BlockSize,
		Vendor: id.Vendor, Model: id.Model, T10: id.T10, EUI64: hex.EncodeToString(id.EUI64),
	}
}

// takeIdentity makes the identity of an image, if the store is one, the disk's.
func (k *disk) takeIdentity() error {
	s, shared := k.store.(*cephStore)
	if !shared {
		return nil
	}
	view := s.member.Status()
	naa, err := hex.DecodeString(view.Identity.NAA)
	if err = cmp.Or(err, k.record.CheckStore(k.describeStore())); err != nil {
		return err
	}
	record, err := k.dir.SetIdentity(k.key, state.Identity{Serial: view.Identity.Serial, NAA: naa, BlockSize: view.Identity.BlockSize})
	if err != nil {
		return err
	}
	k.record = record
	if own := identityOf(k.scsiConfig(nil, true)); own != view.Identity {
		return fmt.Errorf("the image's identity is %+v and this configuration makes it %+v; give every gateway the same keys for this disk", view.Identity, own)
	}
	for _, port := range view.Ports {
		k.ceph.daemon.server.AddPort(port)
	}
	return nil
}

// leavesCeph reports whether a disk that was last served from an image now has another kind of store.
func (k *disk) leavesCeph() bool {
	return strings.HasPrefix(k.record.Fingerprint, "rbd:") && k.want.Load().Kind != config.StoreRBD
}

// reveal shows hosts a disk that was hidden.
func (k *disk) reveal() {
	if d := k.ceph.daemon; k.ceph.hidden.Swap(false) {
		go func() {
			d.changing.Lock()
			defer d.changing.Unlock()
			if !d.stopped {
				d.applyPolicy(func() {})
			}
		}()
	}
}

// share gives a disk on an image the reservations of its gateways, and never any of its own.
func (k *disk) share(cfg scsi.DiskConfig, store backing.Store) scsi.DiskConfig {
	if s, shared := store.(*cephStore); shared {
		cfg.Reservations, cfg.MaxAge = s.member, s.lease
	} else if store == nil && k.want.Load().Kind == config.StoreRBD {
		cfg.ReservationsUnknown = true
		if cfg.Reservations = (gateway.Absent{}); k.ceph.last.Load() != nil {
			cfg.Reservations = k.ceph.last.Load().member
		}
	}
	return cfg
}

func (k *disk) describeCeph(status *admin.Disk) {
	if k.want.Load().Kind != config.StoreRBD {
		return
	}
	status.Ceph = &admin.Ceph{Reasons: []string{}, Gateways: []admin.Gateway{}}
	if k.ceph.hidden.Load() {
		status.Serial, status.NAA = "", ""
	}
	if s := k.ceph.last.Load(); s != nil {
		s.describe(status)
	}
}

// shutDownTarget logs the hosts out and waits for their commands, except for those
// that Ceph holds. It returns the disks that have such. Nobody is told how those
// commands ended, and the other gateways fence this one as if it had been killed.
func (d *Daemon) shutDownTarget() (stuck []*disk) {
	finished := make(chan struct{})
	d.target.Shutdown(func() { close(finished) })
	for stuck == nil {
		select {
		case <-finished:
			return nil
		case <-time.After(2 * cephWait):
		}
		for _, k := range d.current.Load().disks {
			if s := k.ceph.last.Load(); s != nil && s.InFlight() != 0 {
				k.log.WithField("requests", s.InFlight()).Warn("Ceph is not answering; stopping without it")
				stuck = append(stuck, k)
			}
		}
	}
	return stuck
}
