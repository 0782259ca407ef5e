package httpserve

import (
	"io"
	"net"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"
)

// StartStreaming is Start for trusted clients, some of whose requests are streams. A stream has no limit
// on its length or its pauses, and never loses its connection to another, so the handler must bound their number.
func StartStreaming(listener net.Listener, handler http.Handler, isStream func(*http.Request) bool, logger logrus.FieldLogger) *http.Server {
	ordinary := bounded(handler, MaxConnections, maxBody)
	either := func(w http.ResponseWriter, r *http.Request) {
		if isStream(r) {
			stream(w, r, handler)
		} else {
			ordinary(w, r)
		}
	}
	return start(limit(listener), http.HandlerFunc(either), errorLog{FieldLogger: logger})
}

// stream ignores the errors of a connection that has gone, which the handler meets too.
func stream(w http.ResponseWriter, r *http.Request, handler http.Handler) {
	c, control := clientOf(r), http.NewResponseController(w)
	c.stopClock()
	c.streaming.Store(true)
	_ = c.SetDeadline(time.Time{})
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	handler.ServeHTTP(w, r)
	_ = control.Flush()
	if r.ContentLength == 0 {
		return // The end of the answer is still to be written, to a client that may pause.
	}

	// A client that is refused while it sends must get to read why, before its writes fail.
	c.streaming.Store(false)
	c.startClock()
	_ = c.SetReadDeadline(time.Now().Add(readTimeout))
	_, _ = io.Copy(io.Discard, r.Body)
}
