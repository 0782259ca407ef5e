// Package httpserve serves HTTP so that clients that stall can neither use up the
// daemon's descriptors nor keep other clients out.
package httpserve

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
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
	answers := newRoom(maxAnswers, answerGrace)
	server := &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(w, r, handler, answers, maxBody) }),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, clientKey{}, c) },
		ReadTimeout: readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog: log.New(errorLog{logger}, "", 0), // The default writes to standard error, which may block.
	}
	limited := &limitedListener{Listener: listener, room: newRoom(MaxConnections, connectionGrace)}
	limited.open, limited.stop = context.WithCancel(context.Background())
	go func() { _ = server.Serve(limited) }() // It returns when the server is closed.
	return server
}

type clientKey struct{}

func answer(w http.ResponseWriter, r *http.Request, handler http.Handler, answers *room, maxBody int64) {
	c := r.Context().Value(clientKey{}).(*client)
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

type errorLog struct{ logrus.FieldLogger }

func (l errorLog) Write(line []byte) (int, error) {
	l.WithField("error", strings.TrimSpace(string(line))).Warn("cannot serve an HTTP client")
	return len(line), nil
}
