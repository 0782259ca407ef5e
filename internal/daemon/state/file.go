package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A file is one header line and a JSON body, which the checksum covers:
//
//	srptd KIND VERSION crc32c=XXXXXXXX
//
// Later formats must keep the first three words.
const (
	formatVersion = 1
	maxBody       = 16 << 20
	maxHeader     = 128
)

// kind says what a file holds.
type kind string

const (
	kindTarget       kind = "target"
	kindPorts        kind = "ports"
	kindBlocked      kind = "blocked"
	kindDisk         kind = "disk"
	kindReservations kind = "reservations"
	kindLUNs         kind = "luns"
)

// The causes of a FileError.
var (
	ErrDamaged = errors.New("damaged")
	ErrNewer   = errors.New("from a newer srptd")
)

// FileError reports a file that cannot be understood. It matches ErrDamaged or
// ErrNewer.
type FileError struct {
	Path string
	Err  error
}

func (e *FileError) Error() string {
	fix := "restore it from a backup, or move it away to start afresh without what it held"
	if errors.Is(e.Err, ErrNewer) {
		fix = "upgrade srptd"
	}
	return fmt.Sprintf("the state file %s is %v; %s", e.Path, e.Err, fix)
}

func (e *FileError) Unwrap() error { return e.Err }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func header(k kind, body []byte) string {
	return fmt.Sprintf("srptd %s %d crc32c=%08x", k, versionOf(k, body), crc32.Checksum(body, castagnoli))
}

func encode(k kind, body []byte) []byte {
	return append([]byte(header(k, body)+"\n"), body...)
}

func decode(k kind, data []byte) ([]byte, error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	words := strings.SplitN(string(line[:min(len(line), maxHeader)]), " ", 4)
	if len(words) < 3 || words[0] != "srptd" || words[1] != string(k) {
		return nil, fmt.Errorf("%w (it does not start as a %s file does)", ErrDamaged, k)
	}
	if version, err := strconv.Atoi(words[2]); err == nil && version > newestVersion(k) {
		return nil, fmt.Errorf("%w (format %d, where this one reads %d)", ErrNewer, version, newestVersion(k))
	}
	if string(line) != header(k, body) {
		return nil, fmt.Errorf("%w (wrong checksum)", ErrDamaged)
	}
	if !json.Valid(body) {
		return nil, fmt.Errorf("%w (not JSON)", ErrDamaged)
	}
	return body, nil
}

type file struct {
	path string
	kind kind
	// known, if set, is told what the file holds.
	known      *knownFile
	inspecting bool
}

// read returns the body, or nil if there is no such file.
func (f file) read() ([]byte, error) {
	in, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading state: %w", err)
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxHeader+maxBody))
	if err != nil {
		return nil, fmt.Errorf("reading state: %w", err)
	}
	body, err := decode(f.kind, data)
	f.known.holds(body)
	if err != nil {
		return nil, &FileError{Path: f.path, Err: err}
	}
	return body, nil
}

// write replaces the file. The caller has read it, so it is not a damaged one.
func (f file) write(body []byte) error {
	if f.inspecting {
		return ErrInspecting
	}
	if len(body) > maxBody {
		return fmt.Errorf("saving %s: %d bytes is more than the limit of %d", f.path, len(body), maxBody)
	}
	temp := f.path + ".tmp"
	err := writeSynced(temp, encode(f.kind, body))
	if err == nil {
		err = os.Rename(temp, f.path)
	}
	if err != nil {
		_ = os.Remove(temp) // if it stays, the next write truncates it
		return fmt.Errorf("saving state: %w", err)
	}
	f.known.holds(body)
	return f.syncEntry()
}

func (f file) remove() error {
	if f.inspecting {
		return ErrInspecting
	}
	if err := os.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("saving state: %w", err)
	}
	f.known.holds(nil)
	return f.syncEntry()
}

func (f file) syncEntry() error {
	if err := syncDir(filepath.Dir(f.path)); err != nil {
		return fmt.Errorf("saving state: %w", err)
	}
	return nil
}

// fsync is a variable so that tests can watch it and make it fail.
var fsync = (*os.File).Sync

func writeSynced(path string, data []byte) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = out.Write(data); err == nil {
		err = fsync(out)
	}
	return errors.Join(err, out.Close())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(fsync(dir), dir.Close())
}

// record is a pointer to the body of a file.
type record interface{ validate() error }

// load fills r, and leaves it alone if there is no such file.
func (f file) load(r record) (found bool, err error) {
	body, err := f.read()
	if body == nil {
		return false, err
	}
	err = json.Unmarshal(body, r)
	if err == nil {
		err = r.validate()
	}
	if err != nil {
		return false, &FileError{Path: f.path, Err: fmt.Errorf("%w (%w)", ErrDamaged, err)}
	}
	return true, nil
}

// update loads r, calls change, and saves r if it is then different.
func (f file) update(r record, change func(found bool) error) error {
	found, err := f.load(r)
	if err != nil {
		return err
	}
	before, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := change(found); err != nil {
		return err
	}
	if err := r.validate(); err != nil {
		return fmt.Errorf("saving %s: %w", f.path, err)
	}
	after, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if bytes.Equal(before, after) {
		// This may be the retry of a call that failed after its rename.
		return f.syncEntry()
	}
	return f.write(append(after, '\n'))
}
