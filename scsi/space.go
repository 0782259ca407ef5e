package scsi

import (
	"math"
	"math/bits"

	"github.com/srptd/srptd/scsi/internal/mode"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// Space describes, in bytes, the storage from which a thin disk and others take their blocks.
type Space struct {
	Used, Available int64
	// Threshold is the Available below which the space counts as low, or 0 if it never does.
	Threshold int64
	// Low says that a threshold has been passed. It need not be that one.
	Low bool
}

// SetSpace gives the disk the figures that it reports if it has DiskConfig.Thresholds, or nil
// if they are not known. They must not change afterwards. Each nexus, also one that comes later,
// gets one THIN PROVISIONING SOFT THRESHOLD REACHED for each time that the space turns low.
func (d *Disk) SetSpace(space *Space) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.space.Store(space)
	for _, at := range d.attached {
		at.tellOfSpace()
	}
}

// tellOfSpace is called under disk.mu. A warning that the host has not fetched ends with its cause.
func (at *attachment) tellOfSpace() {
	switch space := at.disk.space.Load(); {
	case space == nil:
	case !space.Low:
		at.warnedOfSpace.Store(false)
		at.pending.clear(attentionThreshold)
	case at.disk.state.Load().thresholdShift != 0 && !at.warnedOfSpace.Swap(true):
		at.pending.raise(attentionThreshold)
	}
}

// attentionData is the sense data of a unit attention. That of a threshold points at its descriptor.
func attentionData(code sense.Code) sense.Data {
	if code == sense.ThresholdReached {
		return code.At(mode.ThresholdOffset)
	}
	return sense.Data{Code: code}
}

// thresholdShiftOf makes a threshold set 1 MiB, unless the disk would then have 2^32 of them (SBC-3 6.6.4).
func thresholdShiftOf(c capacity) uint8 {
	const mebibyteShift = 20
	return uint8(max(mebibyteShift-c.shift, bits.Len64(c.blocks)-32))
}

// inSets returns the whole threshold sets in so many bytes.
func (s *diskState) inSets(bytes int64) uint32 {
	return uint32(min(max(bytes, 0)>>(s.shift+int(s.thresholdShift)), math.MaxUint32))
}

// thresholdPage returns one kind of values of the Logical Block Provisioning mode page, or nil if the disk has none.
func (t *Task) thresholdPage(values mode.Values) []byte {
	if t.state.thresholdShift == 0 {
		return nil
	}
	space := t.unit.disk.space.Load()
	if space == nil || space.Threshold == 0 {
		return mode.Thresholds(values, false, 0)
	}
	return mode.Thresholds(values, true, t.state.inSets(space.Threshold))
}

// spaceParameters returns the parameters of the Logical Block Provisioning log page from the
// code first on (SBC-3 6.4.4). There are none while the figures are not known.
func (t *Task) spaceParameters(first uint16, current bool) (body []byte) {
	const binaryListNeverSaved, sharedWithOtherDisks = 0x23, 0x02
	space := t.unit.disk.space.Load()
	if space == nil {
		return nil
	}
	for i, bytes := range [...]int64{space.Available, space.Used} {
		if !current {
			bytes = 0
		}
		if code := uint16(availableResources + i); code >= first {
			body = append(be.AppendUint16(body, code), binaryListNeverSaved, 8)
			body = append(be.AppendUint32(body, t.state.inSets(bytes)), sharedWithOtherDisks, 0, 0, 0)
		}
	}
	return body
}
