package admin

import "strings"

// Medium says where the medium of a drive is.
type Medium string

// The places of a medium.
const (
	MediumLoaded Medium = "loaded"
	// MediumEjected lies in the tray that a host has opened, and that any host can close.
	MediumEjected Medium = "ejected"
	// MediumNone is for a drive that stays empty until the operator's insert.
	MediumNone Medium = "none"
)

// Drive describes a CD-ROM drive or a removable disk.
type Drive struct {
	// Type is "cdrom" or "removable".
	Type   string `json:"type"`
	Medium Medium `json:"medium"`
	// LockedBy names the hosts that prevent the medium's removal.
	LockedBy []string `json:"locked_by"`
}

func (p *page) drives(disks []Disk) {
	var rows [][]string
	for _, disk := range disks {
		if d := disk.Drive; d != nil {
			rows = append(rows, []string{disk.Name, d.Type, string(d.Medium), strings.Join(d.LockedBy, " ")})
		}
	}
	p.table("DRIVE|TYPE|MEDIUM|LOCKED BY", rows)
}
