//go:build guest

package handover

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/tests/internal/imitate"
	"github.com/srptd/srptd/tests/lab"
)

var upgrades = flag.Int("upgrades", 3, "how many upgrades a host sits through")

func TestAHostSitsThroughUpgrades(t *testing.T) {
	const longestPause = 3 * time.Second
	s := newSite(t)
	lab.Run(t, "srptd", "connect", s.daemon.Target(t, "dest="+lab.IPv4+":"))
	h := s.work(lab.AdoptLogin(t))
	var pauses []time.Duration
	for range *upgrades {
		pauses = append(pauses, h.longestRead(s.upgrade).Round(time.Millisecond))
	}
	slices.Sort(pauses)
	t.Logf("%d upgrades paused I/O for %s to %s, and for %s at the median", len(pauses), pauses[0], pauses[len(pauses)-1], pauses[len(pauses)/2])
	if slices.Max(pauses) > longestPause {
		t.Errorf("the pauses were %v", pauses)
	}
	if logins := s.status().Counters.Logins; logins <= uint64(*upgrades) {
		t.Errorf("the counters have %d logins", logins)
	}
	h.finish()
}

func TestTheKernelsOwnTimersGiveNoError(t *testing.T) {
	s := newSite(t)
	h := s.work(s.daemon.Login(t))
	t.Logf("I/O paused for %s", h.longestRead(s.upgrade).Round(time.Millisecond))
	h.finish()
}

// windows keeps one login going as that driver does: when it ends, it tries three times at once, and then never again.
func windows(ctx context.Context, line string, writes *atomic.Int64) error {
	const tries, block = 3, 512
	lun, last := initiator.LUN(ramLUN), make([]byte, block)
	for ctx.Err() == nil {
		var channel *initiator.Channel
		var err error
		for try := 0; channel == nil && try < tries; try++ {
			channel, err = imitate.Login(ctx, line, initiator.Options{Profile: initiator.Windows()})
		}
		for err == nil {
			// A write that the logout cut off is sent again.
			next := bytes.Repeat([]byte{byte(writes.Load() + 1)}, block)
			var result initiator.Result
			result, err = channel.Do(ctx, initiator.Write16(lun, 0, 1, block), next)
			if err == nil && result.Err() == nil {
				err = channel.Read(ctx, lun, 0, block, last)
				if err == nil && !bytes.Equal(last, next) {
					return fmt.Errorf("it wrote %#x, and read %#x", next[0], last[0])
				}
				writes.Add(1)
			} else if failed, answered := errors.AsType[*initiator.StatusError](result.Err()); answered && writes.Load() > 0 {
				return failed
			}
			time.Sleep(20 * time.Millisecond)
		}
		if channel == nil && ctx.Err() == nil {
			return fmt.Errorf("it has given up: %w", err)
		} else if channel != nil {
			channel.Close()
		}
	}
	return nil
}

func TestTheWindowsModelStaysLoggedIn(t *testing.T) {
	s := newSite(t)
	line := s.daemon.Target(t, "dgid="+lab.GID(t, lab.Device))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var writes atomic.Int64
	outcome := make(chan error, 1)
	go func() { outcome <- windows(ctx, line, &writes) }()
	awaitWrites := func() {
		before := writes.Load()
		lab.Eventually(t, "the model's writes", func() bool { return writes.Load() > before+2 || len(outcome) > 0 })
	}
	awaitWrites()
	for i := 0; i < min(*upgrades, 10) && len(outcome) == 0; i++ {
		s.upgrade()
		awaitWrites()
	}
	if status := s.status(); len(outcome) == 0 && (!status.Hosts[0].NoReconnect || len(status.Refusals) > 0) {
		t.Errorf("it is not taken for Windows, or has been refused: %+v", status)
	}
	cancel()
	lab.Must(t, <-outcome)
}
