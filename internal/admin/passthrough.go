package admin

import (
	"fmt"
	"time"
)

// Passthrough describes the real device of a pass-through disk. The first four fields are empty while it is not online.
type Passthrough struct {
	// Node is the kernel's present name for it, such as /dev/sg3.
	Node string `json:"node"`
	// Type is "tape drive", "changer" or "optical drive".
	Type        string `json:"type"`
	Model       string `json:"model"`
	MaxTransfer int    `json:"max_transfer_bytes"`
	// Holder is the host that has the tape, if one does.
	Holder string `json:"holder"`
	// PositionLost says that reads and writes are refused until a host positions the tape.
	PositionLost bool `json:"position_lost"`
	// Command is what the device is doing, if anything, and Running for how long it has been.
	Command string  `json:"command"`
	Running Seconds `json:"running_seconds"`
}

func (p *page) passthrough(disks []Disk) {
	var rows [][]string
	for _, disk := range disks {
		d := disk.Passthrough
		if d == nil || d.Node == "" {
			continue
		}
		doing := choose(d.PositionLost, "nothing until the tape is positioned", "")
		if d.Command != "" {
			doing = fmt.Sprintf("%s for %s", d.Command, time.Duration(d.Running)*time.Second)
		}
		rows = append(rows, []string{disk.Name, d.Type, d.Model, disk.Serial, d.Node, Bytes(float64(d.MaxTransfer)), d.Holder, doing})
	}
	p.table("DISK|DEVICE|MODEL|SERIAL|NODE|MAX TRANSFER|HELD BY|DOING", rows)
}
