package spool_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"pgregory.net/rapid"

	"github.com/srptd/srptd/internal/daemon/spool"
)

// reader takes a message for each result that is sent to it, and all once that channel is closed.
type reader struct {
	results chan error
	taken   []string
}

func (r *reader) Write(message []byte) (int, error) {
	if err := <-r.results; err != nil {
		return 0, err
	}
	r.taken = append(r.taken, string(message))
	return len(message), nil
}

func spooledLog() (*logrus.Logger, *spool.Writer, *reader) {
	log, r := logrus.New(), &reader{results: make(chan error)}
	log.SetFormatter(&logrus.JSONFormatter{})
	log.SetOutput(r)
	return log, spool.Log(log), r
}

func TestEveryMessageArrivesInOrderOrIsReportedLost(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		// A step above 0 writes so many KiB. At 0 the reader takes a message, and below it fails.
		steps := rapid.SliceOfN(rapid.SampledFrom([]int{-1, 0, 0, 1, 300, 700}), 0, 20).Draw(rt, "steps")
		var taken []string
		sent, reports := 0, 0
		synctest.Test(t, func(*testing.T) {
			log, w, r := spooledLog()
			hook := logtest.NewLocal(log)
			send := func(kib int) {
				sent++
				fmt.Fprintf(w, `{"number":%d}%s`, sent, strings.Repeat(" ", kib<<10))
			}
			for _, step := range steps {
				synctest.Wait()
				if step > 0 {
					send(step)
					continue
				}
				select {
				case r.results <- map[int]error{-1: errors.New("no space")}[step]:
				default:
				}
			}
			send(0)
			close(r.results)
			w.Drain()
			taken, reports = r.taken, len(hook.AllEntries())
		})
		last, lost := 0, 0
		for _, line := range taken {
			var entry struct {
				Number int
				Lost   int `json:"lost_total"`
			}
			if err := json.NewDecoder(strings.NewReader(line)).Decode(&entry); err != nil {
				rt.Fatal(err)
			}
			if entry.Number == 0 {
				lost = entry.Lost
				continue
			}
			if entry.Number <= last {
				rt.Fatalf("message %d came after %d", entry.Number, last)
			}
			last = entry.Number
		}
		if last != sent || len(taken)+lost != sent+reports {
			rt.Fatalf("of %d messages and %d reports, %d arrived and %d are said to be lost; the last to arrive is %d", sent, reports, len(taken), lost, last)
		}
	})
}

func TestAStuckReaderCostsBoundedTimeAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, w, r := spooledLog()
		begin := time.Now()
		for range 3000 {
			log.Info(strings.Repeat("x", 1000))
		}
		w.Drain()
		if took := time.Since(begin); took != 2*time.Second {
			t.Errorf("logging and draining took %s", took)
		}
		close(r.results)
		w.Drain()
		if kept := len(strings.Join(r.taken, "")); kept < 1000<<10 || kept > 1030<<10 {
			t.Errorf("%d bytes were kept, want about 1 MiB", kept)
		}
	})
}
