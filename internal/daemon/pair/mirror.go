package pair

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// mirror has the logical units of a standby. They pass to the disks at a promotion and
// come back at a demotion, so that hosts keep their LUNs and unit attentions.
type mirror struct {
	sync.Mutex
	units map[string]*unit
}

type unit struct {
	*scsi.Disk
	shown Disk
	// forwarder is nil if the unit has been configured by someone else since.
	forwarder *forwarder
}

// Recall shows hosts what the machine remembers, if anything.
func (m *Machine) Recall() error {
	m.mirror.Lock()
	defer m.mirror.Unlock()
	return m.reflectLocked(m.picture(), nil, false)
}

func (m *Machine) picture() *Picture {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.memory.Picture
}

// applyUpdate takes the update in n, which has what changed since a moment.
func (m *Machine) applyUpdate(since moment, n *news) error {
	m.mirror.Lock()
	defer m.mirror.Unlock()
	m.mu.Lock()
	fits, known := m.role == admin.RoleStandby && m.mirrored == since, m.memory.record()
	m.mu.Unlock()
	if !fits {
		return nil // The role has changed since the question.
	}
	if picture := n.Update.Picture; picture != nil {
		pardon := picture.Record.ID == known.ID && picture.Record.Pardons > known.Pardons
		if err := m.reflectLocked(picture, n.Update.Reservations, pardon); err != nil {
			return err
		}
		m.remember(func(k *memory) { k.Picture = picture })
	} else {
		for name, current := range n.Update.Reservations {
			if u := m.mirror.units[name]; u != nil {
				if err := m.configure(u, u.shown, current); err != nil {
					return err
				}
			}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mirrored = n.At
	return nil
}

// reflectLocked makes the units those of a picture, which may be nil, and shows them to hosts.
func (m *Machine) reflectLocked(picture *Picture, reservations map[string]revision, pardon bool) error {
	if picture == nil {
		m.mirror.units = nil
		m.daemon.ShowPicture(&Picture{}, nil, false)
		return nil
	}
	units, shown := map[string]*unit{}, map[string]*scsi.Disk{}
	for _, disk := range picture.Disks {
		u := m.mirror.units[disk.Name]
		if u == nil || !u.standsFor(disk.ID) {
			u = &unit{}
		}
		if err := m.configure(u, disk, reservations[disk.Name]); err != nil {
			return err
		}
		units[disk.Name], shown[disk.Name] = u, u.Disk
	}
	m.mirror.units = units
	m.daemon.ShowPicture(picture, shown, pardon)
	return nil
}

// standsFor is false for another disk of the same name, whose identity no host of this unit may be shown.
func (u *unit) standsFor(id state.DiskID) bool { return u.shown.ID == id || u.shown.ID == "" }

// configure makes a unit look like a disk, and gives it the disk's reservations.
func (m *Machine) configure(u *unit, disk Disk, current revision) (err error) {
	f := u.forwarder
	if f == nil || f.source != current.Source {
		f = &forwarder{machine: m, disk: disk.Name, source: current.Source, current: current.document()}
	}
	switch {
	case u.Disk == nil:
		u.Disk, err = m.server.NewDisk(disk.Name, disk.unitConfig(f))
	case f != u.forwarder || !reflect.DeepEqual(disk, u.shown):
		err = u.Configure(disk.unitConfig(f), func() {})
	}
	if err != nil {
		return fmt.Errorf("disk %.64q cannot be shown: %w", disk.Name, err)
	}
	u.shown, u.forwarder = disk, f
	f.deliver(current.document())
	return nil
}

// Unit implements disk.Pair.
func (m *Machine) Unit(name string, id state.DiskID) *scsi.Disk {
	m.mirror.Lock()
	defer m.mirror.Unlock()
	u := m.mirror.units[name]
	if u == nil || !u.standsFor(id) {
		return nil
	}
	u.forwarder = nil
	return u.Disk
}

// Turning implements disk.Pair.
func (m *Machine) Turning() bool { return m.Role() != admin.RoleActive }
