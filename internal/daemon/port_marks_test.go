package daemon_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
)

func TestPortsAreMarkedByReload(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h, name := r.login(11), r.status().Ports[0].Device
	with := func(keys string) string {
		return oneDisk + "\n[target]\n" + strings.ReplaceAll(keys, "$P", name) + "\n"
	}
	wantPort := func(want, text string) {
		t.Helper()
		status := r.status()
		if got := fmt.Sprint(status.Ports[0].Access, " ", status.Ports[0].Preferred); got != want || len(status.Problems) != 0 {
			t.Errorf("the port is %s, want %s; problems %q", got, want, status.Problems)
		}
		r.mentions(status.Text(), status.Ports[0].State+text)
	}
	wantPort("active/optimized false", "  ")

	report, err := r.reload(with("non_optimized_ports = ['$P:1']"))
	r.must(err)
	r.mentions(strings.Join(report.Changes, "\n"), "non_optimized_ports", name+":1")
	h.expect(0, "6/2a06 good")
	wantPort("active/non-optimized false", " (non-optimized)")

	r.mustReload(with("non_optimized_ports = ['$P']\npreferred_ports = []"))
	h.expect(0, "good")

	r.mustReload(with("preferred_ports = '$P'"))
	h.expect(0, "6/2a06 good")
	r.restart()
	wantPort("active/optimized true", " (preferred)")

	h = r.login(11)
	r.mustReload(oneDisk)
	h.expect(0, "6/2a06 good")
	wantPort("active/optimized false", "  ")
}

func TestAMarkThatAppliesToNoPortIsSaid(t *testing.T) {
	r := newRig(t, oneDisk).start()
	name := r.status().Ports[0].Device
	for keys, want := range map[string]string{
		"preferred_ports = ['" + name + ":2']":                       "preferred_ports names " + name + ":2, and this machine has no such port",
		"ports = ['other0']\nnon_optimized_ports = ['" + name + "']": "non_optimized_ports names " + name + ", which ports leaves out",
	} {
		r.configure(oneDisk + "\n[target]\n" + keys + "\n")
		for _, dryRun := range []bool{true, false} {
			report, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: dryRun})
			r.must(err)
			r.mentions(strings.Join(report.Warnings, "\n"), want)
		}
		r.mentions(r.problems(), want)
	}
	r.refuses(oneDisk+"\n[target]\npreferred_ports = ['mlx5_0:0']\n", "numbered from 1")
	r.refuses(oneDisk+"\n[target]\nnonoptimized_ports = ['mlx5_0']\n", "non_optimized_ports")
}
