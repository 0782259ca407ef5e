//go:build rbd

package pools

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/stream"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

// startManager adds the daemon that tells the monitors how full the pools are.
func startManager(t *testing.T, cluster *cephlab.Cluster) {
	dir := t.TempDir()
	keyring := filepath.Join(dir, "keyring")
	cluster.Shell(t, "ceph auth get-or-create mgr.a mon 'allow profile mgr' osd 'allow *' >"+keyring)
	manager := exec.CommandContext(t.Context(), "ceph-mgr", "--conf", cluster.Config, "-i", "a", "-f", "--keyring", keyring,
		"--mgr-data", dir, "--mgr-module-path", dir, "--mgr-tick-period", "1", "--mgr-stats-period", "1")
	manager.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, manager.Start())
	t.Cleanup(func() { _ = manager.Wait() }) // It is killed.
}

func (s *subject) awaitSpace(t *testing.T, wanted func(pool.Space) bool) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(time.Second) {
		space, err := s.Space(t.Context())
		if err == nil && wanted(space) {
			return
		}
		if time.Since(start) > patience/4 {
			t.Fatalf("the pool's space stays %+v, %v", space, err)
		}
	}
}

func TestCeph(t *testing.T) {
	cluster := cephlab.New(t)
	const prefix = cephlab.Pool + "/"
	s := (&subject{
		place: "rbd:" + cephlab.Pool, listsChanges: true,
		opts: pool.Options{CephConfig: cluster.Config, CephUser: cephlab.User},
		open: func(path string) (backing.Store, error) {
			return rbd.Open(rbd.Options{Config: cluster.Config, User: cephlab.User, Pool: cephlab.Pool, Image: strings.TrimPrefix(path, "rbd:"+prefix)})
		},
		contents: func(t *testing.T) string {
			for start := time.Now(); ; time.Sleep(time.Second) {
				objects := cluster.Shell(t, "rados --pool "+cephlab.Pool+` ls | sed -E '/^rbd_(directory|info|trash|children)$/d' | sort`)
				// The OSD trims the objects of deleted snapshots in its own time.
				if objects == "" || strings.Contains(objects, "rbd_header.") || time.Since(start) > patience/4 {
					return objects
				}
			}
		},
		plant: func(t *testing.T, name string) func() {
			cluster.RBD(t, "create", "--size", "4M", prefix+name)
			return func() { cluster.RBD(t, "rm", prefix+name) }
		},
	}).connect(t)
	_, err := s.Space(t.Context())
	wantError(t, err, pool.ErrUnavailable)
	startManager(t, cluster)
	hasRoom := func(space pool.Space) bool { return space.Free > 100*mib }
	s.awaitSpace(t, hasRoom)

	s.suite(t)
	s.part(t, "ImportDiff", func(t *testing.T) {
		_, exports := s.exports(t)
		image, file := prefix+cluster.Image(t, mib), filepath.Join(t.TempDir(), "stream")
		for i, e := range exports {
			must(t, os.WriteFile(file, e.stream, 0o600))
			cluster.Shell(t, []string{"rbd import-diff " + file, "cat " + file + " | rbd import-diff -"}[i%2]+" "+image)
			same(t, "what rbd made of "+e.to.Name, cluster.Export(t, image+"@"+e.to.Name), e.want)
		}
		cluster.Shell(t, "rbd snap purge "+image+"; rbd rm "+image)
	})
	s.part(t, "ExportDiff", func(t *testing.T) {
		id, exports := s.exports(t)
		var holds stream.Snapshot
		got := make(memory, 12*mib)
		for _, e := range exports {
			file := filepath.Join(t.TempDir(), "stream")
			args := []string{"export-diff", prefix + "srptd." + string(id) + "@srptd." + e.to.Name, file}
			if holds.Name != "" {
				args = append(args, "--from-snap", holds.Name)
			}
			cluster.RBD(t, args...)
			theirs, err := os.ReadFile(file)
			must(t, err)
			_, err = stream.Verify(t.Context(), bytes.NewReader(theirs), stream.Limits{})
			wantError(t, err, stream.ErrNoTrailer)
			v, err := stream.Verify(t.Context(), bytes.NewReader(theirs), stream.Limits{AllowNoTrailer: true})
			must(t, err)
			must(t, v.Apply(t.Context(), bytes.NewReader(theirs), got, holds))
			same(t, "what rbd's stream made of "+e.to.Name, got[:v.Size], e.want)
			holds = v.To
		}
	})
	s.part(t, "DeletedWhileRead", func(t *testing.T) {
		id, _ := s.written(t)
		snapshot := ref(id, newID())
		must(t, s.Snapshot(t.Context(), snapshot.Snapshot, id))
		var out bytes.Buffer
		wantError(t, pool.WithDiff(t.Context(), s, snapshot, "", func(d stream.Diff) error {
			must(t, s.DeleteSnapshot(t.Context(), snapshot))
			return stream.Write(t.Context(), &out, named(""), named(snapshot.Snapshot), 512, d)
		}), pool.ErrNotFound)
		_, err := stream.Verify(t.Context(), &out, stream.Limits{AllowNoTrailer: true})
		wantError(t, err, stream.ErrDamaged)
	})
	s.part(t, "Hung", func(t *testing.T) {
		s.givesUpSnapshot(t, func() func() {
			must(t, cluster.OSD.Process.Signal(syscall.SIGSTOP))
			return func() { must(t, cluster.OSD.Process.Signal(syscall.SIGCONT)) }
		})
	})
	s.part(t, "Full", func(t *testing.T) {
		s.refusesWhenFull(t, func() func() {
			quota := func(bytes string) {
				must(t, cluster.Command(`{"prefix":"osd pool set-quota","pool":"`+cephlab.Pool+`","field":"max_bytes","val":"`+bytes+`"}`))
			}
			quota("4096")
			s.awaitSpace(t, func(space pool.Space) bool { return space.Free == 0 })
			return func() { quota("0"); s.awaitSpace(t, hasRoom) }
		})
	})
}
