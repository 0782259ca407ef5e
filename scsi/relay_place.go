package scsi

// A nexus that has lost its place on a tape has strayed. That another host then positions the tape does not
// help it: it would write there, and take that for where it had left off. It must position the tape
// itself, unless the tape is unloaded.

// stray marks at as having strayed. The caller has mu.
func (sd *sharedDevice) stray(at *attachment) { at.strayUntil = sd.unloads + 1 }

// strayed is called with mu.
func (sd *sharedDevice) strayed(at *attachment) bool { return sd.unloads < at.strayUntil }

// loseFor makes the position unknown to all, and at is the one that relied on it. The caller has mu.
func (sd *sharedDevice) loseFor(at *attachment) {
	sd.position = positionLost
	sd.stray(at)
}

// losesPlace reports whether at would have no place on the tape in the next process.
func (sd *sharedDevice) losesPlace(at *attachment) bool {
	if sd == nil {
		return false
	}
	sd.mu.Lock()
	defer sd.mu.Unlock()
	return sd.strayed(at) || sd.mover == at && sd.position == positionOfMover
}

// restoreStray takes over what losesPlace said in the last process.
func (sd *sharedDevice) restoreStray(at *attachment) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.stray(at)
}
