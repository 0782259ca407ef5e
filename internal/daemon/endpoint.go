package daemon

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/httpserve"
	"github.com/srptd/srptd/internal/daemon/metrics"
)

// maxScrapes bounds memory: each scrape holds all the metrics until its client has taken them.
const maxScrapes = 8

// endpoint is an HTTP listener that is bound first and served later, so that a
// start or reload fails before it has changed anything. A nil one does nothing.
type endpoint struct {
	listener net.Listener
	// maxAnswers is how many requests it works on at once.
	maxAnswers int
	log        logrus.FieldLogger
	server     *http.Server
}

func (e *endpoint) serve(handler http.Handler) {
	if e == nil {
		return
	}
	e.server = httpserve.Start(e.listener, handler, e.maxAnswers, e.log)
}

func (e *endpoint) close() {
	if e == nil {
		return
	}
	// Neither can fail in a way that leaves anything to do.
	_ = e.listener.Close()
	if e.server != nil {
		_ = e.server.Close()
	}
}

// leave gives the admin socket up to a successor. The requests that have come go on.
func (e *endpoint) leave() {
	e.listener.(*net.UnixListener).SetUnlinkOnClose(false)
	_ = e.listener.Close() // The successor's copy stays open.
}

// own makes an admin socket that was inherited go when it is closed.
func (e *endpoint) own() { e.listener.(*net.UnixListener).SetUnlinkOnClose(true) }

// finish waits a little for the answers that are on their way.
func (e *endpoint) finish() {
	ctx, cancel := context.WithTimeout(context.Background(), briefWait)
	defer cancel()
	_ = e.server.Shutdown(ctx) // The rest end with the process.
	_ = e.server.Close()
}

// inheritEndpoints keeps a predecessor's listeners where the configuration does, so that no client is turned away.
func (d *Daemon) inheritEndpoints(was, cfg *config.Config, socket, scrapes *os.File) error {
	listen := func() (net.Listener, error) { return net.FileListener(socket) }
	if cfg.Socket != was.Socket {
		listen = func() (net.Listener, error) { return admin.Listen(context.Background(), cfg.Socket) }
	}
	listener, err := listen()
	if err != nil {
		return err
	}
	d.socket = &endpoint{listener: listener}
	// The API's listener is not passed on. It is bound again once the predecessor has closed it.
	if err := d.overTCP.Prepare(cfg, was.API.Listen); err != nil {
		return err
	}
	if cfg.Metrics == "" || cfg.Metrics != was.Metrics {
		d.metrics, err = d.bindMetrics(cfg)
		return err
	}
	listener, err = net.FileListener(scrapes)
	if err == nil {
		d.metrics = &endpoint{listener: listener, maxAnswers: maxScrapes, log: d.log}
	}
	return err
}

func (d *Daemon) bindEndpoints(cfg *config.Config) error {
	listener, err := admin.Listen(context.Background(), cfg.Socket)
	if err != nil {
		return err
	}
	d.socket = &endpoint{listener: listener}
	if err := d.overTCP.Prepare(cfg, ""); err != nil {
		return err
	}
	d.metrics, err = d.bindMetrics(cfg)
	return err
}

// bindMetrics returns the listener that cfg needs and the current configuration lacks, if any.
func (d *Daemon) bindMetrics(cfg *config.Config) (e *endpoint, err error) {
	if cfg.Metrics == "" || cfg.Metrics == d.Config().Metrics {
		return e, nil
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", cfg.Metrics)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w; choose another address", err)
	}
	return &endpoint{listener: listener, maxAnswers: maxScrapes, log: d.log}, nil
}

func (d *Daemon) switchMetrics(cfg *config.Config, bound *endpoint) {
	if cfg.Metrics != d.Config().Metrics {
		d.metrics.close()
		d.metrics = bound
		bound.serve(metrics.Handler(d.Status))
	}
}
