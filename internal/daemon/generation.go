package daemon

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
)

// generation is an immutable configuration with its disks, in the same order.
type generation struct {
	// cfg has what commands have made too, if there is a catalog.
	cfg     *config.Config
	catalog *catalog.Catalog
	disks   []*disk.Disk
	named   map[string]*disk.Disk
	places  map[string]int // in disks
	// claims are only for the start or reload that planned the generation.
	claims *state.Plan
	// mirrored takes the place of all but cfg in the generation that a standby shows.
	mirrored map[string]mirroredDisk
}

// files returns the part of the configuration that the operator wrote.
func (g *generation) files() *config.Config {
	if g.catalog != nil {
		return g.catalog.Files()
	}
	return g.cfg
}

// entry returns a disk's, or zero.
func (g *generation) entry(name string) config.Disk {
	if i, found := g.places[name]; found {
		return g.cfg.Disks[i]
	}
	return config.Disk{}
}

func (g *generation) add(k *disk.Disk) {
	g.named[k.Name()], g.places[k.Name()], g.disks = k, len(g.disks), append(g.disks, k)
}

// plan makes the generation for the configuration files and the catalog. It changes nothing.
func (d *Daemon) plan(files *config.Config) (*generation, error) {
	if first := d.planFirst; first != nil {
		d.planFirst = nil
		return first()
	}
	joined, err := d.catalogUnder(files)
	if err != nil {
		return nil, err
	}
	if joined == nil {
		return d.planWhole(files)
	}
	next, err := d.planWhole(joined.Config())
	if err == nil {
		next.catalog = joined
	}
	return next, err
}

// planWhole makes the generation for a whole configuration, with the disks of the current one
// where the names are the same. It checks their identities.
func (d *Daemon) planWhole(cfg *config.Config) (*generation, error) {
	old := d.current.Load()
	wishes := make([]state.Wish, len(cfg.Disks))
	for i, entry := range cfg.Disks {
		key, err := old.keyOf(entry)
		if err != nil {
			return nil, fmt.Errorf("disk %s: %w", entry.Name, err)
		}
		wishes[i] = state.Wish{Key: key, Pins: disk.PinsOf(entry)}
	}
	claims, err := d.diskEnv.Dir.Plan(wishes)
	_, duplicate := errors.AsType[*state.DuplicateError](err)
	_, taken := errors.AsType[*state.PredecessorError](err)
	if duplicate || taken {
		return nil, &admin.RejectedError{Err: err}
	} else if err != nil {
		return nil, err
	}

	next := &generation{cfg: cfg, named: map[string]*disk.Disk{}, places: map[string]int{}, claims: claims}
	for i, entry := range cfg.Disks {
		k := old.named[entry.Name]
		if k == nil {
			known, _ := claims.Disk(wishes[i].Key) // The disk meets a damaged record again, and reports it.
			k, err = disk.New(&d.diskEnv, entry, wishes[i].Key, known)
			if err != nil {
				return nil, fmt.Errorf("disk %s: %w", entry.Name, err)
			}
		}
		next.add(k)
	}
	return next, nil
}

func (g *generation) keyOf(entry config.Disk) (state.Key, error) {
	if k := g.named[entry.Name]; k != nil {
		return k.Key(), nil
	}
	return disk.KeyOf(entry)
}

// without returns the disks of g that next lacks.
func (g *generation) without(next *generation) []*disk.Disk {
	return slices.DeleteFunc(slices.Clone(g.disks), func(k *disk.Disk) bool { return next.named[k.Name()] == k })
}

var errSlowStore = errors.New("its store is not answering; the operation goes on in the background")

// eachDisk runs an operation on all disks at once, so that a hung one holds up no other,
// and returns the failures. It waits no longer than timeout.
func (d *Daemon) eachDisk(disks []*disk.Disk, operation func(*disk.Disk) error, timeout time.Duration) (failures []error) {
	results, answered := askDisks(disks, operation, timeout, d.stopping)
	for i, err := range results {
		if !answered[i] {
			err = fmt.Errorf("disk %s: %w", disks[i].Name(), errSlowStore)
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

// askDisks calls ask for all disks at once, and returns the answers that come before the timeout and before giveUp is closed.
func askDisks[T any](disks []*disk.Disk, ask func(*disk.Disk) T, timeout time.Duration, giveUp <-chan struct{}) (answers []T, answered []bool) {
	type answer struct {
		index int
		value T
	}
	arrivals := make(chan answer, len(disks))
	for i, k := range disks {
		go func() { arrivals <- answer{i, ask(k)} }()
	}
	answers, answered = make([]T, len(disks)), make([]bool, len(disks))
	expired := time.After(timeout)
	for range disks {
		select {
		case a := <-arrivals:
			answers[a.index], answered[a.index] = a.value, true
		case <-expired:
			return answers, answered
		case <-giveUp:
			return answers, answered
		}
	}
	return answers, answered
}

// awaitDrain waits for a policy to be in force. Policies finish in order, so it waits only
// briefly while an earlier one, which had its whole wait, has not.
func (d *Daemon) awaitDrain(drained <-chan struct{}) (warnings []string) {
	wait := storeWait
	if d.undrained != nil {
		select {
		case <-d.undrained:
		default:
			wait = briefWait
		}
	}
	select {
	case <-drained:
		return nil
	case <-time.After(wait):
		if wait == storeWait {
			d.undrained = drained
		}
	case <-d.stopping:
	}
	return []string{"commands that are no longer allowed are still in a store that is not answering, and may yet take effect"}
}

// troublesOf returns a disk's troubles as warnings.
func troublesOf(k *disk.Disk) (warnings []string) {
	for _, trouble := range k.Troubles() {
		warnings = append(warnings, fmt.Sprintf("disk %s: %s", k.Name(), trouble))
	}
	return warnings
}
