//go:build guest

package operator

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/server"
	"github.com/srptd/srptd/tests/lab"
)

// copyCounter only forwards, and counts the copies that are offloaded through it.
type copyCounter struct {
	backing.Wrapper
	copies *atomic.Int32
}

func (c *copyCounter) Submit(q *backing.Queue, r *backing.Request) bool {
	if r.Op == backing.OpCopy {
		c.copies.Add(1)
	}
	return c.Wrapper.Submit(q, r)
}

func TestAProgramServesItsOwnStoreAndWrapsAFile(t *testing.T) {
	lab.PatientFabric(t)
	own, image := lab.Image(t, lab.MiB), newPath(t)
	d := target{lab.NewSrptd(t)} // for its configuration and commands; it is never started
	text := func(size string) string {
		return diskEntry("own", "/no/such/file", "") + diskEntry("file", image, size) + hostEntry("own", "file")
	}
	d.Configure(t, text("1MiB"))
	var copies atomic.Int32
	embedded, err := server.Start(server.Options{
		Load: func() (*config.Config, error) { return config.Load(d.ConfigFile) },
		Log:  t.Output(),
		Stores: map[string]server.OpenFunc{
			"own": func(_ config.Disk, opts backing.Options) (backing.Store, error) { return backing.Open(own, opts) },
		},
		Wrap: func(_ config.Disk, store backing.Store) backing.Store {
			return &copyCounter{backing.Wrapper{Store: store, Verbatim: true}, &copies}
		},
	})
	lab.Must(t, err)
	t.Cleanup(func() { lab.Must(t, embedded.Stop()) })
	status, err := embedded.Status(t.Context())
	lab.Must(t, err)
	session := lab.Login(t, status.AddTarget[slices.IndexFunc(status.AddTarget, func(line string) bool { return strings.Contains(line, lab.IPv4) })])
	from, to := session.Disk(t, 0), session.Disk(t, 1)
	wantStored(t, from, own, 0)

	lab.Run(t, "sg_xcopy", "if="+from.Generic, "of="+to.Generic, "bs=512", "count=2048")
	lab.Run(t, "cmp", own, image)
	// Only a copy within one disk is left to its store.
	lab.Run(t, "sg_xcopy", "if="+to.Generic, "of="+to.Generic, "bs=512", "count=1024", "seek=1024")
	lab.Run(t, "cmp", "--bytes=512K", "--ignore-initial=0:512K", own, image)
	if copies.Load() == 0 {
		t.Error("the copy was not offloaded")
	}
	lab.Contains(t, d.reload(t, text("2MiB")), "capacity changes from 1MiB to 2MiB")
	lab.Write(t, "/sys/block/"+strings.TrimPrefix(to.Block, "/dev/")+"/device/rescan", "1")
	wantStored(t, to, image, lab.MiB)
	d.run(t, 0, "status", "--check")
}
