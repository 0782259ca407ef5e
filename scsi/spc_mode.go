package scsi

import (
	"strconv"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/mode"
	"github.com/srptd/srptd/scsi/internal/reserve"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// settings returns one kind of values, as u sees them. A host that may not write
// may not change what other hosts' writes do.
func (u *unit) settings(state *diskState, values mode.Values) mode.Settings {
	fixed := mode.ThresholdReports.When(state.thresholdShift != 0)
	switch values {
	case mode.Current:
		return fixed | mode.WriteCache.When(state.caches()) | mode.WriteProtect.When(state.shared.WriteProtect) |
			mode.DescriptorSense.When(u.descriptorSense.Load())
	case mode.Changeable:
		return mode.DescriptorSense | (mode.WriteCache.When(state.Writeback) | mode.WriteProtect).When(!u.readOnly)
	default:
		return fixed | mode.WriteCache.When(state.Writeback)
	}
}

func (s *diskState) medium() mode.Medium {
	return mode.Medium{Blocks: s.blocks, BlockSize: s.BlockSize}
}

// modeLength returns the allocation length of MODE SENSE or the list length of MODE
// SELECT, and whether the CDB is the one of ten bytes.
func (t *Task) modeLength() (length int, ten bool) {
	if t.spec.Len() == 10 {
		return int(be.Uint16(t.CDB[7:])), true
	}
	return int(t.CDB[4]), false
}

// modeSense is SPC-4 6.13 and 6.14.
func modeSense(t *Task) {
	const allSubpages, noDescriptor, longLBAAccepted = 0xff, 0x08, 0x10
	values, code := mode.Values(t.CDB[2]>>6), mode.PageCode(t.CDB[2]&0x3f)
	pages := mode.Pages(code, values, t.unit.settings(t.state, values))
	subpage, thresholds := t.CDB[3], t.thresholdPage(values)
	switch {
	case thresholds == nil:
	case code == mode.ExceptionsPage && subpage == mode.ThresholdSubpage:
		pages, subpage = thresholds, 0
	case subpage == allSubpages && (code == mode.ExceptionsPage || code == mode.AllPages):
		pages = append(pages, thresholds...) // Its page is the last.
	}
	switch {
	case pages == nil:
		t.fail(sense.BadField(2, 5))
	case subpage != 0 && subpage != allSubpages:
		t.fail(sense.BadField(3, sense.WholeByte))
	case values == mode.Saved:
		t.fail(sense.SavingUnsupported.InCDB(2, 7))
	default:
		if values == mode.Current && (code == mode.CachingPage || code == mode.AllPages) {
			t.unit.showCache(t.state)
		}
		var descriptor []byte
		if t.CDB[1]&noDescriptor == 0 {
			descriptor = t.state.medium().Descriptor(t.CDB[1]&longLBAAccepted != 0)
		}
		allocation, ten := t.modeLength()
		t.reply(mode.List(ten, t.unit.protected(t.state) || t.state.shared.WriteProtect, descriptor, pages), allocation)
	}
}

// modeSelect is SPC-4 6.11 and 6.12. It takes the whole list or none of it.
func modeSelect(t *Task) {
	const pageFormat = 0x10
	length, ten := t.modeLength()
	if length == 0 {
		t.succeed()
		return
	}
	t.receive(length, length, func(t *Task) {
		asked, problem := mode.Select{
			Ten: ten, PageFormat: t.CDB[1]&pageFormat != 0, Medium: t.state.medium(), Thresholds: t.thresholdPage(mode.Current),
			Current: t.unit.settings(t.state, mode.Current), Changeable: t.unit.settings(t.state, mode.Changeable),
		}.Parse(t.buffer)
		if problem.Failed() {
			t.fail(problem)
			return
		}
		t.lockDisk(modeChange{asked}.flush)
	})
}

// modeChange is a MODE SELECT under way.
type modeChange struct{ mode.Selection }

// flush empties the write cache before it is turned off or the disk is protected.
func (m modeChange) flush(t *Task) {
	state := t.extent.state
	due := state.caches() && (!m.Value(mode.WriteCache, true) || m.Value(mode.WriteProtect, false))
	if due && t.barred(needActive) { // The cache is on the active machine.
		return
	}
	if !due || state.Store == nil {
		m.commit(t)
		return
	}
	t.prepare(backing.OpFlush, nil).Length = 0
	t.submit(func(t *Task) {
		if !t.storeFailed() {
			m.commit(t)
		}
	})
}

func (m modeChange) commit(t *Task) {
	t.committed = true
	by := t.session.nexus.id.key()
	t.consult(func(c *reserve.Change) error {
		if conflicts[c.StandingOf(by)]&classWrite != 0 {
			return reserve.ErrConflict
		}
		c.SetModes(reserve.Modes{
			WriteProtect: m.Value(mode.WriteProtect, c.WriteProtect),
			CacheOff:     !m.Value(mode.WriteCache, !c.CacheOff),
		}, by)
		return nil
	}, func(t *Task, err error) {
		if err == nil && m.Named&mode.DescriptorSense != 0 {
			if on := m.On&mode.DescriptorSense != 0; t.unit.descriptorSense.Swap(on) != on {
				t.tellMode(fields{"descriptor_sense": strconv.FormatBool(on)})
			}
		}
		if err == nil && m.Value(mode.WriteCache, false) {
			t.unit.showCache(t.unit.disk.state.Load())
		}
		t.concludeChange(err)
	})
}
