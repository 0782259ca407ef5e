package disk

import "github.com/srptd/srptd/config"

// showsCache reports whether, as far as this run knows, every host has been shown a write cache.
// Hosts of a shared store, or of a pair, may have been shown otherwise by another target.
func (d *Disk) showsCache() bool {
	return d.wanted().Cache == config.WriteBack && !d.cacheHidden.Load() && !d.provider.Traits().Shared && d.env.Pair == nil
}

// noteCacheHidden is the unit's OnCacheHidden. It does not wait for the disk's operations, which may hang.
func (d *Disk) noteCacheHidden() {
	d.cacheHidden.Store(true)
	if d.view.Load().unit.AlwaysWriteback {
		go func() { _ = d.env.Dir.EndAlwaysWriteback(d.key) }() // The next checkup saves it too, and reports a failure.
	}
}
