//go:build rbd

package ceph

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

func TestGatewaysShowOneDisk(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	a, b := pair(t, setup{image: image}, setup{})
	viaA, viaB := a.host(1), b.host(1)
	viaA.expect(good, scsitest.WriteSame(8, 64, sector.Fill(3, 1), false))
	viaB.expectBlock(71, 3)
	viaB.expectBlock(72, 0)

	// The page ends with the relative target port and its group.
	var units [2][]byte
	for i, h := range []host{viaA, viaB} {
		page := h.expect(good, scsitest.Inquiry(0x83))
		end := 4 + int(binary.BigEndian.Uint16(page[2:]))
		if port := binary.BigEndian.Uint16(page[end-10:]); int(port) != (i+1)<<8|1 {
			t.Errorf("gateway %d has target port %#x", i+1, port)
		}
		units[i] = page[:end-16]
	}
	if !bytes.Equal(units[0], units[1]) {
		t.Errorf("the designators differ: %x and %x", units[0], units[1])
	}
	eventually(t, "both ports in REPORT TARGET PORT GROUPS", func() bool {
		return viaA.expect(good, scsitest.Request{CDB: scsitest.BlockCDB(0xa3, 0x0a, 0, 64), In: 64})[3] == 2*12
	})

	if most := viaA.expect(good, scsitest.Inquiry(0xb0))[5]; most != 1 {
		t.Errorf("COMPARE AND WRITE is offered for %d blocks", most)
	}
	viaA.expect("5/2400", sector.CompareAndWrite(0, sector.Fill(0, 2), sector.Fill(1, 2)))
	viaA.expect("5/2000", sector.ORWrite(0, sector.Fill(1, 1)))

	viaB.attentions()
	viaA.expect(good, scsitest.Request{}) // a LUN reset
	mentions(t, viaB.attentions(), "6/2903")

	cluster.RBD(t, "resize", "--size", "32M", cephlab.Pool+"/"+image)
	for _, h := range []host{viaA, viaB} {
		eventually(t, "CAPACITY DATA HAS CHANGED", func() bool { return strings.Contains(h.attentions(), "6/2a09") })
		h.expect(good, fill(32*mib/512-1, 4))
	}
	eventually(t, "Ceph's health", func() bool { return a.disk().Ceph.Health != "" })
	status := a.status()
	mentions(t, status.Text(), "HEALTH_", " self ", " up ")

	cluster.RBD(t, "feature", "enable", cephlab.Pool+"/"+image, "exclusive-lock")
	a.awaitProblem("rbd feature disable disks/" + image + " exclusive-lock")
}

func TestShrunkOrReplacedImageWaitsForTheOperator(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	spec, g := cephlab.Pool+"/"+image, launch(t, setup{number: 1, image: image})
	act := func(action admin.DiskAction) string {
		_, err := g.admin.Disk(t.Context(), admin.DiskRequest{Name: "shared", Action: action})
		t.Log(action, err)
		return fmt.Sprint(err)
	}
	adopt := func() {
		eventually(t, "the image to be adopted", func() bool {
			// A slow machine can outlast the request, but must not refuse it.
			if strings.Contains(act(admin.Adopt), "srptd disk adopt") {
				t.Error("adopt says to run adopt")
			}
			return g.disk().State == admin.DiskOnline
		})
	}
	h, other := g.host(1), g.host(2)
	h.expect(good, fill(0, 1))
	h.mustReserve(scsitest.RegisterAndIgnore, 1)
	h.mustReserve(scsitest.Reserve, 0)
	cluster.RBD(t, "resize", "--allow-shrink", "--size", "8M", spec)
	g.awaitProblem("has shrunk", "srptd disk adopt shared")
	adopt()
	other.expect(conflict, fill(0, 2))
	act(admin.ClearReservations)
	other.expect(good, fill(0, 2))

	original := g.disk().NAA
	act(admin.TakeOffline)
	cluster.RBD(t, "rename", spec, spec+"-old")
	cluster.RBD(t, "copy", spec+"-old", spec)
	act(admin.PutOnline)
	g.awaitProblem("not the store that this disk was last served from")
	adopt()
	if g.disk().NAA == original {
		t.Error("the copy has the original's NAA")
	}
	// It is another disk, so hosts that knew the original get it only on the operator's word.
	h.attentions()
	if outcome := h.try(sector.Read(0, 1)).Outcome; outcome != "5/2500" {
		t.Errorf("a host that may hold the original gets %s", outcome)
	}
	_, err := g.admin.Reload(t.Context(), admin.ReloadRequest{Force: true})
	must(t, err)
	h.expectBlock(0, 2)

	g.stop()
	file := filepath.Join(t.TempDir(), "export")
	cluster.RBD(t, "export", spec, file)
	g.edit("rbd:"+spec, file)
	g.start().awaitProblem("not the store that this disk was last served from", `it was "rbd:`)
	mentions(t, act(admin.Adopt), "--new-identity")
	_, err = g.admin.Disk(t.Context(), admin.DiskRequest{Name: "shared", Action: admin.Adopt, NewIdentity: true, Force: true})
	must(t, err)
	h.expectBlock(0, 2)
}

func TestRefusedImageIsLeftAlone(t *testing.T) {
	t.Parallel()
	image := cluster.Image(t, 16*mib)
	spec, g := cephlab.Pool+"/"+image, launch(t, setup{number: 1, image: image, disk: "serial = 'pinned'"})
	g.awaitPeers(0)
	g.stop()
	cluster.RBD(t, "rename", spec, spec+"-old")
	cluster.RBD(t, "copy", spec+"-old", spec)
	g.start().awaitProblem("not the store that this disk was last served from")
	other := launch(t, setup{number: 2, image: image})
	other.awaitPeers(0)
	if other.disk().Serial == "pinned" || other.disk().NAA == g.disk().NAA {
		t.Errorf("the refused image was given an identity: %+v", other.disk())
	}
}

func TestGatewaysFenceAndJoinInAFullCluster(t *testing.T) {
	t.Parallel()
	own := cephlab.New(t)
	a, b := pair(t, setup{image: own.Image(t, 16*mib), lease: shortLease, cephConfig: own.Config}, setup{cephConfig: own.Config})
	h := a.host(1)
	h.expect(good, scsitest.WriteSame(0, 8192, sector.Fill(3, 1), false))
	for _, level := range []string{"nearfull", "backfillfull", "full"} {
		must(t, own.Command(`{"prefix":"osd set-`+level+`-ratio","ratio":0.0001}`))
	}
	lba := uint64(8192)
	eventually(t, "a write to find no space", func() bool {
		lba++
		return h.do(fill(lba, 1)).Outcome == "7/2707"
	})
	h.mustReserve(scsitest.RegisterAndIgnore, 1)
	b.kill()
	a.awaitPeers(0)
	a.stop()
	a.start()
	h.expectBlock(0, 3)
	h.expect(good, scsitest.Unmap(scsitest.Range{Blocks: 8192}))
}

func TestLargeBlocksHaveNoCompareAndWrite(t *testing.T) {
	t.Parallel()
	const large = scsitest.BlockSize(4096)
	image := cluster.Image(t, 16*mib)
	launch(t, setup{number: 1, image: image, disk: "block_size = 4096"}).awaitPeers(0)
	b := launch(t, setup{number: 2, image: image})
	b.awaitPeers(1)
	b.host(1).expect(good, large.Write(1, large.Fill(1, 1)))
	b.host(1).expect("5/2000", large.CompareAndWrite(0, large.Fill(0, 1), large.Fill(1, 1)))
	if size := b.disk().BlockSize; size != 4096 {
		t.Errorf("the second gateway has %d-byte blocks", size)
	}

	other := launch(t, setup{number: 3, image: image, disk: "block_size = 512"})
	other.awaitProblem("the image's identity", "the same keys")
	report, err := other.reload(true)
	must(t, err)
	mentions(t, strings.Join(report.Warnings, "\n"), "the image's identity")
	if outcome := other.host(1).try(scsitest.Inquiry(0x83)).Outcome; outcome != "5/2500" {
		t.Errorf("a gateway that has not taken the image's identity answers INQUIRY with %s", outcome)
	}
	other.stop()
	launch(t, setup{number: 2, image: image}).awaitProblem("as gateway 2 already", "`gateway` in [target]")
}

func TestAbsentClusterHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	own := cephlab.New(t)
	a, b := pair(t, setup{image: own.Image(t, 16*mib), lease: shortLease, cephConfig: own.Config}, setup{cephConfig: own.Config})
	h, identity := a.host(1), a.disk().NAA
	signal := func(s syscall.Signal) {
		must(t, own.Mon.Process.Signal(s))
		must(t, own.OSD.Process.Signal(s))
	}
	outage := func() (write chan string) {
		write, stuck := make(chan string, 1), a.host(2)
		stuck.expect(good, fill(0, 1))
		signal(syscall.SIGSTOP)
		go func() { write <- stuck.do(fill(0, 2)).Outcome }()
		a.awaitProblem("the Ceph cluster is not answering")
		return write
	}
	h.expect(good, fill(1, 1))
	write := outage()
	for _, r := range []scsitest.Request{fill(1, 2), sector.Read(1, 1)} {
		if outcome := h.try(r).Outcome; outcome != busy {
			t.Errorf("CDB % x: %s, want BUSY", r.CDB, outcome)
		}
	}
	_, err := a.reload(false)
	must(t, err)
	h.expect(good, fill(0, 5).On(1))
	b.awaitProblem("the Ceph cluster is not answering")
	b.host(1).attentions()
	if outcome := b.host(1).try(scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, 1)).Outcome; outcome != busy {
		t.Errorf("REGISTER: %s, want BUSY", outcome)
	}
	signal(syscall.SIGCONT)
	if outcome := <-write; outcome != good {
		t.Error("the write that waited for the cluster:", outcome)
	}
	b.host(1).expect(good, fill(2, 2))
	b.host(1).expectBlock(0, 2)

	write = outage()
	a.stop()
	if <-write == good {
		t.Error("a write succeeded without the cluster")
	}
	a.start()
	h.expect(good, fill(0, 6).On(1))
	h.attentions()
	if outcome, disk := h.try(fill(0, 7)).Outcome, a.disk(); outcome != "2/0401" || disk.NAA != identity || disk.State == admin.DiskOnline {
		t.Errorf("started without the cluster, the disk answers %s and is %+v", outcome, disk)
	}
	signal(syscall.SIGCONT)
	h.expect(good, fill(0, 7))
	b.host(1).expectBlock(0, 7)
	if disk := a.disk(); len(disk.Registrations) != 0 {
		t.Errorf("a registration that was refused exists: %+v", disk.Registrations)
	}
}
