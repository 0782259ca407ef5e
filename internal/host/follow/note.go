package follow

import (
	"context"
	"path/filepath"
	"reflect"
)

// A deviceNote is what sysfs has said of a device and may say no more. It lasts as long as the device.
type deviceNote struct {
	Instance instance `json:"instance"`
	// Identity and WWID are the first that the device had. The kernel replaces its own
	// copies when the target reports that its INQUIRY data has changed.
	Identity []byte `json:"identity,omitempty"`
	WWID     string `json:"wwid,omitempty"`
	// CommandTimeout is the one that ib_srp gave it.
	CommandTimeout Timeout `json:"command_timeout,omitempty"`
	// SetReadOnly says that the device is read-only though its disk is not, as after blockdev --setro.
	SetReadOnly bool `json:"set_read_only,omitempty"`
}

func (m *Machine) notePath(d device) string { return filepath.Join(m.runDir, d.address()+".json") }

// noteOf takes from sysfs whatever has not been noted yet.
func (m *Machine) noteOf(d device) deviceNote {
	n, err := load[deviceNote](m.notePath(d))
	if current := instanceOf(m.deviceDir(d)); err != nil || n.Instance != current {
		n = deviceNote{Instance: current}
	}
	if n.Identity == nil {
		n.Identity, _ = parseIdentity(contents(m.deviceDir(d), "vpd_pg83")) // It may have none yet.
		n.WWID = m.wwid(d)
	}
	if n.CommandTimeout == 0 {
		n.CommandTimeout = m.commandTimeout(d)
	}
	return n
}

// note saves a device's note, after the changes.
func (m *Machine) note(ctx context.Context, d device, changes ...func(*deviceNote)) error {
	unlock, err := m.lock(ctx, recordsLock)
	if err != nil {
		return err
	}
	defer unlock()
	return m.noteLocked(d, changes...)
}

func (m *Machine) noteLocked(d device, changes ...func(*deviceNote)) error {
	n := m.noteOf(d)
	for _, change := range changes {
		change(&n)
	}
	if saved, err := load[deviceNote](m.notePath(d)); err == nil && reflect.DeepEqual(saved, n) {
		return nil
	}
	return save(m.notePath(d), n)
}
