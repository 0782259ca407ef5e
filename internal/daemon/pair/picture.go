package pair

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// Picture is all that a standby needs to show hosts the same target as the active machine. It is never changed.
type Picture struct {
	// Record is that of the state directory.
	Record  state.Pair `json:"record"`
	Disks   []Disk     `json:"disks"`
	Hosts   []Host     `json:"hosts"`
	Blocked []string   `json:"blocked"`
}

// Disk is a disk of a Picture.
type Disk struct {
	Name string       `json:"name"`
	ID   state.DiskID `json:"id"`
	// Appearance is nil while the disk has no store. Hosts then learn only Identity.
	Appearance *scsi.Appearance `json:"appearance,omitempty"`
	Identity   scsi.Identity    `json:"identity"`
	BlockSize  int              `json:"block_size"`
	// ReadOnly is as configured.
	ReadOnly bool       `json:"read_only,omitempty"`
	Drive    scsi.Drive `json:"drive,omitempty"`
}

func (d *Disk) unitConfig(reservations scsi.ReservationStore) scsi.DiskConfig {
	return scsi.DiskConfig{Appearance: d.Appearance, Identity: d.Identity, BlockSize: d.BlockSize, ReadOnly: d.ReadOnly, Expected: true, Reservations: reservations, Drive: d.Drive}
}

// Host is a config.Host without its limits.
type Host struct {
	Name  string    `json:"name"`
	Allow []string  `json:"allow"`
	LUNs  []mapping `json:"luns"`
}

type mapping struct {
	LUN      config.LUN `json:"lun"`
	Disk     string     `json:"disk"`
	ReadOnly bool       `json:"read_only,omitempty"`
}

// HostOf returns the picture of a host.
func HostOf(entry config.Host) Host {
	host := Host{Name: entry.Name}
	for _, allow := range entry.Allow {
		host.Allow = append(host.Allow, allow.String())
	}
	slices.Sort(host.Allow)
	for _, m := range entry.LUNs {
		host.LUNs = append(host.LUNs, mapping(m))
	}
	return host
}

// Entry is the inverse of HostOf.
func (h Host) Entry() config.Host {
	entry := config.Host{Name: h.Name}
	for _, text := range h.Allow {
		if allow, err := config.ParseAllow(text); err == nil { // validate has refused any other.
			entry.Allow = append(entry.Allow, allow)
		}
	}
	for _, m := range h.LUNs {
		entry.LUNs = append(entry.LUNs, config.Mapping(m))
	}
	return entry
}

func (p *Picture) validate() error {
	if p.Record.ID == "" || p.Record.GUID == 0 || p.Record.IDExt == 0 {
		return errors.New("the target has no IDs")
	}
	named := map[string]bool{}
	for _, d := range p.Disks {
		if err := d.unitConfig(nil).Validate(); err != nil {
			return fmt.Errorf("disk %.64q: %w", d.Name, err)
		}
		if d.Name == "" || named[d.Name] {
			return fmt.Errorf("disk %.64q has no name of its own", d.Name)
		}
		named[d.Name] = true
	}
	for _, h := range p.Hosts {
		if len(h.Entry().Allow) != len(h.Allow) {
			return fmt.Errorf("host %.64q has an allow entry that cannot be read", h.Name)
		}
		if slices.ContainsFunc(h.LUNs, func(m mapping) bool { return m.LUN > config.MaxLUN || !named[m.Disk] }) {
			return fmt.Errorf("host %.64q has a LUN that leads nowhere", h.Name)
		}
	}
	return nil
}

// digestOf sums up what must be the same in both machines' files, whatever its order there.
// A disk's path, but for a CD-ROM drive's, and the limits may differ.
func digestOf(cfg *config.Config) string {
	lines := []string{fmt.Sprintln("target", cfg.Target.GUID, cmp.Or(cfg.Target.IDExt, cfg.Target.GUID))}
	for _, d := range cfg.Disks {
		id := d.Identity
		lines = append(lines, fmt.Sprintf("disk %s %d %d %d %t %s %t %t %q %x %t %x\n", d.Name, d.Size, d.BlockSize, d.PhysicalBlockSize, d.ReadOnly, d.Cache,
			d.Thin, d.KeepReservations, []string{id.Serial, id.Vendor, id.Model, id.T10}, id.NAA, id.NoNAA, id.EUI64))
		if d.Type == config.TypeCDROM {
			lines = append(lines, fmt.Sprintf("cdrom %s %q\n", d.Name, d.Path))
		}
		if d.Removable || d.AtomicWriteSize != 0 {
			lines = append(lines, fmt.Sprintln("medium", d.Name, d.Removable, d.AtomicWriteSize))
		}
	}
	for _, h := range cfg.Hosts {
		lines = append(lines, fmt.Sprintln("host", HostOf(h)))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, lines)))
}
