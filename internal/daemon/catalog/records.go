package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Maker says who made a thing, and when.
type Maker struct {
	Owner api.Owner `json:"owner,omitempty"`
	By    string    `json:"made_by"`
	At    time.Time `json:"made_at"`
}

// Volume is a store that srptd has made in a pool.
type Volume struct {
	Pool string `json:"pool"`
	// Place is the pool's path, which therefore cannot change.
	Place string  `json:"place"`
	ID    pool.ID `json:"id"`
}

// Disk is the record of a managed disk. Its identity and reservations are kept as any disk's are.
type Disk struct {
	Name string `json:"name"`
	Maker
	// Volume is zero for a store of the operator's, which srptd never deletes.
	Volume Volume `json:"volume,omitzero"`
	// Path is empty until the volume has been made.
	Path string `json:"path"`
	// Size is the volume's. The operator's store is grown to it, if it is not zero.
	Size      int64            `json:"size"`
	BlockSize int              `json:"block_size,omitempty"`
	Cache     config.CacheMode `json:"cache"`
	Raw       bool             `json:"raw,omitempty"`
	// Origin is the snapshot that it was cloned from, as DISK@SNAP.
	Origin string `json:"origin,omitempty"`
	// Seed is what a clone or an import first filled it from.
	Seed Seed `json:"seed,omitzero"`
	// Snapshots are in the order in which they were taken.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	Intent    Intent     `json:"intent,omitzero"`
	Sharing   Sharing    `json:"sharing,omitzero"`
}

// Snapshot is the record of a snapshot.
type Snapshot struct {
	Name string `json:"name"`
	// InPool names it in its disk's volume. ID names its contents, also in a copy made by export and import.
	InPool pool.ID   `json:"in_pool"`
	ID     string    `json:"id"`
	Size   int64     `json:"size"`
	At     time.Time `json:"made_at"`
}

// Seed tells a repeated clone or import from another one of the same name.
type Seed struct {
	// Name is a snapshot's, and empty for an image.
	Name string `json:"name,omitempty"`
	ID   string `json:"id"`
}

// Pooled reports whether srptd made the disk's store.
func (d Disk) Pooled() bool { return d.Volume.ID != "" }

// Served reports whether the disk belongs in the running configuration.
func (d Disk) Served() bool { return d.Intent.Kind.served() }

// Entry returns the disk as a [[disk]] table would give it.
func (d Disk) Entry() (config.Disk, error) {
	entry, err := config.NewDisk(d.Name, d.Path)
	entry.Pos, entry.BlockSize, entry.Cache = Source, d.BlockSize, d.Cache
	entry.Raw = d.Raw || d.Pooled() // A clone holds whatever hosts wrote.
	if !d.Pooled() {
		entry.Size = config.Size(d.Size)
	}
	return entry, err
}

// Validate implements state.Entry.
func (d *Disk) Validate() error {
	switch {
	case !d.Intent.Kind.known():
		return fmt.Errorf("the unfinished operation %q is not known", d.Intent.Kind)
	case d.Size < 0 || !slices.Contains([]int{0, 512, 4096}, d.BlockSize):
		return errors.New("no valid size or block size")
	case d.Cache != config.WriteThrough && d.Cache != config.WriteBack:
		return errors.New("no valid cache mode")
	case !d.Served():
		return checkName(d.Name)
	}
	_, err := d.Entry()
	return cmp.Or(err, checkName(d.Name))
}

// Host is the record of a managed host.
type Host struct {
	Name string `json:"name"`
	Maker
	// Allow is spelled by config.Allow.String, and sorted.
	Allow []string `json:"allow"`
}

func (h Host) entry() (config.Host, error) {
	entry := config.Host{Pos: Source, Name: h.Name}
	for _, text := range h.Allow {
		allow, err := config.ParseAllow(text)
		if err != nil {
			return entry, err
		}
		entry.Allow = append(entry.Allow, allow)
	}
	return entry, checkName(h.Name)
}

// Validate implements state.Entry.
func (h *Host) Validate() error {
	_, err := h.entry()
	return err
}

// Slot is the record of a LUN that a command has given to a host.
type Slot struct {
	Host     string     `json:"host"`
	LUN      config.LUN `json:"lun"`
	Disk     string     `json:"disk"`
	ReadOnly bool       `json:"read_only,omitempty"`
	// Vacant is set once the disk has been unmapped. The host may still have its device.
	Vacant bool `json:"vacant,omitempty"`
}

// Validate implements state.Entry.
func (s *Slot) Validate() error {
	if s.LUN > config.MaxLUN {
		return fmt.Errorf("LUN %d is too high", s.LUN)
	}
	return cmp.Or(checkName(s.Host), checkName(s.Disk))
}

// checkName also keeps a name fit to be part of a file's.
func checkName(name string) error {
	parsed, err := config.ParseName(name)
	if err == nil && parsed != name {
		return fmt.Errorf("%q is not spelled %q", name, parsed)
	}
	return err
}

// What each file's name starts with.
const (
	diskPrefix = "disk-"
	hostPrefix = "host-"
	slotPrefix = "lun-"
)

func diskFile(name string) state.EntryName { return state.EntryName(diskPrefix + name) }
func hostFile(name string) state.EntryName { return state.EntryName(hostPrefix + name) }

func slotFile(host string, lun config.LUN) state.EntryName {
	return state.EntryName(fmt.Sprintf("%s%d-%s", slotPrefix, lun, host))
}
