package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/handover"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/version"
	"github.com/srptd/srptd/scsi"
)

// takeover is the new process's side of a hand-over. The old one ends it if it takes too long.
type takeover struct {
	*Daemon
	link *handover.Link
	cfg  *config.Config

	offer       *handover.Offer
	predecessor *os.Process
	// These came with the offer. What the daemon has not taken is closed in the end.
	lock, socketFile, metricsFile, linkFile, sharedLock *os.File
	legacies                                            map[string]*disk.Legacy
}

// takeOver is start for a daemon that has a predecessor.
func (d *Daemon) takeOver(cfg *config.Config) error {
	t := &takeover{Daemon: d, link: d.opts.Predecessor, cfg: cfg, legacies: map[string]*disk.Legacy{}}
	defer t.discardRest()
	for _, step := range []func() error{t.receiveOffer, t.check, t.prepare, t.listenInstead, t.receiveSnapshot, t.awaitRelease, t.serve} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (t *takeover) discardRest() {
	for _, file := range []*os.File{t.lock, t.socketFile, t.metricsFile, t.linkFile, t.sharedLock} {
		_ = file.Close() // It may be nil.
	}
	for _, legacy := range t.legacies {
		legacy.Discard()
	}
}

func (t *takeover) tell(m handover.Message, next handover.Step) (handover.Message, error) {
	if err := t.link.Send(context.Background(), m); err != nil {
		return handover.Message{}, fmt.Errorf("the upgrade is off: %w", err)
	}
	answer, err := t.link.Expect(context.Background(), next)
	if err != nil {
		return answer, fmt.Errorf("the upgrade is off: %w", err)
	}
	return answer, nil
}

func (t *takeover) receiveOffer() error {
	m, descriptors, err := t.link.Receive(context.Background())
	if err != nil {
		return err
	}
	if m.Offer == nil || m.Offer.Config == nil || len(descriptors) != m.Offer.Descriptors() {
		handover.CloseAll(descriptors)
		return errors.New("the running srptd has made an offer that is not whole")
	}
	next := func() int {
		fd := descriptors[0]
		descriptors = descriptors[1:]
		return fd
	}
	t.offer = m.Offer
	t.lock, t.socketFile = os.NewFile(uintptr(next()), "lock"), os.NewFile(uintptr(next()), "admin socket")
	if t.offer.Config.Metrics != "" {
		t.metricsFile = os.NewFile(uintptr(next()), "metrics")
	}
	if t.offer.Config.Pair.Enabled() {
		t.linkFile = os.NewFile(uintptr(next()), "link")
	}
	if t.offer.Active {
		t.sharedLock = os.NewFile(uintptr(next()), "lock")
	}
	for _, bequest := range t.offer.Disks {
		t.legacies[bequest.Name] = &disk.Legacy{Bequest: bequest}
		if bequest.HasStore {
			t.legacies[bequest.Name].Descriptor = next()
		}
	}
	// This holds on to the process, so that no other can be taken for it later.
	t.predecessor, err = os.FindProcess(t.offer.PID)
	return err
}

// planSuccession plans the predecessor's generation and then the next, whose disks so start from their old entries.
func (d *Daemon) planSuccession(was, cfg *config.Config) (old, next *generation, err error) {
	old, err = d.planWhole(was)
	if err != nil {
		return nil, nil, err
	}
	blank := d.current.Swap(old)
	defer d.current.Store(blank)
	next, err = d.plan(cfg)
	return old, next, err
}

// prepare does all that can fail and that the old process does not notice.
func (t *takeover) prepare() (err error) {
	t.idExt, t.guid = t.offer.IDExt, t.offer.GUID
	t.lines.first = t.offer.FirstPath
	if err := t.inheritEndpoints(t.offer.Config, t.cfg, t.socketFile, t.metricsFile); err != nil {
		return err
	}
	return t.openTarget(t.cfg)
}

func (t *takeover) listenInstead() error {
	checked := handover.Message{Step: handover.StepChecked, PID: os.Getpid(), Version: version.String()}
	if _, err := t.tell(checked, handover.StepListen); err != nil {
		return err
	}
	if err := t.listen(t.cfg); err != nil {
		return err
	}
	return t.checkReachable()
}

func (t *takeover) receiveSnapshot() error {
	m, err := t.tell(handover.Message{Step: handover.StepListening}, handover.StepSnapshot)
	if err != nil {
		return err
	}
	if m.Snapshot == nil {
		return errors.New("the running srptd has sent an empty snapshot")
	}
	for name, doc := range m.Snapshot.Reservations {
		// A store that is given a document checks it.
		if _, err := scsi.NewLocalReservations(func() ([]byte, error) { return doc.Data, nil }, nil); err != nil {
			return fmt.Errorf("disk %s: %w", name, err)
		}
		if legacy := t.legacies[name]; legacy != nil {
			legacy.Reservations = &doc
		}
	}
	if err := t.target.Restore(m.Snapshot.Target); err != nil {
		return err
	}
	_, err = t.tell(handover.Message{Step: handover.StepReady}, handover.StepCommit)
	return err
}

// awaitRelease waits until the old process has let go of the hosts, the state directory and the stores that it did not pass on.
func (t *takeover) awaitRelease() error {
	t.socket.own()
	ctx, cancel := context.WithTimeout(context.Background(), releaseWait)
	defer cancel()
	_, err := t.link.Expect(ctx, handover.StepReleased)
	if err != nil && !errors.Is(err, handover.ErrGone) && t.offer.PID != os.Getpid() {
		t.log.WithField("pid", t.offer.PID).Warn("the old process does not let go, so it is killed")
		_ = t.predecessor.Signal(syscall.SIGKILL) // It may have ended by now.
	}
	if t.offer.Config.Socket != t.cfg.Socket {
		_ = os.Remove(t.offer.Config.Socket) // A stale socket does no harm.
	}
	return nil
}

// planDisks gives the disks their legacies.
func (t *takeover) planDisks() (*generation, error) {
	_, next, err := t.planSuccession(t.offer.Config, t.cfg)
	if err != nil {
		return nil, err
	}
	for i, k := range next.disks {
		k.Want(next.cfg.Disks[i])
		if legacy := t.legacies[k.Name()]; legacy != nil {
			k.Inherit(legacy)
			delete(t.legacies, k.Name())
		}
	}
	for _, legacy := range t.legacies {
		legacy.Discard() // A disk that has been renamed opens its store anew.
	}
	return next, nil
}

func (t *takeover) serveAlone() error {
	if err := t.readState(t.cfg, nil); err != nil {
		return err
	}
	first, err := t.planDisks()
	if err != nil {
		return err
	}
	return t.serveFirst(first)
}

// serveInPair keeps the machine's role.
func (t *takeover) serveInPair() error {
	link, err := net.FileListener(t.linkFile)
	if err != nil {
		return err
	}
	t.idExt, t.guid = 0, 0 // The pair tells them.
	if err := t.readState(t.cfg, link.(*net.TCPListener)); err != nil {
		return err
	}
	if !t.offer.Active {
		return t.servePair(t.cfg, t.pair.Recall)
	}
	lock := t.sharedLock
	t.sharedLock, t.planFirst = nil, t.planDisks
	return t.servePair(t.cfg, func() error { return t.pair.Resume(lock) })
}

func (t *takeover) serve() error {
	t.state, t.lock = state.Inherit(ownDir(t.cfg), t.lock), nil
	t.setDiskEnv()
	serve := t.serveAlone
	if t.cfg.Pair.Enabled() {
		serve = t.serveInPair
	}
	if err := serve(); err != nil {
		return err
	}
	t.log.WithFields(logrus.Fields{"from": t.offer.Version, "version": version.String()}).Info("upgraded")
	// The old process may have been killed, and then nobody asks.
	_ = t.link.Send(context.Background(), handover.Message{Step: handover.StepServing, Report: t.report(t.current.Load())})
	t.link.Close()
	return nil
}

func (t *takeover) report(g *generation) admin.Report {
	report := admin.Report{Changes: []string{
		fmt.Sprintf("srptd %s (process %d) has taken over from %s (process %d)", version.String(), os.Getpid(), t.offer.Version, t.offer.PID),
	}}
	for _, change := range config.Diff(t.offer.Config, g.cfg) {
		report.Changes = append(report.Changes, change.Text)
		t.log.WithField("change", change.Text).Info("configuration changed")
	}
	for _, k := range g.disks {
		if problem := k.Status().Problem; problem != "" {
			report.Warnings = append(report.Warnings, fmt.Sprintf("disk %s: %s", k.Name(), problem))
		}
	}
	return report
}
