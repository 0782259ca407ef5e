package pool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// These tests need no rights. tests/pools has the suite for the real tools.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error, text string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want %q with %q", err, want, text)
	}
}

func newPool(t *testing.T, place string, opts Options) (Pool, Spec) {
	t.Helper()
	spec, err := ParseSpec(place)
	must(t, err)
	p, err := New(spec, opts)
	must(t, err)
	return p, spec
}

func TestSpellings(t *testing.T) {
	for text, kind := range map[string]Kind{"/srv/a b": Directory, "lvm:vg-0/thin": LVM, "zfs:tank": ZFS, "zfs:tank/srp/a": ZFS, "rbd:disks": Ceph, "rbd:disks/ns": Ceph} {
		if spec, err := ParseSpec(text); err != nil || spec.Kind() != kind || spec.String() != text {
			t.Errorf("%q: got %v, %v", text, spec, err)
		}
	}
	for _, text := range []string{"", "srv", "/a\nb", "directory:/srv", "lvm:vg", "lvm:-v/thin", "lvm:vg/--force", "lvm:vg/a b", "lvm:../thin",
		"zfs:", "zfs:-r", "zfs:tank/../a", "zfs:tank@a", "zfs:tank/a\n", "zfs:" + strings.Repeat("a", 200), "rbd:a/b/c", "rbd:a@b"} {
		_, err := ParseSpec(text)
		wantError(t, err, ErrInvalid, "")
	}
}

func TestMarkBelongsToOneID(t *testing.T) {
	id := rapid.Map(rapid.StringMatching(`[a1]{1,3}`), func(s string) ID { return ID(s) })
	rapid.Check(t, func(t *rapid.T) {
		owner, other, origin := id.Draw(t, "owner"), id.Draw(t, "other"), Ref{}
		if rapid.Bool().Draw(t, "cloned") {
			origin = Ref{id.Draw(t, "volume"), id.Draw(t, "snapshot")}
		}
		if got, ours := parseMark(other, markOf(owner, origin)); ours != (owner == other) || ours && got != origin {
			t.Fatalf("got %v, %v", got, ours)
		}
	})
}

func TestBadIDsChangeNothing(t *testing.T) {
	p, _ := newPool(t, t.TempDir(), Options{Step: func(step string) {
		if !strings.Contains(step, "srptd.good") {
			t.Errorf("it would %s", step)
		}
	}})
	ctx := t.Context()
	must(t, p.Create(ctx, "good", 512))
	for _, bad := range []ID{"", "../a", "a.b", "-f", "a b", "A", "a\n", "a%", "a,b", ID(strings.Repeat("a", 33))} {
		_, openErr := p.Open(ctx, Ref{"good", bad})
		for _, err := range []error{
			p.Create(ctx, bad, 512), p.Grow(ctx, bad, 512), p.Delete(ctx, bad), p.Snapshot(ctx, bad, "good"), p.Snapshot(ctx, "a", "good", bad),
			p.DeleteSnapshot(ctx, Ref{"good", bad}), p.Rollback(ctx, Ref{"good", bad}), p.Clone(ctx, "a", Ref{"good", bad}), openErr,
		} {
			wantError(t, err, ErrInvalid, "the ID")
		}
	}
}

func TestDeleteKeepsOthersFiles(t *testing.T) {
	dir := t.TempDir()
	p, _ := newPool(t, dir, Options{})
	must(t, p.Create(t.Context(), "a", 512))
	must(t, os.CopyFS(dir+"/srptd.copy", os.DirFS(dir+"/srptd.a")))
	wantError(t, p.Delete(t.Context(), "copy"), ErrForeign, "mark")
	must(t, os.WriteFile(dir+"/srptd.a/notes", nil, 0o600))
	wantError(t, p.Delete(t.Context(), "a"), ErrForeign, "notes")
}

func TestHungCallHoldsOnlyItsVolumeAndIsUndone(t *testing.T) {
	dir := t.TempDir()
	ctx, giveUp := context.WithCancel(t.Context())
	resume := make(chan struct{})
	p, _ := newPool(t, dir, Options{Step: func(step string) {
		if strings.HasPrefix(step, "rename") && strings.HasSuffix(step, "srptd.hung") {
			giveUp()
			<-resume
		}
	}})
	wantError(t, p.Create(ctx, "hung", 512), context.Canceled, dir)
	must(t, p.Create(t.Context(), "other", 512))
	soon, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	wantError(t, p.Delete(soon, "hung"), ErrTimeout, "delete a volume")
	close(resume)
	_, err := p.Path(t.Context(), "hung")
	wantError(t, err, ErrNotFound, "hung")
}

func TestSuccessThatCameTooLateIsUndone(t *testing.T) {
	p, _ := newPool(t, t.TempDir(), Options{})
	ctx, giveUp := context.WithCancel(t.Context())
	returned, undone := make(chan struct{}), make(chan error)
	err := p.(*manager).change(ctx, "test", nil, func(_ context.Context, _ *survey, undo *undoer) error {
		*undo = func(ctx context.Context) error { undone <- ctx.Err(); return nil }
		giveUp()
		<-returned
		return nil
	})
	close(returned)
	wantError(t, err, context.Canceled, "")
	must(t, <-undone)
}

func TestManyCallersAgree(t *testing.T) {
	p, _ := newPool(t, t.TempDir(), Options{})
	var group sync.WaitGroup
	for i := range 2 * maxCalls {
		group.Go(func() {
			own := ID(fmt.Sprint("own", i))
			err := errors.Join(p.Create(t.Context(), "shared", 512), p.Create(t.Context(), own, 512))
			_, listErr := p.List(t.Context())
			if err := errors.Join(err, listErr, p.Delete(t.Context(), own)); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if got, err := p.List(t.Context()); err != nil || !reflect.DeepEqual(got, []Volume{{ID: "shared", State: Ready, Size: 512}}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestMissingHungAndFailingTools(t *testing.T) {
	for tool, place := range map[string]string{"lvm": "lvm:vg/thin", "zfs": "zfs:tank"} {
		bin := t.TempDir()
		t.Setenv("PATH", bin)
		install := func(script string) {
			must(t, os.WriteFile(filepath.Join(bin, tool), []byte("#!/bin/sh\n"+script), 0o700))
		}
		p, _ := newPool(t, place, Options{})
		wantError(t, p.Create(t.Context(), "a", 4<<20), ErrUnavailable, tool+" is not installed")

		install(`printf 'bad\n\033[2J' >&2; exit 5`)
		if _, err := p.List(t.Context()); err == nil || !strings.Contains(err.Error(), `bad \x1b[2J (exit status 5)`) {
			t.Errorf("got %q", err)
		}

		install("exec /bin/sleep 600")
		p, _ = newPool(t, place, Options{Timeout: 50 * time.Millisecond})
		wantError(t, p.Create(t.Context(), "a", 4<<20), ErrTimeout, place)
	}
}

const thinDelta = `<superblock data_block_size="128"><diff left="1" right="2">
<same begin="0" length="1"/><different begin="1" length="2"/><left_only begin="5" length="1"/></diff></superblock>`

func TestThinMaps(t *testing.T) {
	got, err := parseThinMaps(strings.NewReader(thinDelta))
	if want := []stream.Extent{{Offset: 1 << 16, Length: 2 << 16}, {Offset: 5 << 16, Length: 1 << 16}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"", thinDelta[:len(thinDelta)-5], `<superblock data_block_size="128"/>`,
		strings.Replace(thinDelta, "left_only", "ref", 1), strings.Replace(thinDelta, `"5"`, `"x"`, 1), strings.Replace(thinDelta, `"128"`, `""`, 1)} {
		if got, err := parseThinMaps(strings.NewReader(bad)); err == nil {
			t.Errorf("%q gave %v", bad, got)
		}
	}
}

func FuzzThinMaps(f *testing.F) {
	f.Add(thinDelta)
	f.Fuzz(func(t *testing.T, text string) {
		extents, _ := parseThinMaps(strings.NewReader(text))
		for _, e := range extents {
			if e.Offset < 0 || e.Length < 0 || e.End() > maxSize {
				t.Fatalf("got %v", e)
			}
		}
	})
}
