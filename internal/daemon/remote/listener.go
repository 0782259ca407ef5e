// Package remote offers the API over TCP: the listener with its certificate, the tokens,
// and the limits on callers. What a token may do to each object is for the api.Service to check.
package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/httpserve"
)

const retryPause = time.Second

// Listener follows the [api] table. A change has two steps, so that a start, reload or upgrade fails before
// it has changed anything: Prepare may fail, and Commit cannot. The zero value listens nowhere.
type Listener struct {
	certificate atomic.Pointer[tls.Certificate]

	mu       sync.Mutex
	closed   bool
	prepared *plan
	// address is the one in force. While it cannot be bound, problem says why and socket is nil.
	address string
	socket  net.Listener
	server  *http.Server
	problem error
}

type plan struct {
	address     string
	certificate *tls.Certificate
	// socket is nil if the address stays, or can only be bound once the old one is closed.
	socket net.Listener
}

func bind(address string) (net.Listener, error) {
	socket, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot offer the API: %w; free that address, or choose another in [api]", err)
	}
	return socket, nil
}

// overlap reports whether a listener at one address keeps another from the other.
func overlap(one, other string) bool {
	a, errA := net.ResolveTCPAddr("tcp", one)
	b, errB := net.ResolveTCPAddr("tcp", other)
	everywhere := func(ip net.IP) bool { return ip == nil || ip.IsUnspecified() }
	return errA == nil && errB == nil && a.Port == b.Port && (everywhere(a.IP) || everywhere(b.IP) || a.IP.Equal(b.IP))
}

// Prepare reads the certificate, and binds a new address. held is the address that srptd has now, in this
// process or in the one that it takes over from. Commit or Discard must follow a success.
func (l *Listener) Prepare(cfg *config.Config, held string) error {
	certificate, err := readCertificate(cfg)
	if err != nil {
		return err
	}
	next := &plan{address: cfg.API.Listen, certificate: certificate}
	if next.address != "" && next.address != held {
		next.socket, err = bind(next.address)
		if inOwnWay := errors.Is(err, syscall.EADDRINUSE) && overlap(next.address, held); err != nil && !inOwnWay {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.prepared = next
	return nil
}

// Discard takes Prepare back. After Commit it does nothing.
func (l *Listener) Discard() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.discardLocked()
}

func (l *Listener) discardLocked() {
	if l.prepared != nil && l.prepared.socket != nil {
		_ = l.prepared.socket.Close() // Nobody has been served by it.
	}
	l.prepared = nil
}

// Commit puts what was prepared in force. An address that cannot be bound is a Problem, and is tried until it can.
func (l *Listener) Commit(handler http.Handler, log logrus.FieldLogger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := l.prepared
	if next == nil || l.closed {
		l.discardLocked()
		return
	}
	l.prepared = nil
	l.certificate.Store(next.certificate)
	if next.address != l.address {
		l.stopLocked()
		l.address, l.socket = next.address, next.socket
		l.serveLocked(handler, log)
	}
}

// serveLocked does nothing if the listener is off, or serves already.
func (l *Listener) serveLocked(handler http.Handler, log logrus.FieldLogger) {
	if l.address == "" || l.server != nil {
		return
	}
	var err error
	if l.socket == nil {
		l.socket, err = bind(l.address)
	}
	if err != nil {
		if l.problem == nil {
			log.WithField("reason", err.Error()).Error("API not offered")
		}
		l.problem = err
		time.AfterFunc(retryPause, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.serveLocked(handler, log)
		})
		return
	}
	secure := &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return l.certificate.Load(), nil },
	}
	l.server, l.problem = httpserve.StartTLS(l.socket, secure, handler, log), nil
	log.WithField("address", l.address).Info("API offered")
}

// stopLocked frees the address at once. Closing a TLS connection writes to it, and so may wait for the client.
func (l *Listener) stopLocked() {
	if server := l.server; server != nil {
		_ = l.socket.Close() // It is closed whatever the error.
		go func() { _ = server.Close() }()
	}
	l.address, l.socket, l.server, l.problem = "", nil, nil, nil
}

// Close stops listening for good.
func (l *Listener) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.discardLocked()
	l.stopLocked()
}

// Problems says what keeps callers out.
func (l *Listener) Problems() (problems []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.problem != nil {
		problems = append(problems, l.problem.Error())
	}
	if c := l.certificate.Load(); c != nil && c.Leaf != nil && time.Now().After(c.Leaf.NotAfter) {
		problems = append(problems, fmt.Sprintf("the API's certificate expired on %s; replace it, and run `srptd reload`", c.Leaf.NotAfter.Format(time.DateOnly)))
	}
	return problems
}
