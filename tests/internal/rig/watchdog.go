//go:build guest

package rig

import (
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/lab"
)

// Watchdog plays systemd, and notes the daemon's signs of life.
type Watchdog struct {
	mu      sync.Mutex
	fed     int
	last    time.Time
	longest time.Duration
}

// Watch gives a daemon that has yet to start a watchdog with that period.
func Watch(t testing.TB, daemon *lab.Srptd, period time.Duration) *Watchdog {
	t.Helper()
	path := filepath.Join(t.TempDir(), "n")
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	lab.Must(t, err)
	t.Cleanup(func() { lab.Must(t, socket.Close()) })
	daemon.Env = append([]string{"NOTIFY_SOCKET=" + path, fmt.Sprint("WATCHDOG_USEC=", period.Microseconds())}, daemon.Env...)
	w := &Watchdog{last: time.Now()}
	go func() {
		for message := make([]byte, 256); ; {
			n, err := socket.Read(message)
			if err != nil {
				return
			}
			if string(message[:n]) == "WATCHDOG=1" {
				w.mu.Lock()
				w.fed, w.last, w.longest = w.fed+1, time.Now(), max(w.longest, time.Since(w.last))
				w.mu.Unlock()
			}
		}
	}()
	return w
}

// Fed counts the signs of life.
func (w *Watchdog) Fed() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.fed
}

// LongestGap is the longest time without a sign of life since the last call.
func (w *Watchdog) LongestGap() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	longest := max(w.longest, time.Since(w.last))
	w.longest = 0
	return longest
}
