package guest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// releasedCommit is the release whose stored data today's srptd must open.
const releasedCommit = "1eafc22b3140b41c490122ba6be49c0f41eb4989"

// buildRelease builds that commit's srptd, with Ceph, from the repository's
// history. It returns a folder named "released" that holds the program.
func buildRelease(ctx context.Context, root string) (string, error) {
	dir, err := cached("released-"+releasedCommit, func(dir string) error {
		if _, err := tool(ctx, root, "git", "cat-file", "-e", releasedCommit+"^{commit}"); err != nil {
			return fmt.Errorf("the upgrade test builds commit %.7s, which is not in this repository; "+
				"use a git clone with its history (`git fetch --unshallow`): %w", releasedCommit, err)
		}
		notef("building the srptd of commit %.7s", releasedCommit)
		source := filepath.Join(dir, "source")
		archive := source + ".tar"
		for _, command := range [][]string{
			{"git", "-C", root, "archive", "--prefix=source/", "--output", archive, releasedCommit},
			{"tar", "-xf", archive},
			{"go", "build", "-C", source, "-tags=rbd", "-pgo=off", "-buildvcs=false", "-ldflags=-w", "-o", "../released/srptd", "./cmd/srptd"},
		} {
			if _, err := tool(ctx, dir, command[0], command[1:]...); err != nil {
				return err
			}
		}
		if err := os.Remove(archive); err != nil {
			return err
		}
		return os.RemoveAll(source)
	})
	return filepath.Join(dir, "released"), err
}
