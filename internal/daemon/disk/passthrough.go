package disk

import (
	"fmt"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
)

func (d *Disk) passesThrough() bool { return d.wanted().Type == config.TypePassthrough }

// describeDevice adds what hosts are doing with a pass-through device. Its provider adds the rest.
func (d *Disk) describeDevice(status *admin.Disk) {
	if !d.passesThrough() {
		return
	}
	use := d.unit.DeviceUse()
	status.Passthrough = &admin.Passthrough{Holder: use.Holder, PositionLost: use.PositionLost, Command: use.Command}
	if use.Command != "" {
		status.Passthrough.Running = admin.Seconds(time.Since(use.Since).Seconds())
	}
	if use.Abandoned && status.Problem == "" {
		status.Problem = fmt.Sprintf("its host has given up on %s, which has been in the device for %s; hosts get NOT READY until that ends, so check the device (dmesg)",
			use.Command, time.Since(use.Since).Round(time.Second))
	}
}

// deviceObstacle says why an upgrade would break what a host is doing with a pass-through device, or is nil.
func (d *Disk) deviceObstacle() error {
	switch use := d.unit.DeviceUse(); {
	case use.Command != "":
		return fmt.Errorf("disk %s: its device is doing %s; try again when that has ended", d.name, use.Command)
	case use.MidTape && use.Holder != "":
		return fmt.Errorf("disk %s: host %s is using its tape, and would lose its place; try again when the tape is rewound or unloaded", d.name, use.Holder)
	}
	return nil
}
