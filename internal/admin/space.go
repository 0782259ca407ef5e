package admin

import (
	"fmt"
	"strconv"
	"time"
)

// SpaceOfFiles is the kind of a file system that holds disks outside any pool.
const SpaceOfFiles = "files"

// Space is how full a pool or a file system is.
type Space struct {
	// Kind is SpaceOfFiles, or a pool's: "directory", "lvm", "zfs" or "rbd".
	Kind string `json:"kind"`
	// Name is the pool's, or the file system's mount point.
	Name  string `json:"name"`
	Disks int    `json:"disks"`
	// Measured is false while there are no figures. Age then counts from the first try.
	Measured bool    `json:"measured"`
	Age      Seconds `json:"age_seconds"`
	// Size is Allocated, by anyone, and Free together.
	Size      int64 `json:"size_bytes"`
	Allocated int64 `json:"allocated_bytes"`
	Free      int64 `json:"free_bytes"`
	// Promised is the sum of the disks' sizes, and Claimable how much more they can come to take.
	Promised  int64 `json:"promised_bytes"`
	Claimable int64 `json:"claimable_bytes"`
	// MetadataUsed is the share in use, from 0 to 1, of an LVM thin pool's metadata.
	MetadataUsed float64 `json:"metadata_used,omitempty"`
	// Low is set past the threshold.
	Low bool `json:"low"`
	// Problem says what is low, or why the figures are old, and what to do.
	Problem string `json:"problem"`
}

// Title names the place in a sentence.
func (s Space) Title() string {
	return choose(s.Kind == SpaceOfFiles, "file system ", "pool ") + s.Name
}

// Percent rounds a share down, so that only what is full shows as 100.
func Percent(share float64) int { return int(share*100 + 1e-9) }

func (p *page) space(places []Space) {
	var rows [][]string
	for _, s := range places {
		row := []string{s.Name, s.Kind, strconv.Itoa(s.Disks), "", "", "", "", ""}
		if s.Measured {
			full := fmt.Sprintf("%d%%", Percent(float64(s.Allocated)/float64(max(s.Size, 1))))
			if s.MetadataUsed > 0 {
				full += fmt.Sprintf(" (metadata %d%%)", Percent(s.MetadataUsed))
			}
			copy(row[3:], []string{
				Bytes(float64(s.Allocated)), Bytes(float64(s.Free)), Bytes(float64(s.Promised)), full + choose(s.Low, " LOW", ""),
				(time.Duration(s.Age) * time.Second).String(),
			})
		}
		rows = append(rows, row)
	}
	p.table("SPACE|KIND|DISKS|ALLOCATED|FREE|PROMISED|FULL|AGE", rows)
}
