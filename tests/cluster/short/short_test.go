//go:build guest

package short

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/cluster/internal/host"
	"github.com/srptd/srptd/tests/lab"
)

//guest:rig afib

const config = `
[target]
listen = "192.0.2.1:%d"
native = "on"

[pair]
machines = ["127.0.0.1:5560", "127.0.0.1:5561"]
key_file = %q
local_dir = %q

[[disk]]
name = "shared"
path = %q
size = "1GiB"

[[host]]
name = "all"
allow = "any"
luns = { 0 = "shared" }
`

const quickMultipathd = "defaults {\nfind_multipaths yes\npolling_interval 1\nmax_polling_interval 2\nretrigger_tries 0\n}\n"

// The host logs in natively, which is the kind of login that cannot follow a floating address.
// TestCluster, one folder up, logs in by address.
func TestAHostSitsThroughASwitchAndACrash(t *testing.T) {
	lab.PatientFabric(t)
	shared := t.TempDir()
	lab.Must(t, os.WriteFile(shared+"/key", []byte(strings.Repeat("secret", 8)), 0o600))
	var machines [2]*lab.Srptd
	tell := func(machine int, command ...string) {
		t.Helper()
		lab.Run(t, "srptd", append(command, "--socket", machines[machine].Socket)...)
	}
	for i := range machines {
		m := lab.NewSrptd(t)
		m.Configure(t, fmt.Sprintf(config, 5555+i, shared+"/key", t.TempDir(), shared+"/disk"))
		lab.Write(t, m.ConfigFile, strings.Replace(lab.Read(t, m.ConfigFile), m.StateDir, shared+"/state", 1))
		machines[i] = m.Launch(t)
		lab.Eventually(t, "the daemon to answer", func() bool {
			_, status := lab.Try(t, "srptd", "status", "--socket", m.Socket)
			return status == 0 || !m.Running()
		})
	}
	tell(0, "promote", "--init")
	h := host.Connect(t, "../../..", quickMultipathd, [2]string{machines[0].Target(t, "dgid="), machines[1].Target(t, "dgid=")})
	h.CheckFence(0)

	load := h.StartLoad()
	tell(0, "demote")
	tell(1, "promote")
	t.Log("a planned switch paused I/O for", load.Finish())
	h.AwaitPaths()
	h.CheckFence(1)

	load = h.StartLoad()
	machines[1].Kill(t)
	tell(0, "promote")
	load.AwaitProgress()
	machines[1].Start(t)
	h.AwaitPaths()
	t.Log("a crash paused I/O for", load.Finish())
	h.CheckFence(0)
	h.VerifyAll()
}
