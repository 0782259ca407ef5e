package scsi

// A host that does not know of the write cache sends no flushes, so a nexus's writes are cached
// only once it has shown that it knows. SYNCHRONIZE CACHE always shows that.
//
// Reading WCE shows it only if no host has ever had reason to think that the disk has no cache.
// Linux's device mapper looks for one when it loads a table, and a volume that found none drops
// flushes whatever the disk's driver reads later. Such a volume outlives the nexus, and the target.

// showCache notes that the host has read WCE.
func (at *attachment) showCache(state *diskState) {
	switch {
	case !state.caches():
		at.disk.hideCache(state)
	case state.AlwaysWriteback && !at.disk.cacheHidden.Load():
		at.knowsCache.Store(true)
	}
}

// refuseCache notes that the host was not let read WCE, which Linux takes for no cache.
func (at *attachment) refuseCache(state *diskState) {
	at.disk.hideCache(state)
	at.knowsCache.Store(false)
}

// hideCache notes that a host may think that the disk has no cache.
func (d *Disk) hideCache(state *diskState) {
	if !d.cacheHidden.Swap(true) && state.OnCacheHidden != nil {
		state.OnCacheHidden()
	}
}
