//go:build guest

//guest:rig afib
//guest:rig siw
//guest:rig small-hca

package fabrics

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/lab"
)

// adapter is a software RDMA device on a link of its own.
type adapter struct{ driver, name, link, ip string }

var (
	secondRXE = adapter{"rxe", "rxe1", "fabric1", "198.51.100.1"}
	firstSIW  = adapter{"siw", "siw1", "fabric1", "198.51.100.1"}
	secondSIW = adapter{"siw", "siw2", "fabric2", "203.0.113.1"}
)

func (a adapter) install(t *testing.T) {
	t.Helper()
	lab.AddLink(t, a.link, a.ip+"/24")
	lab.AddRDMA(t, a.name, a.driver, a.link)
}

func (a adapter) line(t *testing.T, d *lab.Srptd) string {
	t.Helper()
	return d.Target(t, "dest="+a.ip+":")
}

func (a adapter) login(t *testing.T, d *lab.Srptd, options ...string) *lab.Session {
	t.Helper()
	return lab.LoginVia(t, a.name, a.line(t, d), append([]string{"ch_count=1"}, options...)...)
}

func eachDriver(t *testing.T, test func(*testing.T, adapter)) {
	for _, a := range []adapter{secondRXE, firstSIW} {
		t.Run(a.driver, func(t *testing.T) {
			a.install(t)
			test(t, a)
		})
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func statusOf(t *testing.T, d *lab.Srptd) admin.Status {
	t.Helper()
	status, err := admin.NewClient(d.Socket).Status(bounded(t))
	lab.Must(t, err)
	return status
}

// channelsOn returns the serial numbers of a device's channels. A host that has
// had to reconnect shows as a change.
func channelsOn(t *testing.T, d *lab.Srptd, device string) (ids []uint64) {
	t.Helper()
	for _, host := range statusOf(t, d).Hosts {
		for _, channel := range host.Channels {
			if channel.Device == device {
				ids = append(ids, channel.ID)
			}
		}
	}
	return ids
}

// unbroken returns a check that a device still has just the channels that it has now.
func unbroken(t *testing.T, d *lab.Srptd, device string) (check func()) {
	t.Helper()
	before := channelsOn(t, d, device)
	if len(before) == 0 {
		t.Fatalf("%s has no channel", device)
	}
	return func() {
		t.Helper()
		if after := channelsOn(t, d, device); !slices.Equal(after, before) {
			t.Errorf("the channels of %s were %v, and are %v", device, before, after)
		}
	}
}

// awaitOffer waits until status does or does not offer a login at an address.
func awaitOffer(t *testing.T, d *lab.Srptd, ip string, offered bool) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the offer of %s to be %t", ip, offered), func() bool {
		return offered == strings.Contains(strings.Join(statusOf(t, d).AddTarget, "\n"), "dest="+ip+":")
	})
}

// markOffset lies beyond what loads and lab.Disk.Verify write.
const (
	imageSize  = 8 * lab.MiB
	markOffset = 6 * lab.MiB
)

// mark writes random data, too much to be immediate, and returns a check that a disk holds it.
func mark(t *testing.T, disk lab.Disk) (check func(lab.Disk)) {
	t.Helper()
	want := make([]byte, 32*lab.KiB)
	_, _ = rand.Read(want) // never fails
	lab.Must(t, disk.WriteAt(want, markOffset))
	return func(disk lab.Disk) {
		t.Helper()
		got := make([]byte, len(want))
		lab.Must(t, disk.ReadAt(got, markOffset))
		if !bytes.Equal(got, want) {
			t.Errorf("%s does not hold what was written", disk.Block)
		}
	}
}

func wantWorking(t *testing.T, disk lab.Disk) {
	t.Helper()
	mark(t, disk)(disk)
}

// watchLogin runs "srptd connect --watch" on one line. Each call of the result
// waits for the next login that it makes, which must go through the adapter.
func (a adapter) watchLogin(t *testing.T, line string) (next func() *lab.Session) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "targets")
	lab.Write(t, file, line+",ch_count=1\n")
	watch, logins := lab.Start(t, nil, "srptd", "connect", "--watch", file), 0
	return func() *lab.Session {
		t.Helper()
		logins++
		lab.Eventually(t, "srptd connect to log in", func() bool { return strings.Count(watch.Stderr(), `"logged in"`) >= logins })
		ports, err := filepath.Glob("/sys/class/srp_remote_ports/port-*")
		lab.Must(t, err)
		for _, port := range ports {
			session := &lab.Session{}
			_, err := fmt.Sscanf(filepath.Base(port), "port-%d:", &session.Host)
			lab.Must(t, err)
			if lab.Read(t, session.HostFile("local_ib_device")) == a.name {
				t.Cleanup(func() {
					watch.Kill(t)
					session.Logout(t)
				})
				return session
			}
		}
		t.Fatalf("no login goes through %s:\n%s", a.name, watch.Stderr())
		return nil
	}
}
