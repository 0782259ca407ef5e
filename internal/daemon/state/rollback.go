package state

// ExpectAnotherStore has a disk that is not in use take the next store at its path as its own, whatever
// its fingerprint and size. Its identity, block size and reservations stay. A disk without a record is passed.
func (d *Dir) ExpectAnotherStore(key Key) error {
	if _, found, err := d.Lookup(key); err != nil || !found {
		return err
	}
	return d.with(key.fileName(kindDisk), kindDisk, func(f file) error {
		var r diskRecord
		return f.update(&r, func(bool) error {
			r.HasStore, r.Fingerprint, r.Volume, r.Path, r.Size, r.Displaced = false, "", "", "", 0, false
			return nil
		})
	})
}
