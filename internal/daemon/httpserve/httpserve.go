// Package httpserve serves HTTP so that clients that stall can neither use up the
// daemon's descriptors nor keep other clients out.
package httpserve

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
)

// MaxConnections is the most connections that one server holds.
const MaxConnections = 64

const (
	readTimeout  = 10 * time.Second // for a whole request
	writeTimeout = 30 * time.Second // for each write; a handler may take any time to come to it
	idleTimeout  = 5 * time.Minute
	maxHeader    = 16 << 10
	maxBody      = 128 << 10 // A handler sees no more than this.

	// While others wait, a client may stall for this long before it loses its connection.
	connectionGrace = 100 * time.Millisecond
	answerGrace     = time.Second
)

// Start serves handler until the server is closed. It answers up to maxAnswers
// requests at once, and the others wait.
func Start(listener net.Listener, handler http.Handler, maxAnswers int, logger logrus.FieldLogger) *http.Server {
	return StartLarge(listener, handler, maxAnswers, maxBody, logger)
}

// StartLarge is Start for requests whose bodies have up to maxBody bytes.
func StartLarge(listener net.Listener, handler http.Handler, maxAnswers int, maxBody int64, logger logrus.FieldLogger) *http.Server {
	return start(limit(listener), bounded(handler, maxAnswers, maxBody), errorLog{FieldLogger: logger})
}

// StartTLS is Start with TLS. Since anyone can cause failed handshakes, few are logged.
func StartTLS(listener net.Listener, config *tls.Config, handler http.Handler, logger logrus.FieldLogger) *http.Server {
	few := rate.NewLimiter(rate.Every(10*time.Second), 10)
	return start(tls.NewListener(limit(listener), config), bounded(handler, MaxConnections, maxBody), errorLog{logger, few})
}

func start(listener net.Listener, handler http.Handler, failures errorLog) *http.Server {
	server := &http.Server{
		Handler: handler, ConnContext: withClient,
		ReadTimeout: readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog: log.New(failures, "", 0), // The default writes to standard error, which may block.
	}
	go func() { _ = server.Serve(listener) }() // It returns when the server is closed.
	return server
}

func limit(listener net.Listener) net.Listener {
	limited := &limitedListener{Listener: listener, room: newRoom(MaxConnections, connectionGrace)}
	limited.open, limited.stop = context.WithCancel(context.Background())
	return limited
}

func bounded(handler http.Handler, maxAnswers int, maxBody int64) http.HandlerFunc {
	answers := newRoom(maxAnswers, answerGrace)
	return func(w http.ResponseWriter, r *http.Request) { answer(w, r, handler, answers, maxBody) }
}

type clientKey struct{}

func withClient(ctx context.Context, c net.Conn) context.Context {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return context.WithValue(ctx, clientKey{}, c)
}

func clientOf(r *http.Request) *client { return r.Context().Value(clientKey{}).(*client) }

// Conn returns the connection that a request came by, as the listener accepted it.
func Conn(r *http.Request) net.Conn { return clientOf(r).Conn }

func answer(w http.ResponseWriter, r *http.Request, handler http.Handler, answers *room, maxBody int64) {
	c := clientOf(r)
	// The body is read first, so that a client that never sends it counts as stalled.
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody))
	if err != nil {
		http.Error(w, "the request is incomplete", http.StatusBadRequest)
		return
	}
	r = r.WithContext(r.Context()) // a copy, as the server still needs the real body
	r.Body = io.NopCloser(bytes.NewReader(body))
	c.stopClock()
	defer c.startClock()
	if answers.enter(r.Context(), c) {
		defer answers.leave(c)
		handler.ServeHTTP(w, r)
	}
}

type limitedListener struct {
	net.Listener
	room *room
	open context.Context
	stop context.CancelFunc
}

// Accept waits for room. Meanwhile later clients wait in the kernel, and cost no descriptor.
func (l *limitedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &client{Conn: conn, room: l.room}
	if !l.room.enter(l.open, c) {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	c.startClock()
	return c, nil
}

func (l *limitedListener) Close() error {
	l.stop()
	return l.Listener.Close()
}

type errorLog struct {
	logrus.FieldLogger
	limiter *rate.Limiter // nil to log all
}

func (l errorLog) Write(line []byte) (int, error) {
	if l.limiter == nil || l.limiter.Allow() {
		l.WithField("error", strings.TrimSpace(string(line))).Warn("cannot serve an HTTP client")
	}
	return len(line), nil
}
