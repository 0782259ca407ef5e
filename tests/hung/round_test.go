//go:build guest

package hung

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

const (
	// silence is how long a store must be silent for status to name it, with a margin.
	silence = 10*time.Second + 500*time.Millisecond
	// watchdogPeriod is far shorter than the unit's, so that each round outlasts it.
	watchdogPeriod = 4 * time.Second
	// reloadLimit allows for a reload's own wait for stores.
	reloadLimit = 30 * time.Second
)

// hang makes stores hang until the test ends.
type hang func(*testing.T)

// command is a request to a store that may hang.
type command struct {
	name    string
	request scsitest.Request
	// mustHang is set if no correct target could answer it. Others hang or not, as the kernel has it.
	mustHang bool
	// mayAbort is set if the test does something that may end it.
	mayAbort bool

	host  sickHost
	sent  workload.Command
	ended bool
	err   error
	hung  bool // when the stores were let go
}

// await reports whether the command has ended before the context.
func (c *command) await(ctx context.Context) bool {
	if !c.ended {
		result, err := c.host.Await(ctx, c.sent.Task)
		c.ended = err == nil || c.host.State() == initiator.Ended
		c.err = cmp.Or(err, result.Err())
	}
	return c.ended
}

// round is a time during which stores hang.
type round struct {
	*testing.T
	*target
	commands []*command
}

// whileHung hangs stores, has provoke send them commands, and sees that all else goes on. It then lets the stores
// go, and returns once every command has succeeded. If that cannot be, it ends the test.
func (x *target) whileHung(t *testing.T, stop hang, provoke func(*round)) {
	runtime.GC()
	time.Sleep(time.Second) // md marks an idle array clean, and the next write must then wait for its superblocks.
	r, started, finished := &round{target: x}, false, false
	t.Run("hung", func(t *testing.T) {
		r.T = t
		stop(t)
		x.healthy.start()
		started = true
		defer close(x.healthy.stop)
		x.watchdog.LongestGap()
		provoke(r)
		r.goOn()
		finished = true
	})
	if started {
		x.healthy.judge(t)
	}
	ctx, hung := patiently(t), 0
	for _, c := range r.commands {
		if !c.await(ctx) || c.err != nil && !c.mayAbort {
			t.Fatalf("once its store went on, %s ended with: %v", c.name, c.err)
		}
		if c.hung {
			hung++
		}
	}
	if !finished {
		t.FailNow()
	}
	t.Logf("%d of %d commands hung; the host was held for at most %v; its longest wait was %v", hung, len(r.commands), x.healthy.held.Round(100*time.Microsecond), x.healthy.worst)
}

// send starts commands, and has the healthy host follow them with a write and a read.
func (r *round) send(host sickHost, commands ...*command) {
	ctx, cancel := context.WithTimeout(r.Context(), givenUp)
	defer cancel()
	for _, c := range commands {
		var err error
		c.host = host
		c.sent, err = workload.Start(ctx, host.Channel, c.request)
		lab.Must(r, err)
		r.commands = append(r.commands, c)
	}
	r.probe(commands[0].name, 2)
}

// probe has the healthy host make so many requests.
func (r *round) probe(doing string, requests int) {
	for range requests {
		if !r.healthy.served(doing, false) {
			r.stalled("the healthy host got no answer, at " + doing)
		}
	}
}

func (r *round) stalled(what string) {
	r.Fatalf("%s\n%s", what, kernelStacks(r.daemon.PID()))
}

// step does something that must end within a limit, while the healthy host works on.
func (r *round) step(doing string, limit time.Duration, do func(context.Context) error) {
	r.probe(doing, 1)
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	if err := do(ctx); err != nil {
		r.stalled(fmt.Sprintf("%s, which has %v: %v", doing, limit, err))
	}
}

// goOn tries all that is promised to go on.
func (r *round) goOn() {
	named := time.Now().Add(silence)
	r.probe("the end of the commands", 2*healthyDisks)
	if !r.healthy.served("a large read", true) {
		r.stalled("the healthy host got no answer to a large read")
	}
	r.step("a garbage collection", givenUp, r.collectGarbage)
	r.spares++
	r.configure(r.T)
	r.step("a reload", reloadLimit, func(ctx context.Context) error {
		_, err := admin.NewClient(r.daemon.Socket).Reload(ctx, admin.ReloadRequest{})
		return err
	})
	r.step("a login", givenUp, r.visit)
	r.probe("the wait for status", 1)
	time.Sleep(time.Until(named))
	r.step("another garbage collection", givenUp, r.collectGarbage)
	var status admin.Status
	r.step("status", givenUp, func(ctx context.Context) (err error) {
		status, err = admin.NewClient(r.daemon.Socket).Status(ctx)
		return err
	})
	r.probe("the end", 2*healthyDisks)
	if gap := r.watchdog.LongestGap(); gap > watchdogPeriod {
		r.Errorf("the watchdog was not fed for %v", gap)
	}
	r.count()
	r.checkStatus(status)
	if *showStacks {
		r.Log(kernelStacks(r.daemon.PID()))
	}
}

func (r *round) collectGarbage(ctx context.Context) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", r.daemon.Socket)
	}}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://srptd/debug/pprof/heap?gc=1", nil)
	lab.Must(r, err)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// visit logs in, and reads a healthy disk and the one that the last reload has added.
func (r *round) visit(ctx context.Context) error {
	host := r.loginAs(r.T, visitor)
	defer host.Close()
	for _, lun := range []int{healthyBlock, healthyDisks + r.spares - 1} {
		if err := host.Ready(ctx, initiator.LUN(lun)); err != nil {
			return err
		}
		if _, err := workload.Do(ctx, host.Channel, workload.Extent{Disk: lun, Pages: 1}.Read()); err != nil {
			return err
		}
	}
	return nil
}

// count notes which commands hang. A round in which none does has proved nothing.
func (r *round) count() {
	now, cancel := context.WithCancel(r.Context())
	cancel()
	for range 2 { // A look at one command may bring in the answers to others.
		for _, c := range r.commands {
			c.hung = !c.await(now)
		}
	}
	var answered []string
	for _, c := range r.commands {
		if c.mustHang && !c.hung {
			answered = append(answered, fmt.Sprintf("%s (error: %v)", c.name, c.err))
		}
	}
	if len(answered) > 0 {
		r.Errorf("%d commands were answered that had to hang: %s", len(answered), strings.Join(answered[:min(len(answered), 8)], "; "))
	}
	if !slices.ContainsFunc(r.commands, func(c *command) bool { return c.hung }) {
		r.Error("nothing hung")
	}
}

func (r *round) checkStatus(status admin.Status) {
	unnamed, problems := map[string]string{}, map[string]string{}
	for _, disk := range status.Disks {
		problems[disk.Name] = disk.Problem
	}
	for _, c := range r.commands {
		if name := rig.Name(int(c.request.LUN)); c.hung && c.request.LUN >= firstSick && !strings.Contains(problems[name], "not answered") {
			unnamed[name] = fmt.Sprintf("%s: %q", c.name, problems[name])
		}
	}
	if len(unnamed) > 0 {
		r.Errorf("status does not name %d hung disks: %.600s", len(unnamed), fmt.Sprint(unnamed))
	}
	for lun, name := range healthyNames {
		if problem, listed := problems[rig.Name(lun)]; !listed || problem != "" {
			r.Errorf("of %s, which is healthy, status says %q", name, problem)
		}
	}
}
