//go:build guest

package short

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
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
	// Starting the program for this would take half a minute of a guest that is busy with I/O.
	promote := func(machine int, request admin.PromoteRequest) {
		t.Helper()
		_, err := admin.NewClient(machines[machine].Socket).Promote(t.Context(), request)
		lab.Must(t, err)
	}
	for i := range machines {
		m := lab.NewSrptd(t)
		m.Configure(t, fmt.Sprintf(config, 5555+i, shared+"/key", t.TempDir(), shared+"/disk"))
		lab.Write(t, m.ConfigFile, strings.Replace(lab.Read(t, m.ConfigFile), m.StateDir, shared+"/state", 1))
		machines[i] = m.Launch(t)
		lab.Eventually(t, "the daemon to answer", func() bool {
			_, err := admin.NewClient(m.Socket).Status(t.Context())
			return err == nil || !m.Running()
		})
	}
	promote(0, admin.PromoteRequest{Init: true})
	h := host.Connect(t, "../../..", quickMultipathd, [2]string{machines[0].Target(t, "dgid="), machines[1].Target(t, "dgid=")})
	h.CheckFence(0)

	load := h.StartLoad()
	_, err := admin.NewClient(machines[0].Socket).Demote(t.Context(), admin.DemoteRequest{})
	lab.Must(t, err)
	promote(1, admin.PromoteRequest{})
	t.Log("a planned switch paused I/O for", load.Finish())
	h.AwaitPaths()
	h.CheckFence(1)

	load = h.StartLoad()
	machines[1].Kill(t)
	promote(0, admin.PromoteRequest{})
	load.AwaitProgress()
	machines[1].Start(t)
	h.AwaitPaths()
	t.Log("a crash paused I/O for", load.Finish())
	h.CheckFence(0)
	h.VerifyAll()
}
