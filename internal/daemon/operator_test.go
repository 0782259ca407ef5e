package daemon_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
)

func TestStatusSaysWhatWouldAdmitARefusedHost(t *testing.T) {
	r := newRig(t, oneDisk).start()
	for range 2 {
		_, err := r.tryLogin(99, initiator.Linux())
		r.failsWith(err)
	}
	status := r.status()
	refusal := status.Refusals[0]
	r.equal("the refusal", fmt.Sprint(len(status.Refusals), refusal.Count, refusal.Cause, refusal.Admit), fmt.Sprint(1, 2, "not_allowed", `allow = ["192.0.2.99"]`))
	r.mentions(status.Text(), "Refused logins", refusal.Admit)

	r.mustReload(oneDisk + "[[host]]\nname = 'new'\nluns = { 0 = 'a' }\n" + refusal.Admit)
	r.login(99).expect(0, "good")
}

func TestStatusShowsChannelsAndNamesWindowsHosts(t *testing.T) {
	r := newRig(t, oneDisk+hostTable("win", "0x0000000000000c00", "0 = 'a'")).start()
	r.equal("a write", r.login(11).write(0, 1), "good")
	_, err := r.tryLogin(12, initiator.Windows())
	r.must(err)
	status := r.status()
	linux, windows := status.Hosts[0], status.Hosts[1]
	r.equal("who stays away", fmt.Sprint(linux.NoReconnect, windows.NoReconnect), "false true")
	r.equal("the depths asked", fmt.Sprint(linux.Channels[0].Asked, windows.Channels[0].Asked), "0/4 15/16")
	r.mentions(status.Text(), "will not come back by themselves after a restart, so use `srptd upgrade`\n  win\n")
	encoded, err := json.Marshal(status)
	r.must(err)
	if rest := strings.NewReplacer(`"last_error":null`, "", `"ceph":null`, "").Replace(string(encoded)); strings.Contains(rest, "null") {
		t.Errorf("an empty list is null in %s", rest)
	}
}

func TestBlockOutlastsARestartAndAWiderEntry(t *testing.T) {
	for _, who := range []string{"H1", "192.0.2.11"} {
		t.Run(who, func(t *testing.T) {
			r := newRig(t, oneDisk+hostTable("rest", "any", "0 = 'a'")).start()
			h, other := r.login(11), r.login(12)
			report, err := r.client.Disconnect(r.ctx, admin.DisconnectRequest{Host: who, Block: true})
			r.must(err)
			r.mentions(report.Changes[0], ": 1 ")
			r.failsWith(h.AwaitEnd(r.ctx))
			other.expect(0, "good")

			r.restart()
			_, err = r.tryLogin(11, initiator.Linux())
			r.failsWith(err)
			r.equal("the cause", r.status().Refusals[0].Cause, "blocked")
			_, err = r.client.Unblock(r.ctx, admin.UnblockRequest{Host: who})
			r.must(err)
			r.login(11).expect(0, "good")
			_, err = r.client.Unblock(r.ctx, admin.UnblockRequest{Host: who})
			r.failsWith(err, "not blocked")
		})
	}
}

func TestSocketIsPrivateAndNotTakenFromALiveDaemon(t *testing.T) {
	r := newRig(t, oneDisk).start()
	info, err := os.Stat(r.path("admin.sock"))
	r.must(err)
	r.equal("the socket's mode", info.Mode().Perm().String(), "-rw-------")
	_, err = admin.Listen(r.ctx, r.path("admin.sock"))
	r.failsWith(err, "another srptd")
	_, err = admin.Listen(r.ctx, r.path("a.img"))
	r.failsWith(err, "not a socket")
	_, err = r.client.Disconnect(r.ctx, admin.DisconnectRequest{Host: "\x1b[2J"})
	r.failsWith(err, `"\x1b[2J" is neither`)
	_, err = r.client.Disconnect(r.ctx, admin.DisconnectRequest{Host: strings.Repeat("x", 70<<10)})
	r.failsWith(err, "at most")
	r.stop()
	_, err = r.client.Status(r.ctx)
	r.failsWith(err, "no srptd is running")
}

func TestFailedStartHoldsNothing(t *testing.T) {
	r := newRig(t, oneDisk+fmt.Sprintf("[target]\nlisten = [':%d']", takenPort))
	r.failsWith(r.tryStart(), "in use")
	r.configure(oneDisk)
	r.start().login(11).expect(0, "good")
}
