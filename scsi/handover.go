package scsi

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/srptd/srptd/scsi/internal/mmc"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// nexusFormat is the version of nexusRecord.
const nexusFormat = 1

// nexusRecord is what a nexus takes along to another process, which may be of another release.
// So it has unit attentions by their sense codes.
type nexusRecord struct {
	Format     int          `json:"format"`
	Attentions []sense.Code `json:"attentions,omitempty"`
	// Ports is only compared, as diskRecord.Traits is.
	Ports string                `json:"ports"`
	LUNs  map[LUN]mappingRecord `json:"luns"`
	Disks map[string]diskRecord `json:"disks"`
}

type mappingRecord struct {
	Disk     string `json:"disk"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// diskRecord is an attachment, with the disk as the host has been told of it.
type diskRecord struct {
	Attentions      []sense.Code `json:"attentions,omitempty"`
	Owed            []sense.Code `json:"owed,omitempty"`
	DescriptorSense bool         `json:"descriptor_sense,omitempty"`
	KnowsCache      bool         `json:"knows_cache,omitempty"`
	CacheHidden     bool         `json:"cache_hidden,omitempty"`
	WarnedOfSpace   bool         `json:"warned_of_space,omitempty"`
	Prevents        bool         `json:"prevents_removal,omitempty"`
	MediaEvent      mmc.Event    `json:"media_event,omitempty"`
	OtherDisc       bool         `json:"other_disc,omitempty"`
	Strayed         bool         `json:"lost_place_on_tape,omitempty"`

	Ready     bool   `json:"ready"`
	Blocks    uint64 `json:"blocks"`
	ReadOnly  bool   `json:"read_only,omitempty"`
	Writeback bool   `json:"writeback,omitempty"`
	// Traits is only compared. If another release words it otherwise, hosts read the disk's pages again.
	Traits string `json:"traits"`

	ReadErrors  uint64 `json:"read_errors,omitempty"`
	WriteErrors uint64 `json:"write_errors,omitempty"`
}

// Snapshot returns, in a versioned form, what the nexus's host has set and has yet to be told.
// It is true for as long as the server is paused.
func (n *Nexus) Snapshot() []byte {
	record := nexusRecord{
		Format: nexusFormat, Attentions: codesOf(n.pending.bits.Load()), LUNs: n.mappings(), Disks: map[string]diskRecord{},
		Ports: fmt.Sprint(n.server.Ports()),
	}
	for _, u := range *n.units.Load() {
		u.disk.mu.Lock()
		record.Disks[u.disk.name] = u.record()
		u.disk.mu.Unlock()
	}
	data, err := json.Marshal(record)
	if err != nil {
		panic(err)
	}
	return data
}

func (n *Nexus) mappings() map[LUN]mappingRecord {
	luns := map[LUN]mappingRecord{}
	for _, u := range *n.units.Load() {
		luns[u.lun] = mappingRecord{Disk: u.disk.name, ReadOnly: u.readOnly}
	}
	return luns
}

// record is called under disk.mu.
func (at *attachment) record() diskRecord {
	d, state := at.disk, at.disk.state.Load()
	return diskRecord{
		Attentions: codesOf(at.pending.bits.Load()), Owed: codesOf(at.owed.Load()),
		DescriptorSense: at.descriptorSense.Load(), KnowsCache: at.knowsCache.Load(), CacheHidden: d.cacheHidden.Load(),
		Ready: state.described(), Blocks: state.lastStore.capacity.blocks, ReadOnly: state.ReadOnly, Writeback: state.Writeback,
		Traits:     fmt.Sprint(state.lastStore.traits, state.lastStore.capacity.physicalShift),
		ReadErrors: d.readErrors.Load(), WriteErrors: d.writeErrors.Load(), WarnedOfSpace: at.warnedOfSpace.Load(),
		Prevents: at.prevents.Load(), MediaEvent: at.mediaEvent, OtherDisc: at.otherDisc, Strayed: d.device.losesPlace(at),
	}
}

// Restore makes a new nexus go on from another's Snapshot, in place of reporting a power-on. Disks
// are matched by name, and the host is told of whatever is different. After an error nothing has changed.
func (n *Nexus) Restore(snapshot []byte) error {
	var record nexusRecord
	if err := json.Unmarshal(snapshot, &record); err != nil {
		return fmt.Errorf("the snapshot of a nexus is damaged: %w", err)
	}
	if record.Format != nexusFormat {
		return fmt.Errorf("the snapshot of a nexus has format %d, and this program reads format %d", record.Format, nexusFormat)
	}
	n.pending.bits.Store(bitsOf(record.Attentions))
	units := *n.units.Load()
	if len(units) != len(record.LUNs) {
		n.pending.raise(attentionLUNs)
	}
	restored, portsChanged := map[*attachment]bool{}, record.Ports != fmt.Sprint(n.server.Ports())
	for _, u := range units {
		was, known := record.Disks[u.disk.name]
		if known && !restored[u.attachment] {
			restored[u.attachment] = true
			u.restore(was)
			if portsChanged {
				u.pending.raise(attentionAccess)
			}
		}
		if mapping := record.LUNs[u.lun]; mapping.Disk != u.disk.name {
			n.pending.raise(attentionLUNs)
		} else if mapping.ReadOnly != u.readOnly {
			u.pending.raise(attentionModes)
		}
	}
	return nil
}

func (at *attachment) restore(was diskRecord) {
	d := at.disk
	d.mu.Lock() // A disk that is still opening raises its attentions under this.
	defer d.mu.Unlock()
	now := at.record()
	at.pending.bits.Store(bitsOf(was.Attentions))
	at.owed.Store(bitsOf(was.Owed))
	at.descriptorSense.Store(was.DescriptorSense)
	at.knowsCache.Store(was.KnowsCache && was.Writeback)
	d.readErrors.Store(was.ReadErrors)
	d.writeErrors.Store(was.WriteErrors)
	at.warnedOfSpace.Store(was.WarnedOfSpace)
	at.prevents.Store(was.Prevents)
	at.mediaEvent, at.otherDisc = was.MediaEvent, was.OtherDisc
	at.tellOfSpace()
	if d.device != nil { // The device is opened anew, and nothing is known of a tape's position.
		at.pending.raise(attentionPowerOn)
		if was.Strayed {
			d.device.restoreStray(at)
		}
		return
	}

	if was.CacheHidden || now.Writeback != was.Writeback {
		d.hideCache(d.state.Load())
	}
	if now.ReadOnly != was.ReadOnly || now.Writeback != was.Writeback {
		at.pending.raise(attentionModes)
	}
	if !now.Ready {
		return // Its store will be news when it comes.
	}
	at.raiseOwed()
	if !was.Ready {
		at.pending.raise(attentionBecameReady)
	}
	if now.Blocks != was.Blocks {
		at.pending.raise(attentionCapacity)
	}
	if was.Blocks != 0 && now.Traits != was.Traits {
		at.pending.raise(attentionInquiry)
	}
}

func codesOf(bits uint32) (codes []sense.Code) {
	for which, code := range attentionSense {
		if bits&(1<<which) != 0 {
			codes = append(codes, code)
		}
	}
	return codes
}

// bitsOf takes a code that it does not know for a power-on, after which a host finds out everything anew.
func bitsOf(codes []sense.Code) (bits uint32) {
	for _, code := range codes {
		bits |= 1 << max(slices.Index(attentionSense[:], code), int(attentionPowerOn))
	}
	return bits
}
