package daemon_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon"
)

func TestIncrementsChain(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	random := rand.New(rand.NewPCG(1, 2))
	r.create("a")
	var since string
	for i := range 8 {
		var changed int
		switch i {
		case 3:
			r.must(errOf(r.api().ResizeDisk(r.ctx, operator, "a", 3*mib)))
			r.scribble("a", 2*mib, 100, 9)
		case 5: // The disk shrinks, and its copies cannot.
			r.must(r.rollback("a@s1"))
			changed = mib
		case 7:
			r.must(errOf(r.api().ResizeDisk(r.ctx, operator, "a", 4*mib)))
		}
		for range 4 {
			length := 1 + random.IntN(20000)
			r.scribble("a", random.Int64N(r.managed("a").Size-20000), length, byte(random.IntN(3)))
			changed += length + 8192
		}
		name := fmt.Sprint("s", i)
		taken, want := r.snapshot("a@" + name).Snapshots[0], r.contents("a")
		// The second copy is made from the first.
		for _, ends := range [][2]string{{"a", "b"}, {"b", "c"}} {
			backup := r.export(ends[0]+"@"+name, since)
			if len(backup) > changed+5000 {
				t.Errorf("the stream of %s has %d bytes for at most %d that changed", name, len(backup), changed)
			}
			copied := r.mustImport(ends[1], backup)
			if !copied.Changed || copied.Disk.Snapshots[i].ID != taken.ID || copied.Disk.State != "online" || r.mustImport(ends[1], backup).Changed {
				t.Errorf("got %+v", copied)
			}
			r.holds(ends[1], append(bytes.Clone(want), make([]byte, copied.Disk.Size-taken.Size)...))
		}
		since = name
	}
	r.agree()
	for _, since := range []string{"s2", "s3"} {
		r.refusedAs(api.Invalid, r.api().Export(r.ctx, operator, snapshotName("a@s2"), since, io.Discard), "older")
	}
}

func TestBackupCarriesTheBlockSize(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	r.must(errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "large", Pool: "p", Size: mib, BlockSize: 4096})))
	r.create("small")
	r.snapshot("large@s", "small@s")
	for i, c := range []struct {
		origin                string
		asked, want, warnings int
	}{{"large", 0, 4096, 0}, {"large", 4096, 4096, 0}, {"large", 512, 512, 1}, {"small", 0, 512, 0}, {"copy0", 0, 4096, 0}} {
		request := api.Import{Name: fmt.Sprint("copy", i), Pool: "p", BlockSize: c.asked}
		got, err := r.api().Import(r.ctx, operator, request, bytes.NewReader(r.export(c.origin+"@s", "")))
		if err != nil || got.Disk.BlockSize != c.want || len(got.Warnings) != c.warnings {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

// withCopy makes a@old, its copy b@old, and a@new. It returns the stream between them.
func (r *rig) withCopy() (increment []byte) {
	r.Helper()
	r.create("a")
	r.scribble("a", 0, 20000, 1)
	r.snapshot("a@old")
	r.mustImport("b", r.export("a@old", ""))
	r.scribble("a", 8192, 30000, 2)
	r.snapshot("a@new")
	return r.export("a@new", "old")
}

func TestBadStreamChangesNothing(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	increment := r.withCopy()
	before := r.contents("b")
	for name, good := range map[string][]byte{"b": increment, "c": r.export("a@new", "")} {
		end := bytes.LastIndex(good, []byte("srptd trailer"))
		for _, at := range []int{0, 14, 19, 25, 30, 34, 45, len(good) / 2, end - 1, end, end + 25, len(good) - 1} {
			flipped := bytes.Clone(good)
			flipped[at] ^= 0x10
			r.refusedAs(api.Invalid, errOf(r.tryImport(name, good[:at])))
			r.failsWith(errOf(r.tryImport(name, flipped)))
		}
	}
	r.holds("b", before)
	r.equal("the snapshots", r.snapshots(), "a@old a@new b@old")
	r.refusedAs(api.NotFound, errOf(r.api().Disk(r.ctx, operator, "c")))
	r.agree()
}

func TestImportRefusesTheWrongDestination(t *testing.T) {
	r := newPoolRig(t, emptyHost).startCopying()
	increment := r.withCopy()
	refused := func(code api.Code, name string, backup []byte, words ...string) {
		t.Helper()
		r.refusedAs(code, errOf(r.tryImport(name, backup)), words...)
	}
	refused(api.NotFound, "c", increment, "whole stream first")
	refused(api.Conflict, "b", r.export("a@new", ""), "choose another name")
	r.create("c")
	r.snapshot("c@old")
	refused(api.Conflict, "c", increment, "lacks the snapshot")
	r.snapshot("c@new")
	refused(api.Conflict, "c", increment, "not the stream's")

	r.mapDisk("b", "h1")
	refused(api.Conflict, "b", increment, "srptd unmap b h1")
	r.equal("a write", r.login(11).write(0, 7), "good")
	r.unmap("b", "h1")
	changed := r.contents("b")
	refused(api.Conflict, "b", increment, "has changed", "srptd snapshot rollback b@old")
	r.holds("b", changed)
	r.agree()
	r.must(r.rollback("b@old"))

	// A map may come while the stream does.
	out, in := io.Pipe()
	result := make(chan error, 1)
	go func() { result <- errOf(r.api().Import(r.ctx, operator, api.Import{Name: "b"}, out)) }()
	for piece := range slices.Chunk(increment, 10000) {
		r.must(errOf(in.Write(piece)))
	}
	r.mapDisk("b", "h1")
	r.must(in.Close())
	r.refusedAs(api.Conflict, <-result, "srptd unmap b h1")
	r.unmap("b", "h1")
	r.mustImport("b", increment)
	r.holds("b", r.contents("a"))
	r.agree()
}

func TestImportThatFailsLateIsUndone(t *testing.T) {
	r := newPoolRig(t, "")
	var applied bool
	r.startCopying(func(opts *daemon.Options) {
		opts.Step = func(step string) { applied = applied || strings.HasPrefix(step, "apply a stream") }
		opts.Reflink = func(to, from *os.File) error {
			if applied {
				applied = false
				return syscall.ENOSPC
			}
			return copyFile(to, from)
		}
	})
	increment := r.withCopy()
	before := r.contents("b")
	r.refusedAs(api.Full, errOf(r.tryImport("b", increment)))
	r.holds("b", before)
	r.agree()
}

func TestStreamOfAnotherProgram(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	want := make([]byte, mib)
	record := func(tag byte, offset, length int) []byte {
		data := bytes.Repeat([]byte{map[byte]byte{'w': byte(length)}[tag]}, length)
		copy(want[offset:], data)
		head := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64([]byte{tag}, uint64(offset)), uint64(length))
		return append(head, data[:map[byte]int{'w': length}[tag]]...)
	}
	for i, names := range []string{"t\x03\x00\x00\x00One", "f\x03\x00\x00\x00One"} {
		backup := slices.Concat(binary.LittleEndian.AppendUint64([]byte("rbd diff v1\n"+names+"s"), mib),
			record('w', 100+i, 20001+i), record('z', 700-i, 9000), record('z', 15000+i, 3), record('w', mib-5, 5-i), []byte("e"))
		r.refusedAs(api.Invalid, errOf(r.tryImport("a", backup)), "--unchecked")
		for _, changes := range []bool{true, false} {
			outcome, err := r.api().Import(r.ctx, operator, api.Import{Name: "a", Pool: "p", Unchecked: true}, bytes.NewReader(backup))
			if err != nil || outcome.Changed != changes {
				t.Fatalf("got %+v, %v", outcome, err)
			}
		}
		r.holds("a", want)
	}
	r.mentions(r.snapshots(), "a@one a@import-")
	r.agree()
}

func TestExportKeepsOnlyItsSnapshots(t *testing.T) {
	r := newPoolRig(t, emptyHost).startCopying()
	r.withCopy()
	r.scribble("a", 0, mib, 3)
	r.snapshot("a@full")
	// stalled begins an export whose client takes one byte.
	stalled := func(ctx context.Context) (*io.PipeReader, chan error) {
		out, in := io.Pipe()
		result := make(chan error, 1)
		go func() { result <- r.api().Export(ctx, operator, snapshotName("a@full"), "old", in) }()
		r.must(errOf(out.Read(make([]byte, 1))))
		return out, result
	}
	out, result := stalled(r.ctx)
	r.snapshot("a@meanwhile")
	r.must(r.rollback("a@old"))
	r.must(r.deleteSnapshot("a@new"))
	r.refusedAs(api.Conflict, r.deleteSnapshot("a@old"), "being exported")
	r.refusedAs(api.Conflict, r.deleteSnapshot("a@full"), "being exported")
	r.refusedAs(api.Conflict, errOf(r.api().DeleteDisk(r.ctx, operator, "a", true)), "being exported")
	r.mapDisk("a", "h1")
	r.must(out.Close())
	if err := <-result; !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("an export whose client has gone gives %v", err)
	}
	r.await("the export to end", func() bool {
		return r.deleteSnapshot("a@old") == nil
	})

	// Neither kind of stalled client holds up a stop.
	backup := r.export("a@full", "")
	body, feed := io.Pipe()
	defer feed.Close()
	service := r.api()
	go func() { _, _ = service.Import(r.ctx, operator, api.Import{Name: "c", Pool: "p"}, body) }()
	r.must(errOf(feed.Write(backup[:len(backup)/2])))
	out, in := io.Pipe()
	go func() { result <- service.Export(r.ctx, operator, snapshotName("a@full"), "", in) }()
	r.must(errOf(out.Read(make([]byte, 1))))
	r.must(r.daemon.Stop(20 * time.Second))
	r.daemon = nil
	go func() { _, _ = io.Copy(io.Discard, out) }()
	r.refusedAs(api.Unavailable, <-result)
	r.must(in.Close())
	r.start().agree()
}

func TestRestoreWithoutReflinks(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	r.withCopy()
	backup := r.export("a@new", "")
	r.options = nil
	r.restart()
	if _, err := r.trySnapshot(operator, "a@t"); err == nil {
		t.Skip("this file system has reflinks")
	}
	r.mentions(strings.Join(r.mustImport("c", backup).Warnings, ""), "no reflinks")
	r.holds("c", r.contents("a"))
	if r.mustImport("c", backup).Changed {
		t.Error("a repeat changed something")
	}
	r.agree()
}

func TestChainOutlastsALostCatalog(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	r.withCopy()
	a, b := r.managed("a"), r.managed("b")
	r.stop()
	r.must(os.Remove(r.path("state/catalog/disk-a.entry")))
	back, err := r.start().api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "a", Pool: "p", Path: a.Path})
	r.must(err)
	base := slices.IndexFunc(back.Disk.Snapshots, func(s api.Snapshot) bool { return s.ID == b.Snapshots[0].ID })
	if base < 0 {
		t.Fatalf("%+v lacks %+v", back.Disk.Snapshots, b.Snapshots)
	}
	r.snapshot("a@later")
	r.mustImport("b", r.export("a@later", back.Disk.Snapshots[base].Name))
	r.holds("b", r.contents("a"))
}

func TestImportOfARawImage(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	image := append(make([]byte, mib), bytes.Repeat([]byte{5}, 512)...)
	r.must(os.WriteFile(r.path("image"), image, 0o600))
	request := api.Import{Name: "a", Pool: "p", Image: r.path("image"), BlockSize: 4096}
	for _, changes := range []bool{true, false} {
		outcome, err := r.api().Import(r.ctx, operator, request, nil)
		if err != nil || outcome.Changed != changes || outcome.Disk.BlockSize != 4096 || len(outcome.Warnings) != 1 {
			t.Fatalf("got %+v, %v", outcome, err)
		}
	}
	r.holds("a", append(image, make([]byte, 4096-512)...))
	r.must(os.WriteFile(r.path("image"), image[512:], 0o600))
	r.refusedAs(api.Conflict, errOf(r.api().Import(r.ctx, operator, request, nil)), "choose another name")
	for _, request := range []api.Import{
		{Pool: "p", Image: "image"}, {Pool: "p", Image: r.path("typo")}, {Pool: "p", Image: r.managed("a").Path},
		{Pool: "p", Image: r.path("image"), Format: "vdi"}, {Image: r.path("image")},
	} {
		request.Name = "b"
		r.refusedAs(api.Invalid, errOf(r.api().Import(r.ctx, operator, request, nil)))
	}
	r.agree()
}
