package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	kindPair    kind = "pair"
	kindStandby kind = "standby"
)

// GUID is written in hex.
type GUID = guid

// Pair is what the state directory of an active/standby pair says of the pair.
type Pair struct {
	// ID tells the pair from all others. It is empty in the directory of a lone target.
	ID string `json:"id"`
	// GUID and IDExt are those that the target was last served with.
	GUID  GUID `json:"guid"`
	IDExt GUID `json:"id_ext"`
	// Promotions counts those that were completed, so that an old copy of the directory can be told.
	Promotions uint64 `json:"promotions"`
	// Holder is the link address of the machine that is active, or that stopped without letting go.
	Holder string `json:"holder,omitempty"`
	// Pardons counts the times that the operator has let LUNs pass to other disks.
	Pardons uint64 `json:"pardons"`
}

func (p *Pair) validate() error {
	if p.ID == "" {
		return errors.New("no ID")
	}
	return nil
}

// Pair returns the zero Pair if the directory has never been a pair's.
func (d *Dir) Pair() (p Pair, err error) {
	err = d.with("pair", kindPair, func(f file) error {
		_, err := f.load(&p)
		return err
	})
	return p, err
}

// ChangePair edits the record, and returns it as it was saved.
func (d *Dir) ChangePair(edit func(*Pair)) (p Pair, err error) {
	err = d.with("pair", kindPair, func(f file) error {
		return f.update(&p, func(bool) error {
			edit(&p)
			return nil
		})
	})
	return p, err
}

// Used reports whether a target has kept its state at path. It creates and locks nothing.
func Used(path string) (bool, error) {
	top, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, openError(path, err)
	}
	disks, _ := os.ReadDir(filepath.Join(path, disksDir)) // Open reports what is wrong with it.
	return len(disks) > 0 || slices.ContainsFunc(top, func(e fs.DirEntry) bool {
		return slices.Contains([]string{"pair", "target", "ports"}, e.Name())
	}), nil
}

// Standby reads into memory what SetStandby last saved in a machine's own directory, if anything.
func Standby[T any](d *Dir, memory *T, validate func(*T) error) error {
	return d.with("standby", kindStandby, func(f file) error {
		body, err := f.read()
		if body == nil {
			return err
		}
		if err = json.Unmarshal(body, memory); err == nil {
			err = validate(memory)
		}
		if err != nil {
			return &FileError{Path: f.path, Err: fmt.Errorf("%w (%w)", ErrDamaged, err)}
		}
		return nil
	})
}

// SetStandby saves what a machine of a pair needs to start alone, as JSON that this package does not look into.
func SetStandby[T any](d *Dir, memory *T) error {
	body, err := json.Marshal(memory)
	if err != nil {
		return err
	}
	return d.with("standby", kindStandby, func(f file) error {
		if _, err := f.read(); err != nil {
			return err
		}
		return f.write(append(body, '\n'))
	})
}
