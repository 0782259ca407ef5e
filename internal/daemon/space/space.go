// Package space watches how full the pools are, and the file systems of the disks that are plain files.
// It tells the log, the status and the disks' hosts when one runs low.
//
// Each place is measured on a goroutine of its own, one look at a time. Everything else reads the last
// figures, so a place that hangs holds up nothing.
package space

import (
	"context"

	"github.com/srptd/srptd/scsi"
)

// Figures are what one look at a place found. Sizes are in bytes.
type Figures struct {
	// Name, if set, replaces the place's.
	Name string
	// Allocated counts everyone's data, and Free is what srptd may still fill.
	Allocated, Free int64
	// Promised is the sum of the sizes of the disks there.
	Promised int64
	// Claimable is how much more those disks can come to take.
	Claimable int64
	// Dedicated marks a place that runs low whatever its disks can claim, since it is kept for new ones too.
	Dedicated bool
	// Metadata is the share in use, from 0 to 1, of what can fill apart from the data.
	Metadata float64
	// Disks has what each disk takes, where that is known.
	Disks map[string]int64
}

// used is the share in use, as df counts it.
func (f *Figures) used() float64 {
	if f.Allocated+f.Free <= 0 {
		return 0
	}
	return float64(f.Allocated) / float64(f.Allocated+f.Free)
}

// Place is a pool or a file system.
type Place struct {
	// Key is the same for as long as the place is.
	Key Key
	// Kind is admin.SpaceOfFiles, or a pool's kind.
	Kind string
	Name string
	// Units are those of the disks that take their blocks from it.
	Units []*scsi.Disk
	// Measure may block for ever.
	Measure func(context.Context) (Figures, error)
}

// Key tells places apart.
type Key string

// Plan is what is to be watched.
type Plan struct {
	// Threshold is the percentage in use from which a place is low, or 0 if none ever is.
	Threshold int
	Places    []Place
}

// release is the percentage below which a place is no longer low. The gap keeps one that
// hovers at the threshold from warning again and again.
func release(threshold int) int { return threshold - 3 }

// shortage says what of a place has run low.
type shortage struct{ data, metadata bool }

func (s shortage) low() bool { return s.data || s.metadata }

// judge says what is low now, given what was.
func judge(f *Figures, threshold int, was shortage) shortage {
	if threshold == 0 {
		return shortage{}
	}
	past := func(share float64, was bool) bool {
		if was {
			return share >= float64(release(threshold))/100
		}
		return share >= float64(threshold)/100
	}
	claimable := f.Claimable
	if was.data {
		claimable += claimable / 16 // Here too, it takes more to end a shortage than to avoid one.
	}
	return shortage{
		data:     past(f.used(), was.data) && (f.Dedicated || claimable > f.Free),
		metadata: past(f.Metadata, was.metadata),
	}
}
