// Package server runs the whole of srptd inside another program: the target, its disks,
// its state directory, its admin socket and its metrics. The program may bring stores of
// its own, or wrap those of srptd. The srptd command then works on the socket as usual.
//
// A server handles no signals and does not talk to systemd. It raises GOMAXPROCS if
// that is too low for its pollers.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/daemon/spool"
)

// OpenFunc opens a disk's store, which the server closes. It may block, and is called
// again after a failure and whenever the disk is reopened. The disk's Path is the
// function's to interpret: the server only requires that it stays the same.
//
// The options are those that the server would give backing.Open. A store that caches
// writes must call OnFlushFailure when it has lost some, and honour FlushFailed.
type OpenFunc func(config.Disk, backing.Options) (backing.Store, error)

// Options configures a Server.
type Options struct {
	// Load gives the configuration, at the start and for each reload. It is required.
	Load func() (*config.Config, error)
	// Stores has the disks whose stores the program opens, by their names in lower case.
	Stores map[string]OpenFunc
	// Wrap, if set, is given every store that has been opened, and returns the one to
	// serve. Build a wrapper on backing.Wrapper, or it hides what the store can do.
	Wrap func(config.Disk, backing.Store) backing.Store
	// Log takes the log: standard error by default. A writer that blocks loses lines, and holds up nothing.
	Log io.Writer
}

// Server is a running target. Its methods may be called from any goroutine.
type Server struct {
	daemon *daemon.Daemon
	log    *spool.Writer
}

// Start opens the disks and listens. A disk that cannot be opened yet, and a machine
// that has no RDMA port yet, are waited for, and are not errors.
func Start(opts Options) (*Server, error) {
	if opts.Load == nil {
		return nil, errors.New("the server has no configuration; set Options.Load")
	}
	cfg, err := opts.Load()
	if err != nil {
		return nil, err
	}
	if cfg == nil {
		return nil, errors.New("the server has no configuration: Options.Load gave nil")
	}
	stores := map[string]func(config.Disk, backing.Options) (backing.Store, error){}
	for name, open := range opts.Stores {
		// A slip here would have the server make a file at the path, and serve that.
		if disk := cfg.Disk(name); disk == nil || disk.Name != name || open == nil {
			return nil, fmt.Errorf("the store for %q needs a function, and a disk of that name in lower case", name)
		}
		stores[name] = open
	}

	log := logrus.New()
	log.SetOutput(os.Stderr)
	if opts.Log != nil {
		log.SetOutput(opts.Log)
	}
	daemon.ConfigureLog(log, cfg)
	s := &Server{log: spool.Log(log)}
	s.daemon, err = daemon.Start(daemon.Options{Config: cfg, Load: opts.Load, Log: log, Lines: io.Discard, Stores: stores, Wrap: opts.Wrap})
	if err != nil {
		s.log.Drain()
		return nil, err
	}
	return s, nil
}

// Status is the gist of what `srptd status` shows.
type Status struct {
	// AddTarget has, for each usable address, the line that a Linux host writes to add_target.
	AddTarget []string
	// Problems is empty while the server is healthy.
	Problems []string
}

// Status waits for no store. After Stop it waits until ctx ends.
func (s *Server) Status(ctx context.Context) (Status, error) {
	status, err := s.daemon.Status(ctx)
	return Status{AddTarget: status.AddTarget, Problems: status.Problems}, err
}

// Reload does what `srptd reload` does. Its warnings are also logged.
func (s *Server) Reload(ctx context.Context) (warnings []string, err error) {
	report, err := s.daemon.Reload(ctx, admin.ReloadRequest{})
	return report.Warnings, err
}

// Stop logs the hosts out, then flushes and closes the disks. It waits for a store that
// hangs for at most a minute. An error may mean that data was lost.
func (s *Server) Stop() error {
	defer s.log.Drain()
	return s.daemon.Stop(daemon.StopWait)
}
