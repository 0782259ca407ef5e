package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/handover"
	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/version"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// How long each part of an upgrade may take. Package handover draws them.
const (
	// checkWait is for the new process to start and check, and again for the first flush. Hosts are served meanwhile.
	checkWait = 30 * time.Second
	// listenWait is for it to listen. Logins are refused or held meanwhile.
	listenWait = 5 * time.Second
	// pauseWait is for the stores to drain, and again for the new process to take the snapshot. All commands wait meanwhile.
	pauseWait = 5 * time.Second
	// releaseWait is for the old process to close what it has, after which the new one kills it.
	releaseWait = 10 * time.Second
)

// upgrade is the old process's side of a hand-over.
type upgrade struct {
	*Daemon
	successor *handover.Successor
	checked   handover.Message
	held      []*disk.Held
	// undo takes back what has been done so far, in reverse order.
	undo []func()
}

// Upgrade implements admin.Service. If the new process takes over, the daemon has stopped when this returns.
func (d *Daemon) Upgrade(ctx context.Context, _ admin.UpgradeRequest) (admin.Report, error) {
	if d.opts.StartSuccessor == nil {
		return admin.Report{}, errors.New("srptd runs inside another program here, which it cannot replace; restart that program")
	}
	if err := d.beginChange(); err != nil {
		return admin.Report{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-d.stopping:
			cancel(errStopping)
		case <-ctx.Done():
		}
	}()
	d.log.Info("upgrading")
	u := &upgrade{Daemon: d}
	err := u.handOver(ctx)
	if err != nil {
		err = u.rollBack(err)
		d.endChange()
		d.log.WithField("reason", err.Error()).Error("upgrade refused; this process serves on")
		return admin.Report{}, fmt.Errorf("nothing has changed: %w", err)
	}
	return u.leave()
}

// handOver takes all steps up to and including the commit.
func (u *upgrade) handOver(ctx context.Context) error {
	steps := []struct {
		take  func(context.Context) error
		limit time.Duration
		late  string
	}{
		{u.pauseOperations, storeWait, "an operation on a disk has not ended"},
		{u.holdDisks, storeWait, "a disk is busy with a store that is not answering"},
		{u.offer, checkWait, "the new program has not finished its checks"},
		{u.flush, checkWait, "a store cannot drain"},
		{u.passListeners, listenWait, "the new program has not begun to listen"},
		{u.pause, pauseWait, "a store cannot drain"},
		{u.snapshot, pauseWait, "the new program has not taken the hosts' state"},
		{u.commit, pauseWait, "systemd has not taken a message"},
	}
	for _, step := range steps {
		ctx, cancel := context.WithTimeoutCause(ctx, step.limit, fmt.Errorf("after %s, %s", step.limit, step.late))
		err := step.take(ctx)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// pauseOperations refuses to go on beside a command that is changing a disk, which the new process would undo.
func (u *upgrade) pauseOperations(context.Context) error {
	if u.requireActive() != nil {
		return nil
	}
	if err := u.managed.Pause(); err != nil {
		return err
	}
	u.undo = append(u.undo, u.managed.Start)
	return nil
}

// rollBack serves on, and returns the best account of why.
func (u *upgrade) rollBack(cause error) error {
	for i := len(u.undo) - 1; i >= 0; i-- {
		u.undo[i]()
	}
	for _, h := range u.held {
		h.Release()
	}
	if u.successor == nil {
		return cause
	}
	// Its listeners must go before ours can come back.
	if fate := u.successor.Abandon(); errors.Is(cause, handover.ErrGone) && fate != "" {
		cause = errors.New(fate)
	} else if errors.Is(cause, handover.ErrGone) {
		cause = errors.New("the new process has given up; see the log")
	}
	u.listenAgain()
	return cause
}

// listenAgain keeps trying in the background while a process that cannot end has the addresses.
func (u *upgrade) listenAgain() {
	if u.isStopping() {
		return
	}
	err := u.listen(u.Config())
	if err == nil {
		return
	}
	u.log.WithField("reason", err.Error()).Error("cannot listen again")
	go func() {
		for err != nil {
			time.Sleep(briefWait)
			if u.beginChange() != nil {
				return
			}
			err = u.listen(u.Config())
			u.endChange()
		}
	}()
}

func (u *upgrade) offer(ctx context.Context) (err error) {
	offer := handover.Offer{
		PID: os.Getpid(), Version: version.String(), Config: u.Config(), IDExt: u.ids().idExt, GUID: u.ids().guid, FirstPath: u.lines.firstPath(),
	}
	target, err := u.targetStatus(ctx)
	if err != nil {
		return err
	}
	if len(target.Channels) > 0 {
		offer.InUse = listOf(u.paths(), addtarget.Line.String)
		offer.LoggedIn = listOf(target.Channels, func(c srp.ChannelStatus) srp.Peer { return c.Peer })
	}
	owners := []syscall.Conn{u.state.Lock(), u.socket.listener.(*net.UnixListener)}
	if u.metrics != nil {
		owners = append(owners, u.metrics.listener.(*net.TCPListener))
	}
	if u.pair != nil {
		owners = append(owners, u.pair.Listener())
		if dir := u.pair.Dir(); dir != nil {
			offer.Active, owners = true, append(owners, dir.Lock())
		}
	}
	descriptors, err := descriptorsOf(owners)
	if err != nil {
		return err
	}
	for _, h := range u.held {
		offer.Disks = append(offer.Disks, h.Bequest)
		if h.Bequest.HasStore {
			descriptors = append(descriptors, h.Descriptor)
		}
	}
	u.successor, err = u.opts.StartSuccessor()
	if err != nil {
		return err
	}
	u.checked, err = u.ask(ctx, handover.Message{Step: handover.StepOffer, Offer: &offer}, handover.StepChecked, descriptors...)
	return err
}

// descriptorsOf returns numbers that are valid while their owners are open.
func descriptorsOf(owners []syscall.Conn) (descriptors []int, err error) {
	for _, owner := range owners {
		raw, err := owner.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { descriptors = append(descriptors, int(fd)) })
		}
		if err != nil {
			return nil, err
		}
	}
	return descriptors, nil
}

// ask sends a message and awaits the answer. A process that has gone may have left its reason.
func (u *upgrade) ask(ctx context.Context, m handover.Message, answer handover.Step, descriptors ...int) (handover.Message, error) {
	if err := u.successor.Send(ctx, m, descriptors...); err != nil && !errors.Is(err, handover.ErrGone) {
		return handover.Message{}, err
	}
	return u.successor.Expect(ctx, answer)
}

func (u *upgrade) passListeners(ctx context.Context) error {
	u.fabric.StopListening()
	_, err := u.ask(ctx, handover.Message{Step: handover.StepListen}, handover.StepListening)
	return err
}

func (u *upgrade) snapshot(ctx context.Context) error {
	snapshot := handover.Snapshot{Reservations: map[string]scsi.ReservationDocument{}}
	for _, h := range u.held {
		if doc, own := h.Reservations(); own {
			snapshot.Reservations[h.Bequest.Name] = doc
		}
	}
	taken := make(chan []byte, 1)
	u.target.Snapshot(func(data []byte) { taken <- data })
	select {
	case snapshot.Target = <-taken:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	_, err := u.ask(ctx, handover.Message{Step: handover.StepSnapshot, Snapshot: &snapshot}, handover.StepReady)
	return err
}

// commit tells systemd first, or this process's end right after the commit would end the unit.
func (u *upgrade) commit(ctx context.Context) error {
	u.undo = append(u.undo, func() { go nameMainProcess(os.Getpid()) })
	select {
	case <-inBackground(func() { nameMainProcess(u.checked.PID) }):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Only a process that has gone can fail this: the socket is empty, and the message is sent whole or not at all.
	return u.successor.Send(context.WithoutCancel(ctx), handover.Message{Step: handover.StepCommit})
}

func nameMainProcess(pid int) {
	_, _ = systemd.SdNotify(false, fmt.Sprint("MAINPID=", pid)) // If systemd cannot be reached, it ends nothing either.
}

// leave stops the daemon after the commit, and waits for the new process's report.
func (u *upgrade) leave() (admin.Report, error) {
	u.log.WithFields(logrus.Fields{"pid": u.checked.PID, "version": u.checked.Version}).Info("the new process takes over")
	u.replaced.Store(true)
	u.socket.leave()
	u.state.Disown()
	if u.pair != nil {
		u.pair.Disown()
	}
	for _, h := range u.held {
		h.Disown()
		h.Release()
	}
	if err := u.stopWith(releaseWait/2, u.endChange); err != nil {
		// Only this process's end lets go of the rest, and the new one waits for that.
		u.log.WithField("reason", err.Error()).Warn("not everything has closed")
		u.succeeded <- nil
		return admin.Report{}, fmt.Errorf("process %d is taking over, but the old one did not stop cleanly: %w; check with `srptd status`", u.checked.PID, err)
	}
	defer u.successor.Close()
	ctx, cancel := context.WithTimeout(context.Background(), releaseWait+checkWait)
	defer cancel()
	serving, err := u.ask(ctx, handover.Message{Step: handover.StepReleased}, handover.StepServing)
	if err != nil {
		// It is no longer the request that is at fault.
		err = fmt.Errorf("the new process has taken over, but does not say that it serves: %s; see its log, and start srptd if it is not running", err.Error())
	}
	u.succeeded <- err
	return serving.Report, err
}
