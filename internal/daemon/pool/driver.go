package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// A driver works on one kind of pool. The manager has checked each request against a survey,
// and lets no other call work on the same volume. A driver's changes are a series of steps,
// and a survey made after any of them must show a state from which the call can be repeated.
type driver interface {
	// survey looks at the pool and at least these volumes, or at all of them if there are no IDs.
	survey(ctx context.Context, ids []ID) (*survey, error)
	// checkHost refuses a machine that would look inside the volumes.
	checkHost(ctx context.Context) error

	create(ctx context.Context, id ID, size int64) error
	clone(ctx context.Context, id ID, from Ref) error
	// grow is also called with the size that the volume has, which a killed call may not have made durable.
	grow(ctx context.Context, v *entry, size int64) error
	// remove is also called for a volume that is gone, with only its ID, to finish an earlier call.
	remove(ctx context.Context, v *entry) error
	path(ctx context.Context, v *entry) (string, error)

	snapshot(ctx context.Context, id ID, volumes []ID) error
	// removeSnapshot is also called for a snapshot that is gone, to clear away what a killed call left.
	removeSnapshot(ctx context.Context, v *entry, id ID) error
	rollback(ctx context.Context, v *entry, to Snapshot) error
	open(ctx context.Context, s Ref) (Reader, error)
	changes(ctx context.Context, v *entry, s Snapshot, since ID) ([]stream.Extent, error)
}

// survey is a pool as it was found.
type survey struct {
	space   Space // without Promised
	noSpace error // why space has only Granule
	unfit   error // why nothing may be added: ErrFull or ErrUnsafe
	volumes map[ID]*entry
	foreign map[ID]bool // one of our names is taken by something without our mark
}

func newSurvey(granule int64) *survey {
	return &survey{space: Space{Granule: granule}, volumes: map[ID]*entry{}, foreign: map[ID]bool{}}
}

// setSpace counts a pool with less than least free as full.
func (s *survey) setSpace(allocated, free, least int64) {
	s.space.Size, s.space.Allocated, s.space.Free = allocated+free, allocated, free
	if free < least {
		s.unfit = fmt.Errorf("%w: %d of %d bytes are free; delete disks or snapshots, or enlarge it", ErrFull, free, allocated+free)
	}
}

// leastFree is the space below which nothing new is made.
const leastFree = 1 << 20

// entry is a volume, with what only its driver needs to know.
type entry struct {
	Volume
	obstacle string // something of another's that Delete would destroy

	lvs    map[string]logicalVolume // LVM: it, its snapshots and its replacement, by name
	newest string                   // ZFS: the name of its latest snapshot, whoever made it
}

func (v *entry) snapshot(id ID) (Snapshot, bool) {
	i := slices.IndexFunc(v.Snapshots, func(s Snapshot) bool { return s.ID == id })
	if i < 0 {
		return Snapshot{}, false
	}
	return v.Snapshots[i], true
}

// Names in a pool. They are a stored format, whose version is in the mark.
const (
	namePrefix = "srptd."
	// unfinishedSuffix ends the name of something while it is made or deleted. Where a
	// mark cannot be set in the same step as a name, this name stands in for the mark.
	unfinishedSuffix = "+unfinished"
	markPrefix       = "srptd.1."
)

func nameOf(id ID) string { return namePrefix + string(id) }

// idOf is the reverse of nameOf.
func idOf(name string) (ID, bool) {
	id, ok := strings.CutPrefix(name, namePrefix)
	return ID(id), ok && idForm.MatchString(id)
}

// markOf is "srptd.1.ID", followed for a clone by its origin. It holds the ID so
// that a copy which someone makes, with its tags or properties, is not taken for ours.
func markOf(id ID, origin Ref) string {
	if origin == (Ref{}) {
		return markPrefix + string(id)
	}
	return markPrefix + string(id) + "." + string(origin.Volume) + "." + string(origin.Snapshot)
}

func parseMark(id ID, mark string) (origin Ref, ours bool) {
	if rest, cloned := strings.CutPrefix(mark, markOf(id, Ref{})+"."); cloned {
		volume, snapshot, _ := strings.Cut(rest, ".")
		origin = Ref{ID(volume), ID(snapshot)}
		return origin, checkIDs(origin.Volume, origin.Snapshot) == nil
	}
	return Ref{}, mark == markOf(id, Ref{})
}

// stepper is Options.Step.
type stepper func(description string)

// do makes one change, unless the call has been given up.
func (s stepper) do(ctx context.Context, description string, change func() error) error {
	if s != nil {
		s(description)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return change()
}

// atOnce calls f for all IDs side by side.
func atOnce(ids []ID, f func(ID) error) error {
	errs := make([]error, len(ids))
	var group sync.WaitGroup
	for i, id := range ids {
		group.Go(func() { errs[i] = f(id) })
	}
	group.Wait()
	return cmp.Or(errs...)
}

// except drops an error that is harmless here.
func except(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
