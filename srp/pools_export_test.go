package srp

// FillPools takes all the memory that data buffers may have, as busy hosts would, and returns how to give it back.
func (t *Target) FillPools(d Device) (release func()) {
	var slabs []memory
	for {
		slab, err := t.takePoolSlab(d, false)
		if err != nil {
			return func() { t.releasePoolSlabs(slabs) }
		}
		slabs = append(slabs, slab)
	}
}
