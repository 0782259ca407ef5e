package backing_test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
)

func TestExamineForetellsOpen(t *testing.T) {
	for _, dir := range []string{diskDir(t), memoryDir(t)} {
		for _, opts := range []backing.Options{
			{}, {ReadOnly: true}, {Direct: backing.DirectOn}, {GrowTo: 2*mib + 100}, {CreateSize: 3*mib + 1}, {CreateSize: mib, GrowTo: 2 * mib},
		} {
			path := filepath.Join(tempDirIn(t, dir), "new")
			if opts.CreateSize == 0 {
				path = image(t, dir, mib+700)
			}
			var before, after unix.Stat_t
			_ = unix.Stat(path, &before)
			foretold, err := backing.Examine(path, opts)
			must(t, err)
			_ = unix.Stat(path, &after)
			if after != before {
				t.Errorf("%+v changed the file from %+v to %+v", opts, before, after)
			}
			found := open(t, path, opts).Info()
			if !found.Features.Has(foretold.Features) {
				t.Errorf("%+v: Examine promised the features %b, and Open gave %b", opts, foretold.Features, found.Features)
			}
			foretold.Features = found.Features
			if foretold != found {
				t.Errorf("%+v: Examine gave %+v, and Open %+v", opts, foretold, found)
			}
		}
	}
}

func TestExamineLeavesAServedStoreLocked(t *testing.T) {
	path := image(t, diskDir(t), mib)
	open(t, path, backing.Options{})
	before, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	if info, err := backing.Examine(path, backing.Options{}); err != nil || info.Size != mib {
		t.Errorf("Examine gave %+v, %v", info, err)
	}
	if after, _ := os.ReadDir("/proc/self/fd"); len(after) > len(before) {
		t.Error("a descriptor leaked")
	}
	refused(t, path, backing.Options{}, backing.ErrLocked)
}
