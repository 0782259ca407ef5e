package pool

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Mark tells a directory pool from its empty mount point, and from another file system mounted there. It is the
// text of a file in the directory. An operator empties that file to say that the directory is the pool from now on.
type Mark string

const (
	poolMarkFile = ".srptd-pool"
	// poolMarkStart has the version of the file's format.
	poolMarkStart = "srptd pool 1 "
	// markTurn is the turn of the calls that write the mark.
	markTurn ID = "poolmark"
)

func directoryOf(p Pool) (*manager, *directory) {
	if m, local := p.(*manager); local {
		if d, is := m.driver.(*directory); is {
			return m, d
		}
	}
	return nil, nil
}

// Expect has a directory pool refuse every call while it lacks the mark that known returns, if that is not empty.
// known must not block. Call Expect before the pool is used. It does nothing to other kinds.
func Expect(p Pool, known func() (Mark, error)) {
	if _, d := directoryOf(p); d != nil {
		d.known = known
	}
}

// MarkOf returns a directory pool's mark, or "" if it has none or is of another kind. With give, a directory without one gets one.
func MarkOf(ctx context.Context, p Pool, give bool) (Mark, error) {
	m, d := directoryOf(p)
	if d == nil {
		return "", nil
	}
	return call[Mark]{"look at its mark", []ID{markTurn}, func(ctx context.Context, _ *survey, _ *undoer) (Mark, error) {
		mark, _, err := d.readMark()
		if err != nil || mark != "" || !give {
			return mark, err
		}
		mark = Mark(poolMarkStart + rand.Text())
		path := filepath.Join(d.root, poolMarkFile)
		err = d.write(ctx, path+unfinishedSuffix, func(file *os.File) error {
			_, err := file.WriteString(string(mark) + "\n")
			return err
		})
		if err != nil {
			return "", err
		}
		return mark, d.rename(ctx, path+unfinishedSuffix, path)
	}}.run(ctx, m)
}

func (d *directory) readMark() (mark Mark, found bool, err error) {
	data, err := os.ReadFile(filepath.Join(d.root, poolMarkFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, nil
	}
	return Mark(strings.TrimSpace(string(data))), err == nil, err
}

func (d *directory) checkMark() error {
	if d.known == nil {
		return nil
	}
	known, err := d.known()
	if err != nil || known == "" {
		return err
	}
	mark, found, readErr := d.readMark()
	if readErr != nil || mark == known || found && mark == "" {
		return readErr
	}
	return fmt.Errorf("%w: the directory lacks the mark that srptd gave it, so its file system is not mounted, or is another; mount it. "+
		"Only if the pool has been made anew on purpose, run `truncate --size 0 %q`", ErrUnavailable, filepath.Join(d.root, poolMarkFile))
}
