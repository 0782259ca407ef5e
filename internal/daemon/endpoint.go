package daemon

import (
	"context"
	"fmt"
	"net"
	"net/http"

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

func (d *Daemon) bindEndpoints(cfg *config.Config) error {
	listener, err := admin.Listen(context.Background(), cfg.Socket)
	if err != nil {
		return err
	}
	d.socket = &endpoint{listener: listener, maxAnswers: httpserve.MaxConnections, log: d.log}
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
