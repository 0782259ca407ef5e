//go:build guest

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/cluster/internal/host"
	"github.com/srptd/srptd/tests/lab"
)

const (
	commandPort = ":8000"
	connectWait = 10 * time.Second
)

// joined exists on a machine whose cluster services start at boot. It stands in for `systemctl enable`, since the root does not last.
const joined = "/local/joined"

// state is what can be learnt about a machine without starting a program on it.
type state struct {
	Boot      string
	DRBD      string
	AddTarget []string
	Pair      admin.Pair
}

// takeCommands runs on a storage machine. It copies the journal to the rack, and serves the host's guest.
func takeCommands(t *testing.T) {
	lab.Eventually(t, "the journal", func() bool {
		_, err := os.Stat("/run/systemd/journal/stdout")
		return err == nil && exec.Command("systemctl", "start", "journal").Run() == nil
	})
	journal := exec.Command("journalctl", "--follow", "--lines=0", "--no-hostname", "--output=short-precise")
	journal.Stdout = os.Stdout
	lab.Must(t, journal.Start())
	if _, err := os.Stat(joined); err == nil {
		lab.Run(t, "systemctl", "start", "--no-block", "pacemaker")
	}

	boot := lab.Read(t, "/proc/sys/kernel/random/boot_id")
	daemon := admin.NewClient(config.DefaultSocket)
	http.HandleFunc("GET /state", func(w http.ResponseWriter, r *http.Request) {
		// By this machine's clock, so that questions cannot take up all the time of a slow one.
		time.Sleep(500 * time.Millisecond)
		drbd, _ := os.ReadFile("/proc/drbd") // There is none until the module is loaded.
		s := state{Boot: boot, DRBD: string(drbd)}
		if status, err := daemon.Status(r.Context()); err == nil {
			s.AddTarget, s.Pair = status.AddTarget, *status.Pair
		}
		_ = json.NewEncoder(w).Encode(s)
	})
	http.HandleFunc("POST /sh", func(w http.ResponseWriter, r *http.Request) {
		script, _ := io.ReadAll(r.Body)
		out, err := exec.Command("sh", "-ec", string(script)).CombinedOutput()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
		_, _ = w.Write(out)
	})
	t.Fatal(http.ListenAndServe(commandPort, nil))
}

// machine is a storage machine, as the host's guest reaches it.
type machine struct {
	t     *testing.T
	index int
}

func (m machine) name() string { return machineNames[m.index] }

func (m machine) call(limit time.Duration, method, path, body string) (string, error) {
	request, err := http.NewRequest(method, fmt.Sprintf("http://192.0.2.%d%s%s", 1+m.index, commandPort, path), strings.NewReader(body))
	lab.Must(m.t, err)
	transport := &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: connectWait}).DialContext}
	response, err := (&http.Client{Timeout: limit, Transport: transport}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return strings.TrimSpace(string(text)), err
}

// state is empty for a machine that does not answer.
func (m machine) state() (s state) {
	if text, err := m.call(time.Minute, http.MethodGet, "/state", ""); err == nil {
		lab.Must(m.t, json.Unmarshal([]byte(text), &s))
	}
	return s
}

func (m machine) run(script string) string {
	m.t.Helper()
	out, err := m.call(host.Patience, http.MethodPost, "/sh", script)
	if err != nil {
		m.t.Fatalf("on %s: %s\n%v\n%s", m.name(), script, err, out)
	}
	return out
}

// power has the rack turn the machine "off", or "reboot" it.
func (m machine) power(action string) {
	m.t.Helper()
	lab.Run(m.t, "sh", "-c", fmt.Sprintf("printf 'action=%s\\nport=%s\\n' | fence_rig", action, m.name()))
}
