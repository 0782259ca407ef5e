//go:build guest

package discovery

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	guid = "0002c90300a1b2c3"
	// The simulator numbers its adapters' GUIDs in the order of subnet.net.
	line = "id_ext=" + guid + ",ioc_guid=" + guid +
		",dgid=fe800000000000000000000000100001,pkey=ffff,service_id=00000000013f15b3\n"
)

// serve starts the daemon on the node "target", which has no verbs device.
func (s *subnet) serve() *process {
	env := append(s.on("target", "client"), "SIM_SET_ISSM=1") // or the simulator hands it no requests
	return s.start(env, "srptd", "serve", "--native", "on", "--listen", "127.0.0.1:5555", "--guid", guid, "--allow", "any",
		"--state-dir", filepath.Join(s.dir, "state"), "--socket", filepath.Join(s.dir, "s"),
		"--size", "1MiB", filepath.Join(s.dir, "disk")).await("answering InfiniBand discovery")
}

func (s *subnet) discover(args ...string) (stdout, stderr string, err error) {
	return s.run(s.on("host", "client"), append([]string{"srptd", "discover"}, args...)...)
}

func (s *subnet) ibsrpdm(args ...string) string {
	s.t.Helper()
	stdout, stderr, err := s.run(s.on("host", "ibsrpdm", "client"), append([]string{"ibsrpdm"}, args...)...)
	if err != nil {
		s.t.Fatalf("ibsrpdm: %v\n%s", err, stderr)
	}
	return stdout
}

// srpDaemon returns the add_target lines that one scan of srp_daemon would log in with.
func (s *subnet) srpDaemon() string {
	s.t.Helper()
	stdout, stderr, err := s.run(s.on("host", "ibsrpdm", "client"), "srp_daemon", "-o", "-c", "-f", os.DevNull)
	if err != nil {
		s.t.Fatalf("srp_daemon: %v\n%s", err, stderr)
	}
	return stdout
}

func TestDiscoverAndSrptoolsListTheTarget(t *testing.T) {
	s := newSubnet(t, true)
	daemon := s.serve()
	stdout, stderr, err := s.discover()
	if comment, rest, _ := strings.Cut(stdout, "\n"); err != nil || rest != line || !strings.Contains(comment, `on "target"`) {
		t.Errorf("discover: %v\n%s%s", err, stdout, stderr)
	}
	got := s.ibsrpdm("-c")
	for deadline := time.Now().Add(patience); got == "" && time.Now().Before(deadline); got = s.ibsrpdm("-c") {
		time.Sleep(100 * time.Millisecond) // opensm has yet to learn of the bit
	}
	if got != line {
		t.Errorf("ibsrpdm -c printed %q, want %q", got, line)
	}
	if got := s.srpDaemon(); got != line {
		t.Errorf("srp_daemon printed %q, want %q", got, line)
	}
	details := s.ibsrpdm()
	for _, want := range []string{"IO class : 0100", "ID:        srptd", "service entries: 1", "SRP.T10:" + guid} {
		if !strings.Contains(details, want) {
			t.Errorf("no %q in\n%s", want, details)
		}
	}
	daemon.stop()
}

// This is a real subnet's case without srptd-dkms.
func TestOnlyDiscoverNeedsNoPortBit(t *testing.T) {
	s := newSubnet(t, false)
	s.serve()
	stdout, stderr, err := s.discover("--json", "--port", "ibsim0:1")
	var found []struct {
		Node      string `json:"node"`
		AddTarget string `json:"add_target"`
	}
	if err != nil || json.Unmarshal([]byte(stdout), &found) != nil ||
		len(found) != 1 || found[0].Node != "target" || found[0].AddTarget+"\n" != line {
		t.Errorf("discover: %v\n%s%s", err, stdout, stderr)
	}
	if got := s.ibsrpdm("-c"); got != "" {
		t.Errorf("ibsrpdm printed %q", got)
	}
}

func TestDiscoveryOutlastsTheSubnetManagerAndItsLID(t *testing.T) {
	s := newSubnet(t, false)
	daemon := s.serve()
	s.opensm.stop()
	if err := os.WriteFile(filepath.Join(s.dir, "guid2lid"), []byte("0x0000000000100001 0x002a 0x002a\n\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.startManager()
	stdout, stderr, err := s.discover()
	if comment, rest, _ := strings.Cut(stdout, "\n"); err != nil || rest != line || !strings.Contains(comment, "LID 42,") {
		t.Errorf("discover: %v\n%s%s", err, stdout, stderr)
	}
	daemon.stop()
}

func TestSubnetWithoutTargets(t *testing.T) {
	stdout, stderr, err := newSubnet(t, false).discover("--json")
	if err == nil || stdout != "[]\n" || !strings.Contains(stderr, "no target answered") {
		t.Errorf("discover: %v\n%s%s", err, stdout, stderr)
	}
}

func TestEachSharedPartitionGivesALine(t *testing.T) {
	const target, host = "0x100001=full", "0x100003=full"
	s := newSubnet(t, false, "both=0x2: "+target+", "+host+";", "target=0x3: "+target+";", "host=0x4: "+host+";")
	s.serve()
	stdout, stderr, err := s.discover()
	second := strings.NewReplacer("pkey=ffff", "pkey=8002", "\n", ",initiator_ext=").Replace(line)
	if err != nil || strings.Count(stdout, "id_ext=") != 2 || !strings.Contains(stdout, line) || !strings.Contains(stdout, second) {
		t.Errorf("discover: %v\n%s%s", err, stdout, stderr)
	}
}
