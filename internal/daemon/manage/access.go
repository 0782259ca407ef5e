package manage

import (
	"slices"
	"strings"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/state"
)

// These say what a caller may see and change. To a confined token, what it may not see does not exist.

// confined reports whether the caller sees only what it made.
func confined(by api.Caller) bool { return by.Grant != nil && !by.Grant.ReadOnly }

func mayChange(by api.Caller) error {
	if by.Grant != nil && by.Grant.ReadOnly {
		return api.Forbidden.Errorf("the token is read-only")
	}
	return nil
}

// socketOnly refuses a token.
func socketOnly(by api.Caller, what string) error {
	if by.Grant != nil {
		return api.Forbidden.Errorf("%s only on the admin socket", what)
	}
	return nil
}

func mayUsePool(by api.Caller, name string) bool {
	return !confined(by) || slices.Contains(by.Grant.Pools, name)
}

func owns(by api.Caller, made catalog.Maker) bool {
	return !confined(by) || made.Owner != "" && made.Owner == by.Grant.Owner
}

func maySeeDisk(by api.Caller, d *catalog.Disk) bool {
	return owns(by, d.Maker) && mayUsePool(by, d.Volume.Pool)
}

func mayUseHost(by api.Caller, c *catalog.Catalog, name string) bool {
	h, _ := c.Host(name)
	return owns(by, h.Maker) || slices.Contains(by.Grant.Hosts, name)
}

func makerOf(by api.Caller) catalog.Maker {
	made := catalog.Maker{By: by.Name, At: time.Now().UTC().Truncate(time.Second)}
	if by.Grant != nil {
		made.Owner = by.Grant.Owner
	}
	return made
}

// checkQuota refuses to let a token have more bytes than its quota. Call it inside change, before the intent is recorded.
func checkQuota(by api.Caller, c *catalog.Catalog, more int64) error {
	if !confined(by) {
		return nil
	}
	var used int64
	c.Disks(func(d *catalog.Disk) bool {
		if owns(by, d.Maker) {
			used += max(d.Size, d.Intent.Size)
			for _, s := range d.Snapshots {
				used += s.Size
			}
			if d.Intent.Kind == catalog.Snapshotting {
				used += d.Intent.Snapshot.Size
			}
		}
		return false
	})
	if more > by.Grant.Quota-used {
		return api.Full.Errorf("that needs %s, and the token's disks and snapshots have %s of its quota of %s",
			config.Size(more), config.Size(used), config.Size(by.Grant.Quota))
	}
	return nil
}

// checkNameUnused keeps a token from the name of a disk that has been forgotten or has left the files,
// since a new disk would set that one's identity and reservations aside.
func checkNameUnused(by api.Caller, c *catalog.Catalog, name string) error {
	if !confined(by) {
		return nil
	}
	_, remembered, err := c.Dir().Lookup(state.NameKey(name))
	if remembered {
		return api.Conflict.Errorf("the name %s is taken, by a disk that is not served now", name)
	}
	return err
}

// parseName reads the name of something that may exist, also in a file.
func parseName(what, text string) (string, error) {
	name, err := config.ParseName(text)
	if err != nil {
		return "", api.Invalid.Errorf("%q is not the name of a %s: names have 1 to 64 letters, digits and . _ - : @ +", clip(text), what)
	}
	return name, nil
}

// parseNewName is stricter, so that the name fits in DISK@SNAP and in a URL's path.
func parseNewName(what, text string) (string, error) {
	name, err := config.ParseName(text)
	if err != nil || strings.Contains(name, "@") || strings.ContainsAny(name[:1], "._:+") {
		return "", api.Invalid.Errorf("%q cannot be the name of a %s; use 1 to 64 letters, digits and . _ - : +, and start with a letter or digit", clip(text), what)
	}
	return name, nil
}

// clip shortens a caller's text for a message.
func clip(text string) string {
	const most = 80
	if len(text) > most {
		return text[:most] + "..."
	}
	return text
}

func noDisk(name string) error {
	return api.NotFound.Errorf("there is no disk %s; `srptd disk list` lists them", name)
}

// managedDisk returns the record of a disk that the caller may change. A disk from a file is refused.
func (m *Manager) managedDisk(by api.Caller, name string) (catalog.Disk, error) {
	c, err := m.target.Catalog()
	if err != nil {
		return catalog.Disk{}, err
	}
	d, found := c.Disk(name)
	switch {
	case found && maySeeDisk(by, &d):
		return d, nil
	case found && owns(by, d.Maker): // To be told that it is gone would pass for a deletion.
		return catalog.Disk{}, api.Forbidden.Errorf("disk %s is in a pool that the token is not granted", name)
	case confined(by):
	case c.FileDisk(name) != nil:
		return d, api.Conflict.Errorf("disk %s comes from %s; change it there, and run `srptd reload`", name, c.FileDisk(name).Pos)
	case c.DiskDamage(name) != nil:
		return d, c.DiskDamage(name)
	}
	return catalog.Disk{}, noDisk(name)
}
