package ceph

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/gateway"
)

var _ disk.GatewayHolder = (*store)(nil)

// confirmWait bounds the wait for the gateways' word that they have held their writes. Hosts do not wait for it.
const confirmWait = 5 * time.Second

var errNoAnswer = errors.New("no answer from Ceph in time; see `ceph status`")

// HoldGateways implements disk.GatewayHolder.
func (s *store) HoldGateways(ctx context.Context) (release func() error, err error) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return nil, errors.New("a hold needs a deadline")
	}
	hold, released := gateway.NewHold(s.peers, s.holder()), make(chan struct{})
	begun, ended := make(chan error, 1), make(chan error, 1)
	go func() {
		s.inUse.RLock()
		defer s.inUse.RUnlock()
		if err := s.member.Err(); err != nil {
			begun <- err
			return
		}
		err := hold.Begin(deadline)
		begun <- err
		if err == nil {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		ended <- hold.End()
	}()
	select {
	case err = <-begun:
	case <-ctx.Done():
		err = errNoAnswer
	}
	if err != nil {
		return nil, fmt.Errorf("not every gateway holds its writes: %w", err)
	}
	return func() error {
		close(released)
		select {
		case err := <-ended:
			return err
		case <-time.After(confirmWait):
			return errNoAnswer
		}
	}, nil
}
