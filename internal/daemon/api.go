package daemon

import (
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/daemon/httpserve"
	"github.com/srptd/srptd/internal/daemon/remote"
	"github.com/srptd/srptd/internal/daemon/state"
)

// serveAPI answers on the admin socket, and on the TCP address that has been prepared, if any.
func (d *Daemon) serveAPI() {
	keeper := remote.NewKeeper(d.tokenDir, d.managed, d.log)
	routes := rest.NewServer(rest.Backend{Service: d.managed, Keys: keeper, Withheld: func(by api.Caller, err error) {
		d.log.WithField("by", by.Name).WithField("reason", err.Error()).Warn("API request failed")
	}})
	others := admin.WithProfiles(admin.Handler(d), func() bool { return d.Config().Pprof })
	onSocket := func(w http.ResponseWriter, r *http.Request) {
		if !rest.Owns(r) {
			others.ServeHTTP(w, r)
		} else if uid, err := peerUID(r); err != nil {
			rest.Fail(w, fmt.Errorf("cannot tell who calls: %w", err))
		} else {
			routes.Serve(w, r, api.Caller{Name: fmt.Sprint("uid ", uid)})
		}
	}
	d.gate = remote.Gate(keeper, routes.Serve, d.log)
	d.overTCP.Commit(d.gate, d.log)
	d.socket.server = httpserve.StartStreaming(d.socket.listener, http.HandlerFunc(onSocket), routes.IsStream, d.log)
}

// peerUID asks the kernel who has opened the admin socket.
func peerUID(r *http.Request) (uint32, error) {
	raw, err := httpserve.Conn(r).(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *syscall.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return peer.Uid, nil
}

// tokenDir is stateDir for those who do not hold changing: a token is checked and revoked whatever a reload waits for.
func (d *Daemon) tokenDir() (*state.Dir, error) {
	if d.isStopping() {
		return nil, api.Unavailable.Errorf("%v", d.whyNoChange())
	}
	if d.pair == nil {
		return d.state, nil
	}
	if shared := d.pair.Dir(); shared != nil {
		return shared, nil
	}
	return nil, api.Unavailable.Errorf("this machine of the pair is %s; ask the active one", d.pair.Role())
}
