//go:build rbd

package ceph

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

// asNewUser returns options for a user of the test's own, who starts with the rights that the manual asks for.
func asNewUser(t *testing.T) rbd.Options {
	t.Helper()
	opts := options("")
	opts.User, opts.Keyring = filepath.Base(t.Name()), filepath.Join(t.TempDir(), "keyring")
	keyring := fmt.Sprintf("[client.%s]\nkey = %s\ncaps mon = \"profile rbd\"\ncaps osd = \"profile rbd pool=%s\"\n", opts.User, cephlab.Key, cephlab.Pool)
	must(t, os.WriteFile(opts.Keyring, []byte(keyring), 0o600))
	cluster.Shell(t, "ceph auth import -i "+opts.Keyring)
	return opts
}

// refusal returns why an image does not open.
func refusal(t *testing.T, opts rbd.Options) string {
	t.Helper()
	store, err := rbd.Open(opts)
	if err == nil {
		must(t, store.Close())
		t.Fatal("the image opens")
	}
	return err.Error()
}

// follow runs the last command that a message quotes.
func follow(t *testing.T, message string) {
	t.Helper()
	parts := strings.Split(message, "`")
	if len(parts) < 3 {
		t.Fatalf("%q quotes no command", message)
	}
	t.Log(message)
	cluster.Shell(t, parts[len(parts)-2])
}

// mustWork reads an image, writes it and reads that back.
func mustWork(t *testing.T, opts rbd.Options) {
	t.Helper()
	store, err := rbd.Open(opts)
	must(t, err)
	defer store.Close()
	d, data, got := storeio.NewDriver(1, true), storeio.Pattern(1, 4096), make([]byte, 4096)
	defer d.Close()
	must(t, d.Do(store, &backing.Request{Op: backing.OpRead, Data: got}))
	must(t, d.Do(store, &backing.Request{Op: backing.OpWrite, Data: data}))
	must(t, d.Do(store, &backing.Request{Op: backing.OpRead, Data: got}))
	if !bytes.Equal(got, data) {
		t.Error("other data was read back")
	}
}

func TestAdviceOnRightsKeepsThoseThatWork(t *testing.T) {
	t.Parallel()
	create := func(spec string, args ...string) {
		cluster.RBD(t, append([]string{"create", spec, "--size", "1M", "--image-feature", "layering"}, args...)...)
	}
	clone := func(parent, name string) {
		cluster.RBD(t, "snap", "create", parent+"@s")
		cluster.RBD(t, "clone", "--rbd-default-clone-format", "2", parent+"@s", cephlab.Pool+"/"+name)
	}
	// Each case makes an image that needs the pool, and returns its pool, namespace and name.
	for name, build := range map[string]func(pool string) [3]string{
		"pool": func(pool string) [3]string {
			create(pool + "/a")
			return [3]string{pool, "", "a"}
		},
		"namespace": func(pool string) [3]string {
			cluster.RBD(t, "namespace", "create", pool+"/inner")
			create(pool + "/inner/a")
			return [3]string{pool, "inner", "a"}
		},
		"data-pool": func(pool string) [3]string {
			create(cephlab.Pool+"/"+pool, "--data-pool", pool)
			return [3]string{cephlab.Pool, "", pool}
		},
		"parent-data-pool": func(pool string) [3]string {
			create(cephlab.Pool+"/"+pool+"-parent", "--data-pool", pool)
			clone(cephlab.Pool+"/"+pool+"-parent", pool)
			return [3]string{cephlab.Pool, "", pool}
		},
	} {
		pool := cluster.NewPool(t)
		where := build(pool)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			working := asNewUser(t)
			working.Image = cluster.Image(t, mib)
			wanted := working
			wanted.Pool, wanted.Namespace, wanted.Image = where[0], where[1], where[2]
			message := refusal(t, wanted)
			mentions(t, message, "client."+name+" may not", pool)
			follow(t, message)
			mustWork(t, working)
			mustWork(t, wanted)
		})
	}

	// librbd does not tell which pool a parent is in unless it may open it.
	pool := cluster.NewPool(t)
	create(pool + "/parent")
	clone(pool+"/parent", pool)
	mentions(t, refusal(t, options(pool)), "parent", "`rbd info disks/"+pool+"`")
}

func TestAdviceBringsAMovedImageBack(t *testing.T) {
	t.Parallel()
	for want, move := range map[string]func(spec string){
		"in the trash": func(spec string) { cluster.RBD(t, "trash", "move", spec) },
		"was renamed":  func(spec string) { cluster.RBD(t, "rename", spec, spec+" it's $(new)") },
	} {
		image := cluster.Image(t, mib)
		store := open(t, image)
		must(t, store.CheckName())
		move(cephlab.Pool + "/" + image)
		err := store.CheckName()
		if !errors.Is(err, rbd.ErrMoved) {
			t.Fatalf("an image that %s: %v", want, err)
		}
		mentions(t, err.Error(), want)
		follow(t, err.Error())
		must(t, errors.Join(store.CheckName(), store.Close()))
	}
}

func TestRemovedImageAndRenamedPoolAreNoticed(t *testing.T) {
	t.Parallel()
	opts := options("a")
	opts.User, opts.Pool = "admin", cluster.NewPool(t)
	cluster.RBD(t, "create", opts.Pool+"/a", "--size", "1M", "--image-feature", "layering")
	store, err := rbd.Open(opts)
	must(t, err)
	defer store.Close()
	// `rbd rm` refuses an image that is open, unless the client's watch has lapsed. This is what it then leaves.
	cluster.Shell(t, fmt.Sprintf("rados -p %s rm rbd_id.a rbd_directory", opts.Pool))
	mentions(t, fmt.Sprint(store.CheckName()), "has been removed")
	must(t, cluster.Command(fmt.Sprintf(`{"prefix":"osd pool rename","srcpool":%q,"destpool":"%[1]s-new"}`, opts.Pool)))
	eventually(t, "the pool's new name", func() bool { return strings.Contains(fmt.Sprint(store.CheckName()), "its pool was renamed") })
}
