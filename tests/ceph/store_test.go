//go:build rbd

package ceph

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/backing/storetest"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

func options(image string) rbd.Options {
	return rbd.Options{Config: cluster.Config, User: cephlab.User, Pool: cephlab.Pool, Image: image}
}

func open(t testing.TB, image string) *rbd.Store {
	t.Helper()
	store, err := rbd.Open(options(image))
	must(t, err)
	return store
}

func TestStoreSuite(t *testing.T) {
	storetest.Run(t, storetest.Subject{
		Huge: true,
		// Ceph maps whole objects, and the suite's holes are multiples of 2 MiB.
		Open: func(t *testing.T, size int64) backing.Store {
			return open(t, cluster.Image(t, size, "--object-size", "1M"))
		},
		Features: backing.CanDiscard | backing.DiscardZeroes | backing.CanZero | backing.CanMapExtents |
			backing.CanWriteSame | backing.CanCompareAndWrite,
		LongestRun: 32 * mib,
	})
}

func TestCloneHasItsParentsDataAndAFingerprintOfItsOwn(t *testing.T) {
	t.Parallel()
	name, d, data := cluster.Image(t, 16*mib), storeio.NewDriver(1, true), storeio.Pattern(1, 8192)
	defer d.Close()
	parent := open(t, name)
	defer parent.Close()
	for _, offset := range []int64{0, 4 * mib, 8 * mib} {
		must(t, d.Do(parent, &backing.Request{Op: backing.OpWrite, Offset: offset, Data: data}))
	}
	spec := cephlab.Pool + "/" + name
	cluster.RBD(t, "snap", "create", spec+"@s")
	cluster.RBD(t, "clone", "--rbd-default-clone-format", "2", spec+"@s", spec+"-clone")
	clone := open(t, name+"-clone")
	defer clone.Close()
	if clone.Fingerprint() == parent.Fingerprint() {
		t.Error("both have the fingerprint", clone.Fingerprint())
	}
	extent := backing.Request{Op: backing.OpExtent, Offset: 8 * mib, Length: mib}
	must(t, d.Do(clone, &extent))
	if !extent.Mapped {
		t.Error("the parent's data counts as a hole")
	}
	zeros := make([]byte, 512)
	for _, r := range []backing.Request{
		{Op: backing.OpCompareAndWrite, Length: 512, Data: slices.Concat(data[:512], zeros)},
		{Op: backing.OpDiscard, Offset: 4 * mib, Length: 512},
	} {
		got := make([]byte, len(data))
		must(t, d.Do(clone, &r))
		must(t, d.Do(clone, &backing.Request{Op: backing.OpRead, Offset: r.Offset, Data: got}))
		if !bytes.Equal(got, slices.Concat(zeros, data[512:])) {
			t.Errorf("op %d left other data", r.Op)
		}
	}
}

func TestMistakesGetOneClearLine(t *testing.T) {
	t.Parallel()
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	plain, cached := cluster.Image(t, mib), cluster.Image(t, mib)
	cluster.RBD(t, "config", "image", "set", cephlab.Pool+"/"+cached, "rbd_cache", "true")
	locked := cluster.Image(t, mib, "--image-feature", "exclusive-lock,object-map,fast-diff")
	must(t, cluster.Command(`{"prefix":"osd pool create","pool":"private"}`))
	wrongKey := file("[client.srptd]\nkey = " + strings.Replace(cephlab.Key, "c3Jw", "AAAA", 1) + "\n")
	for want, spoil := range map[string]func(*rbd.Options){
		`there is no Ceph pool "nope"`:                   func(o *rbd.Options) { o.Pool = "nope" },
		`there is no RBD image "disks/nope"`:             func(o *rbd.Options) { o.Image = "nope" },
		"profile rbd pool=private":                       func(o *rbd.Options) { o.Pool = "private" },
		"the key of client.srptd in \"" + wrongKey:       func(o *rbd.Options) { o.Keyring = wrongKey },
		"the key of client.nobody":                       func(o *rbd.Options) { o.User = "nobody" },
		"cannot read the Ceph keyring":                   func(o *rbd.Options) { o.Keyring = wrongKey + ".missing" },
		"cannot read Ceph's configuration":               func(o *rbd.Options) { o.Config += ".missing" },
		"`rbd config image remove disks/" + cached:       func(o *rbd.Options) { o.Image = cached },
		locked + " fast-diff object-map exclusive-lock`": func(o *rbd.Options) { o.Image = locked },
	} {
		opts := options(plain)
		spoil(&opts)
		store, err := rbd.Open(opts)
		if err == nil {
			must(t, store.Close())
		}
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "\n") {
			t.Errorf("got %q, want one line with %q", text, want)
		}
	}
	cluster.RBD(t, "feature", "disable", cephlab.Pool+"/"+locked, "fast-diff", "object-map", "exclusive-lock")
	must(t, open(t, locked).Close())

	// Ceph's settings cannot turn the cache on.
	opts := options(plain)
	opts.Config = cluster.ConfigWith(t, "rbd_cache = true")
	store, err := rbd.Open(opts)
	must(t, err)
	must(t, store.Close())
}
