package connect

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/sys/unix"
)

type watched struct {
	*fakeKernel
	states chan string
	log    *logtest.Hook
}

func watch(t *testing.T, k *fakeKernel, file string) watched {
	log, hook := logtest.NewNullLogger()
	w := watched{k, make(chan string, 100), hook}
	w.save(file)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- k.host("").Watch(ctx, w.path(), log, func(s string) { w.states <- s }) }()
	t.Cleanup(func() {
		stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return w
}

func (w watched) path() string     { return filepath.Join(w.class, "targets") }
func (w watched) save(file string) { w.put("", map[string]string{"targets": file}) }

// after lets time pass, checks the number of logins and returns that of writes.
func (w watched) after(d time.Duration, wantLogins int) int {
	w.t.Helper()
	time.Sleep(d + time.Millisecond)
	synctest.Wait()
	logins, writes := w.counts()
	if logins != wantLogins {
		w.t.Fatalf("%d logins, want %d", logins, wantLogins)
	}
	return writes
}

func TestWatchOutlastsBootOrderAndOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watch(t, newFakeKernel(t), ipLine)
		w.after(time.Minute, 0)
		w.setRefusal(func(string) error { return unix.ECONNRESET })
		w.addPort("rxe0", "1", "Ethernet", "fe80::1", "eth0")
		if writes := w.after(10*time.Minute, 0); writes < 15 || writes > 25 || len(w.log.AllEntries()) != 2 {
			t.Errorf("%d attempts and %d log lines in ten minutes", writes, len(w.log.AllEntries()))
		}
		w.setRefusal(nil)
		if writes := w.after(maxRetry, 1); w.after(5*time.Minute, 1) != writes {
			t.Error("a login that holds was written again")
		}
		lost := list(w.class, "scsi_host")[0]
		w.hide(lost)
		w.after(tick, 1)
		w.forget(lost)
		w.after(2*tick, 1)
		var states []string
		for len(w.states) > 0 {
			states = append(states, <-w.states)
		}
		down, up := "STATUS=0 of 1 logged in", "STATUS=1 of 1 logged in"
		if want := []string{down, "READY=1", up, down, up}; !slices.Equal(states, want) {
			t.Errorf("states %q, want %q", states, want)
		}
	})
}

func TestWatchFollowsTheFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watch(t, mixedKernel(t), "# nothing yet")
		w.after(0, 0)
		w.save(ipLine + ",initiator_ext=1")
		w.after(tick, 0)
		w.save(ipLine + ",initiator_ext=12\r\noops\r\n" + ibLine)
		w.after(2*tick, 2)

		if err := os.Remove(w.path()); err != nil {
			t.Fatal(err)
		}
		w.after(2*tick, 2)
		w.hide("host1")
		w.forget("host1")
		w.after(tick, 2)

		w.save(ipLine + ",initiator_ext=12")
		w.after(2*tick, 2)
		w.hide("host2")
		w.forget("host2")
		w.after(time.Minute, 1)
	})
}

// The kernel says EEXIST for a login that is on its way out, and sysfs shows a
// neighbour that looks the same.
func TestWatchIsNotFooledByANeighbour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watch(t, mixedKernel(t), ipLine+"\n"+ipLine+",initiator_ext=1")
		w.after(0, 2)
		w.hide("host1")
		w.after(tick, 2)
		w.forget("host1")
		w.after(2*tick, 2)
	})
}

func TestWatchIsReadyDespiteAHungLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := mixedKernel(t)
		k.refuse = func(string) error { <-t.Context().Done(); return unix.ETIMEDOUT }
		if state := <-watch(t, k, ipLine).states; state != "READY=1" {
			t.Errorf("first state %q", state)
		}
	})
}

func TestWatchNeedsAFile(t *testing.T) {
	log, _ := logtest.NewNullLogger()
	for _, path := range []string{filepath.Join(t.TempDir(), "absent"), os.DevNull} {
		if err := NewHost("").Watch(t.Context(), path, log, nil); err == nil {
			t.Errorf("watched %s", path)
		}
	}
}

func TestWatchIsNotMisledByAReusedHostNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watch(t, mixedKernel(t), ipLine)
		w.after(0, 1)
		// The login goes, and another path to the target gets its number.
		if err := os.Rename(filepath.Join(w.class, "scsi_host/host1"), filepath.Join(w.class, "gone")); err != nil {
			t.Fatal(err)
		}
		w.forget("host1")
		w.put("scsi_host/host1", map[string]string{"id_ext": hex64(1), "ioc_guid": hex64(2)})
		w.after(tick, 1)
	})
}
