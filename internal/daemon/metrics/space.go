package metrics

import "github.com/srptd/srptd/internal/admin"

var (
	spaceAllocated = gauge("space_allocated_bytes", "What is in use of the pool or file system, by anyone.", "kind", "name")
	spaceFree      = gauge("space_free_bytes", "What is left of the pool or file system.", "kind", "name")
	spacePromised  = gauge("space_promised_bytes", "The sum of the sizes of the disks there.", "kind", "name")
	spaceClaimable = gauge("space_claimable_bytes", "How much more the disks there can come to take.", "kind", "name")
	spaceMetadata  = gauge("space_metadata_used_ratio", "The share in use of an LVM thin pool's metadata.", "kind", "name")
	spaceLow       = gauge("space_low", "1 past space_threshold.", "kind", "name")
	spaceAge       = gauge("space_age_seconds", "The age of the figures, or the time for which there have been none.", "kind", "name")

	diskAllocated = gauge("disk_allocated_bytes", "What a disk that is a plain file takes of its file system.", "disk")
)

func (s sink) space(status *admin.Status) {
	for _, p := range status.Space {
		s.put(spaceAge, float64(p.Age), p.Kind, p.Name)
		if !p.Measured { // Zeros would look like a full pool.
			continue
		}
		s.put(spaceAllocated, float64(p.Allocated), p.Kind, p.Name)
		s.put(spaceFree, float64(p.Free), p.Kind, p.Name)
		s.put(spacePromised, float64(p.Promised), p.Kind, p.Name)
		s.put(spaceClaimable, float64(p.Claimable), p.Kind, p.Name)
		s.put(spaceLow, flag(p.Low), p.Kind, p.Name)
		if p.MetadataUsed > 0 {
			s.put(spaceMetadata, p.MetadataUsed, p.Kind, p.Name)
		}
	}
	for _, disk := range status.Disks {
		if disk.Allocated != nil {
			s.put(diskAllocated, float64(*disk.Allocated), disk.Name)
		}
	}
}
