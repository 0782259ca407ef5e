package config

import (
	"cmp"
	"fmt"
	"slices"
)

// DiskType says what kind of device hosts see.
type DiskType string

// The types of disk. The zero value is an ordinary disk, which the files call "disk".
const (
	TypeDisk        DiskType = ""
	TypeCDROM       DiskType = "cdrom"
	TypePassthrough DiskType = "passthrough"
)

// String returns the type as the files spell it.
func (t DiskType) String() string { return cmp.Or(string(t), "disk") }

func parseDiskType(text string) (DiskType, error) {
	if slices.Contains([]string{"iso", "cd", "dvd", "dvdrom"}, without(fold(text), "-_ ")) {
		return TypeDisk, fmt.Errorf("%q is not a type of disk; did you mean %q?", text, TypeCDROM)
	}
	t, err := choice("disk", TypeCDROM, TypePassthrough)(text)
	if t == "disk" {
		return TypeDisk, nil
	}
	return t, err
}

// keysWithoutUse lists for each type the keys that would have no effect, and are refused for that.
var keysWithoutUse = map[DiskType][]string{
	TypeCDROM: {
		"size", "block_size", "physical_block_size", "format", "read_only", "cache", "direct", "thin", "removable", "atomic_write_size",
	},
	TypePassthrough: {
		"size", "block_size", "physical_block_size", "format", "cache", "direct", "thin", "removable", "atomic_write_size",
		"keep_reservations", "max_iops", "max_bandwidth", "serial", "vendor", "model", "t10", "eui64", "naa",
	},
}

// checkType reports what does not go with the type of the disk in table v, and fills in what follows from it.
func (l *loader) checkType(v value, d *Disk) {
	for _, key := range keysWithoutUse[d.Type] {
		if v.has(key) {
			l.addf(keyPos(v, key), "%s has no meaning with type = %q; leave it out", key, d.Type)
		}
	}
	if d.Type != TypeDisk && d.Path != "" && d.Kind != StorePath {
		l.addf(keyPos(v, "path"), "type = %q needs a path that starts with /", d.Type)
	}
	if v.has("type") && !v.has("path") && d.Type != TypeCDROM { // A drive may start empty.
		l.addf(v.pos(), `"path" is missing %s`, inDisk)
	}
	if d.Removable && d.Kind == StoreRBD {
		l.addf(keyPos(v, "removable"), "a Ceph image cannot be removable, since its gateways share no tray")
	}
	if d.Type == TypeCDROM {
		d.Kind, d.ReadOnly = StorePath, true
	}
}
