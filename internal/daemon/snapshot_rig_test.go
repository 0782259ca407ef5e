package daemon_test

import (
	"bytes"
	"io"
	"os"
	"strings"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon"
)

// copyFile stands in for a reflink. It is slow enough for writes that are not held to tear the copy.
func copyFile(to, from *os.File) error {
	_, err := io.Copy(to, from)
	return err
}

// startCopying starts a rig whose directory pools can take snapshots, and changes more of its options.
func (r *rig) startCopying(more ...func(*daemon.Options)) *rig {
	r.Helper()
	r.options = func(opts *daemon.Options) {
		opts.Reflink = copyFile
		for _, change := range more {
			change(opts)
		}
	}
	return r.start()
}

func snapshotName(text string) api.SnapshotName {
	disk, name, _ := strings.Cut(text, "@")
	return api.SnapshotName{Disk: disk, Name: name}
}

func (r *rig) trySnapshot(by api.Caller, names ...string) (api.SnapshotsOutcome, error) {
	var request api.CreateSnapshots
	for _, name := range names {
		request.Snapshots = append(request.Snapshots, snapshotName(name))
	}
	return r.api().CreateSnapshots(r.ctx, by, request)
}

func (r *rig) snapshot(names ...string) api.SnapshotsOutcome {
	r.Helper()
	outcome, err := r.trySnapshot(operator, names...)
	r.must(err)
	return outcome
}

func (r *rig) rollback(name string) error {
	return errOf(r.api().Rollback(r.ctx, operator, snapshotName(name)))
}

func (r *rig) deleteSnapshot(name string) error {
	return errOf(r.api().DeleteSnapshot(r.ctx, operator, snapshotName(name)))
}

// snapshots lists them all.
func (r *rig) snapshots() string {
	r.Helper()
	all, err := r.api().Snapshots(r.ctx, operator, "")
	r.must(err)
	var names []string
	for _, s := range all {
		names = append(names, s.String())
	}
	return strings.Join(names, " ")
}

// contents reads a disk's file.
func (r *rig) contents(name string) []byte {
	r.Helper()
	data, err := os.ReadFile(r.managed(name).Path)
	r.must(err)
	return data
}

func (r *rig) holds(name string, want []byte) {
	r.Helper()
	if got := r.contents(name); !bytes.Equal(got, want) {
		r.Fatalf("the %d bytes of disk %s are not the %d expected", len(got), name, len(want))
	}
}

// scribble changes a disk's file, without a host.
func (r *rig) scribble(name string, offset int64, length int, fill byte) {
	r.Helper()
	file, err := os.OpenFile(r.managed(name).Path, os.O_WRONLY, 0)
	r.must(err)
	r.must(errOf(file.WriteAt(bytes.Repeat([]byte{fill}, length), offset)))
	r.must(file.Close())
}

func (r *rig) export(name, since string) []byte {
	r.Helper()
	var backup bytes.Buffer
	r.must(r.api().Export(r.ctx, operator, snapshotName(name), since, &backup))
	return backup.Bytes()
}

func (r *rig) tryImport(name string, backup []byte) (api.DiskOutcome, error) {
	return r.api().Import(r.ctx, operator, api.Import{Name: name, Pool: "p"}, bytes.NewReader(backup))
}

func (r *rig) mustImport(name string, backup []byte) api.DiskOutcome {
	r.Helper()
	outcome, err := r.tryImport(name, backup)
	r.must(err)
	return outcome
}
