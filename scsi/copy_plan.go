package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/copylist"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// segment is a range to copy. The lengths of its extents are equal.
type segment struct{ to, from extent }

// backwards reports whether copying from the start would overwrite what is still to be read.
func (s segment) backwards() bool { return s.to.overlaps(s.from) && s.to.offset > s.from.offset }

// planCopy reads the task's list and checks every segment against its disks. If one
// cannot be copied it ends the task and returns false.
func planCopy(t *Task) (segments []segment, ok bool) {
	list, problem := copylist.Parse(t.dataOut())
	if problem.Failed() {
		t.fail(problem)
		return nil, false
	}
	for i, asked := range list {
		var s segment
		s.from, problem = t.session.nexus.findDisk(asked.From, needsRead)
		if !problem.Failed() {
			s.to, problem = t.session.nexus.findDisk(asked.To, needsWrite)
		}
		if !problem.Failed() {
			if t.refused(s.from.unit, s.from.state, s.from.needs) || t.refused(s.to.unit, s.to.state, s.to.needs) {
				return nil, false
			}
			problem = s.place(asked)
		}
		if problem.Failed() {
			problem.Segment = uint16(i)
			t.fail(problem)
			return nil, false
		}
		segments = append(segments, s)
	}
	return segments, true
}

// findDisk returns an empty extent on the disk that side names, if the nexus sees it.
func (n *Nexus) findDisk(side copylist.Side, needs need) (extent, sense.Data) {
	target, found := side.Target, extent{needs: needs}
	if target == nil {
		return extent{}, sense.NoSuchTarget.InList(side.TargetField, sense.WholeByte)
	}
	for _, u := range *n.units.Load() {
		state := u.disk.state.Load()
		// Of two mappings of one disk, the one with more rights counts.
		if (found.unit == nil || found.unit.readOnly) && slices.Contains(state.Identity.designators(), target.Designator) {
			found.unit, found.state = u, state
		}
	}
	switch {
	case found.unit == nil || target.Null:
		return extent{}, sense.TargetUnreachable.InList(target.Offset, sense.WholeByte)
	case target.BlockSize != 0 && target.BlockSize != found.state.BlockSize:
		return extent{}, sense.BadParameter(target.BlockSizeField, sense.WholeByte)
	}
	return found, sense.Data{}
}

// place sets the ranges of a segment whose disks have been found.
func (s *segment) place(asked copylist.Segment) sense.Data {
	counted := s.from.state
	if asked.CountsDestination {
		counted = s.to.state
	}
	length := int64(asked.Blocks) << counted.shift
	if length > copylist.MaxSegmentBytes {
		return sense.BadParameter(asked.BlocksField, sense.WholeByte)
	}
	for _, side := range []struct {
		*extent
		copylist.Side
	}{{&s.from, asked.From}, {&s.to, asked.To}} {
		if length%int64(side.state.BlockSize) != 0 {
			return sense.InexactSegment.InList(asked.BlocksField, sense.WholeByte)
		}
		if !side.state.contains(side.LBA, uint64(length)>>side.state.shift) {
			return sense.CopyAborted.InList(side.LBAField, sense.WholeByte)
		}
		side.offset, side.length = int64(side.LBA<<side.state.shift), length
	}
	return sense.Data{}
}
