//go:build rbd

package ceph

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

// edit replaces text in the gateway's configuration file.
func (g *gateway) edit(old, replacement string) {
	g.Helper()
	file := filepath.Join(g.dir, "srptd.toml")
	text, err := os.ReadFile(file)
	must(g, err)
	if !bytes.Contains(text, []byte(old)) {
		g.Fatalf("the configuration lacks %q", old)
	}
	must(g, os.WriteFile(file, bytes.Replace(text, []byte(old), []byte(replacement), 1), 0o600))
}

func (g *gateway) reload(dryRun bool) (admin.Report, error) {
	return g.admin.Reload(g.Context(), admin.ReloadRequest{DryRun: dryRun})
}

func (g *gateway) awaitNoProblem() {
	g.Helper()
	eventually(g, "the disk to be healthy", func() bool { return g.disk().Problem == "" })
}

func TestMovedImageIsServedOnButNotHealthy(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	spec, g := cephlab.Pool+"/"+image, launch(t, setup{number: 1, image: image})
	h := g.host(1)
	h.expect(good, fill(0, 1))

	cluster.RBD(t, "trash", "move", spec)
	g.awaitProblem("in the trash")
	eventually(t, "a line in the log", func() bool { return strings.Contains(g.log(), "in the trash") })
	h.expect(good, fill(1, 2))
	follow(t, g.disk().Problem)
	g.awaitNoProblem()

	cluster.RBD(t, "rename", spec, spec+"-old")
	cluster.RBD(t, "copy", spec+"-old", spec)
	g.awaitProblem("rename the other image", "was renamed", spec+"-old")
	h.expect(good, fill(2, 3))
	_, err := g.reload(false)
	must(t, err)
	h.expectBlock(2, 3)

	// The other way out is the new name.
	identity := g.disk().NAA
	g.edit(spec+`"`, spec+`-old"`)
	_, err = g.reload(false)
	must(t, err)
	g.awaitNoProblem()
	for lba := range byte(3) {
		h.expectBlock(uint64(lba), lba+1)
	}
	if now := g.disk().NAA; now != identity {
		t.Errorf("the NAA was %s and is %s", identity, now)
	}
}

func TestContainerIsRefusedOnlyAtFirstUse(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "a.qcow2")
	cluster.Shell(t, fmt.Sprintf("qemu-img create -f qcow2 %s 1G; truncate -s 1M %[1]s", file))
	container, err := os.ReadFile(file)
	must(t, err)
	cluster.RBD(t, "import", "--image-feature", "layering", file, cephlab.Pool+"/container")

	// A refusal leaves no record, so the second gateway refuses too.
	for number := range 2 {
		g := launch(t, setup{number: 1 + number, image: "container"})
		g.awaitProblem("qcow2", "qemu-img convert", `format = "raw"`)
		report, err := g.reload(true)
		must(t, err)
		mentions(t, strings.Join(report.Warnings, "\n"), "qcow2")
		g.stop()
	}
	launch(t, setup{number: 3, image: "container", disk: `format = "raw"`}).awaitPeers(0)

	// A host may keep a container on its disk. A gateway that comes later has no state that says so.
	image := cluster.Image(t, mib)
	launch(t, setup{number: 1, image: image}).host(1).expect(good, sector.Write(0, container[:512]))
	later := launch(t, setup{number: 2, image: image})
	later.awaitPeers(1)
	if data := later.host(1).expect(good, sector.Read(0, 1)); !bytes.Equal(data, container[:512]) {
		t.Error("the later gateway shows other data")
	}
}

func TestReloadThatWouldLoseTheImageIsRefused(t *testing.T) {
	t.Parallel()
	image, other := cluster.Image(t, 16*mib), cluster.Image(t, 16*mib)
	path, g := "rbd:"+cephlab.Pool+"/"+image+`"`, launch(t, setup{number: 1, image: image})
	client, h := g.awaitPeers(0), g.host(1)
	h.expect(good, fill(0, 1))
	for want, slip := range map[string]string{
		"there is no RBD image":   "rbd:" + cephlab.Pool + `/mistyped"`,
		"there is no Ceph pool":   "rbd:mistyped/" + image + `"`,
		"not the store that this": "rbd:" + cephlab.Pool + "/" + other + `"`,
	} {
		g.edit(path, slip)
		for _, dryRun := range []bool{true, false} {
			_, err := g.reload(dryRun)
			mentions(t, fmt.Sprint(err), "nothing was applied", want)
			if outcome := h.try(fill(0, 2)).Outcome; outcome != good {
				t.Fatalf("after a reload with %s, a write gives %s", slip, outcome)
			}
		}
		g.edit(slip, path)
	}
	if now := g.awaitPeers(0); now != client {
		t.Errorf("the image was opened again, by %s after %s", now, client)
	}
	if objects := cluster.Shell(t, "rados -p "+cephlab.Pool+" ls"); strings.Contains(objects, "srptd."+cluster.ID(t, other)) {
		t.Error("the other image was given a record")
	}
}

func TestHostIsToldToRetryDuringALongSnapshot(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	g := launch(t, setup{number: 1, image: image, lease: shortLease})
	h := g.host(1)
	h.expect(good, fill(0, 1))
	leave := cluster.SilentClient(t, image)
	var output bytes.Buffer
	maker := cluster.StartRBD(t, &output, "snap", "create", cephlab.Pool+"/"+image+"@s")
	eventually(t, "BUSY because of the snapshot", func() bool {
		return h.try(fill(1, 1)).Outcome == busy && strings.Contains(g.disk().Problem, "snapshot")
	})
	h.expectBlock(0, 1)
	leave()
	if err := maker.Wait(); err != nil {
		t.Fatal(err, output.String())
	}
	h.expect(good, fill(1, 2))
	g.awaitNoProblem()
}

// TestWrappedImageGrowsAndSharesReservations serves the image through a backing.Wrapper on both gateways.
func TestWrappedImageGrowsAndSharesReservations(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	a, b := pair(t, setup{image: image, wrapped: true}, setup{wrapped: true})
	holder, other := a.host(1), b.host(2)
	holder.mustReserve(scsitest.RegisterAndIgnore, 1)
	holder.mustReserve(scsitest.Reserve, 0)
	other.expect(conflict, fill(0, 1))

	cluster.RBD(t, "resize", "--size", "32M", cephlab.Pool+"/"+image)
	const last = 32*mib/512 - 1
	for _, h := range []host{holder, other} {
		eventually(t, "CAPACITY DATA HAS CHANGED", func() bool { return strings.Contains(h.attentions(), "6/2a09") })
	}
	holder.expect(good, fill(last, 4))
	other.expect(conflict, fill(last, 5))
	other.expectBlock(last, 4)
	for _, g := range []*gateway{a, b} {
		var requests int64
		must(t, g.orders.Call("Hosts.Forwarded", 0, &requests))
		if requests == 0 {
			t.Error("no request passed through the wrapper")
		}
	}
}
