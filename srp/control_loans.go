package srp

import (
	"slices"

	"github.com/srptd/srptd/internal/lend"
	"github.com/srptd/srptd/srp/internal/pages"
)

// READs of a RAM disk are sent from the disk's own memory. The control loop registers it
// a chunk at a time, when a poller has read from a chunk that is wholly written, and only
// with memory that nothing else needs. poller_loans.go has the pollers' half.

// chunkSize is the unit of registration. A READ that crosses from one chunk to the next is copied.
const chunkSize = 4 << 20

// chunk names a part of a store's memory.
type chunk struct {
	memory lend.Memory
	offset int64
}

func (c chunk) length() int64 { return min(chunkSize, c.memory.Size()-c.offset) }

// inPlaceDevice is a Device that can register memory which it did not allocate.
type inPlaceDevice interface {
	// RegisterInPlace gives peers no access. Closing the region leaves the memory as it is.
	RegisterInPlace(bytes []byte) (Region, error)
}

// registration is a chunk that one device can send from.
type registration struct {
	memory
	borrowers []*poller
}

// lendChunk answers a poller's request for a chunk, with an empty window if it cannot have it.
func (t *Target) lendChunk(p *poller, c chunk) {
	for r := range t.pollers {
		if r.poller == p { // Otherwise it has been stopped since it asked.
			lent := t.shareChunk(r.device, p, c)
			p.mail.Post(func() { p.granted(c, lent) })
		}
	}
}

func (t *Target) shareChunk(d *device, p *poller, c chunk) window {
	if len(t.parked) > 0 || t.shortOfMemory() {
		return window{}
	}
	if d.chunks[c] == nil && !t.registerChunk(d, c) {
		return window{}
	}
	shared := d.chunks[c]
	shared.borrowers = append(shared.borrowers, p)
	return shared.window
}

// registerChunk leaves half of the memory free, for logins and buffers.
func (t *Target) registerChunk(d *device, c chunk) bool {
	inPlace, able := d.Device.(inPlaceDevice)
	length := c.length()
	if !able || t.memory.free()-length < t.memory.limit/2 {
		return false
	}
	bytes := c.memory.Pin(c.offset, length)
	if bytes == nil {
		return false
	}
	t.memory.lent.Add(length)
	region, err := inPlace.RegisterInPlace(bytes)
	if err != nil {
		t.memory.lent.Add(-length)
		c.memory.Unpin(c.offset, length)
		return false
	}
	if d.chunks == nil {
		d.chunks = map[chunk]*registration{}
	}
	d.chunks[c] = &registration{memory: memoryOf(region, len(bytes))}
	return true
}

// takeBack is a poller's word that the adapter has finished with a chunk on its behalf.
func (t *Target) takeBack(d *device, p *poller, c chunk) {
	shared := d.chunks[c]
	at := slices.Index(shared.borrowers, p) // It is there twice if it has borrowed the chunk again meanwhile.
	shared.borrowers = slices.Delete(shared.borrowers, at, at+1)
	if len(shared.borrowers) > 0 {
		return
	}
	delete(d.chunks, c)
	shared.region.Close()
	c.memory.Unpin(c.offset, c.length())
	if t.memory.lent.Add(-c.length()) == 0 {
		parked := t.parked
		t.parked = nil
		for _, conn := range parked {
			t.login(conn)
		}
	}
}

// shortOfMemory reports whether RAM disks should give back all that they have.
func (t *Target) shortOfMemory() bool {
	login := int64(pages.SlabSize + 2*(t.policy.Credits+maxMissing)*receiveStride) // with a new poller, and to spare
	return t.memory.free() < max(t.memory.limit/4, login)
}

// recallIfShort has the pollers give back their chunks if memory is short. It reports whether any are to come.
func (t *Target) recallIfShort() bool {
	if t.memory.lent.Load() == 0 || !t.shortOfMemory() {
		return false
	}
	for r := range t.pollers {
		r.poller.mail.Post(r.poller.returnAllLoans)
	}
	return true
}

// loginOrPark has a login wait for the memory of RAM disks, if it may need that.
func (t *Target) loginOrPark(conn Conn) {
	if len(t.parked) > 0 || t.recallIfShort() {
		t.parked = append(t.parked, conn)
	} else {
		t.login(conn)
	}
}

// refuseParked answers the logins that wait on a device which is gone.
func (t *Target) refuseParked(d *device) {
	t.parked = slices.DeleteFunc(t.parked, func(conn Conn) bool {
		if conn.Request().Device != d.Device {
			return false
		}
		t.login(conn)
		return true
	})
}
