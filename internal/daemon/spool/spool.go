// Package spool keeps a reader that has stopped reading from blocking the daemon:
// the reader of its log, of its standard output or of its messages to systemd.
package spool

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"
)

const (
	// capacity is how many bytes may wait. Beyond it the oldest messages are dropped.
	capacity = 1 << 20
	// drainWait is the longest that Drain waits.
	drainWait = 2 * time.Second
)

// Writer passes each Write on as one message, in order, from a goroutine of its
// own. Its methods may be called from any goroutine.
type Writer struct {
	out  io.Writer
	log  logrus.FieldLogger
	name string

	mu       sync.Mutex
	queue    [][]byte
	size     int           // of the queue, in bytes
	lost     int           // messages, since the start
	reported int           // lost, at the last report
	emptied  chan struct{} // nil unless the goroutine runs; closed when it ends
}

// New returns a writer to out. Once out takes messages again after some were
// lost, log is told their number and the given name of the output.
func New(out io.Writer, name string, log logrus.FieldLogger) *Writer {
	return &Writer{out: out, name: name, log: log}
}

// Log puts a Writer between log and its output.
func Log(log *logrus.Logger) *Writer {
	w := New(log.Out, "log", log)
	log.SetOutput(w)
	return w
}

// Systemd returns a writer that hands each message to sd_notify.
func Systemd(log logrus.FieldLogger) *Writer { return New(notifier{log}, "systemd", log) }

type notifier struct{ log logrus.FieldLogger }

func (n notifier) Write(message []byte) (int, error) {
	if _, err := systemd.SdNotify(false, string(message)); err != nil {
		n.log.WithError(err).Warn("cannot notify systemd")
		return 0, fmt.Errorf("sd_notify: %w", err)
	}
	return len(message), nil
}

// Write queues a message. It never blocks and never fails.
func (w *Writer) Write(message []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) > 0 && w.size+len(message) > capacity {
		w.popLocked()
		w.lost++
	}
	w.queue = append(w.queue, bytes.Clone(message))
	w.size += len(message)
	if w.emptied == nil {
		w.emptied = make(chan struct{})
		go w.deliver()
	}
	return len(message), nil
}

func (w *Writer) popLocked() []byte {
	message := w.queue[0]
	w.queue[0] = nil
	w.queue = w.queue[1:]
	w.size -= len(message)
	return message
}

func (w *Writer) deliver() {
	for {
		message, ok := w.next()
		if !ok {
			return
		}
		_, err := w.out.Write(message)
		if total := w.lostToReport(err); total > 0 {
			w.log.WithFields(logrus.Fields{"output": w.name, "lost_total": total}).Error("messages were lost because their reader did not take them")
		}
	}
}

// next returns the oldest message. If there is none, the caller's goroutine must end.
func (w *Writer) next() (message []byte, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		close(w.emptied)
		w.emptied = nil
		return nil, false
	}
	return w.popLocked(), true
}

// lostToReport takes the result of a write, and returns 0 unless a report is due.
// The report may come through this very queue. So it waits until writes work and
// there is room, and it gives a total, which makes up for a report that was lost.
func (w *Writer) lostToReport(err error) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.lost++
	}
	if err != nil || w.lost == w.reported || w.size > capacity/2 {
		return 0
	}
	w.reported = w.lost
	return w.lost
}

// Drain waits until all messages are written, for at most two seconds. Call it before exiting.
func (w *Writer) Drain() {
	w.mu.Lock()
	emptied := w.emptied
	w.mu.Unlock()
	if emptied == nil {
		return
	}
	select {
	case <-emptied:
	case <-time.After(drainWait):
	}
}
