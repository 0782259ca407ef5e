package memfabric

import (
	"fmt"
	"reflect"
	"syscall"

	"github.com/srptd/srptd/srp"
)

const (
	pageSize = 4096

	generationBits = 12
)

// grant is what a key opens. The region is nil while the slot is free.
type grant struct {
	key            srp.Key
	region         *region
	remote         bool
	offset, length uint64
}

// keyTable hands out keys: a slot's index, then a count of the slot's uses.
type keyTable struct {
	slots []grant
	free  fifo[uint32]
}

func (t *keyTable) add(g grant) srp.Key {
	if t.free.len() == 0 {
		t.free.push(uint32(len(t.slots)))
		t.slots = append(t.slots, grant{})
	}
	i := t.free.pop()
	const generations = 1<<generationBits - 1
	g.key = srp.Key(i<<generationBits) | (t.slots[i].key&generations%generations + 1)
	t.slots[i] = g
	return g.key
}

func (t *keyTable) find(key srp.Key) *grant {
	i := int(key >> generationBits)
	if i >= len(t.slots) || t.slots[i].key != key || t.slots[i].region == nil {
		return nil
	}
	return &t.slots[i]
}

func (t *keyTable) drop(key srp.Key) bool {
	g := t.find(key)
	if g != nil {
		g.region = nil
		t.free.push(uint32(key >> generationBits))
	}
	return g != nil
}

// resolve returns the memory behind a span, or nil if the key does not open it.
func (t *keyTable) resolve(span srp.Span, remote bool) (*region, []byte) {
	g := t.find(span.Key)
	if g == nil || g.remote != remote || g.region.closed || remote && g.region.access != srp.AccessRemote {
		return nil, nil
	}
	at := span.Addr - g.region.addr - g.offset
	if at > g.length || uint64(span.Length) > g.length-at {
		return nil, nil
	}
	return g.region, g.region.bytes[g.offset+at:][:span.Length]
}

// region is on the Go heap, so that the race detector watches it.
type region struct {
	d             *Device
	room, bytes   []byte
	addr          uint64
	access        srp.Access
	local, remote srp.Key
	uses          int // Posted work and receives that point into it.
	closed        bool
}

// Register implements srp.Device.
func (d *Device) Register(size int, access srp.Access) (srp.Region, error) {
	return d.register(nil, size, access)
}

// RegisterInPlace registers memory that stays the caller's, and that no peer can address.
func (d *Device) RegisterInPlace(bytes []byte) (srp.Region, error) {
	return d.register(bytes, len(bytes), srp.AccessMessages)
}

func (d *Device) register(bytes []byte, size int, access srp.Access) (srp.Region, error) {
	d.f.mu.Lock()
	defer d.f.unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	if size < 1 {
		return nil, d.violate("a region of %d bytes was registered", size)
	}
	if d.memoryLimit >= 0 && size > d.memoryLimit-d.usage.Bytes {
		return nil, fmt.Errorf("register %d bytes: %w", size, syscall.ENOMEM)
	}
	r := &region{d: d, bytes: bytes, addr: d.nextAddr, access: access}
	if bytes == nil {
		r.room = d.f.arena.take(size)
		r.bytes = r.room[:size:size]
	}
	d.nextAddr += uint64(size/pageSize+2) * pageSize
	r.local = d.keys.add(grant{region: r, length: uint64(size)})
	r.remote = d.keys.add(grant{region: r, length: uint64(size), remote: true})
	d.usage.Regions++
	d.usage.Bytes += size
	return r, nil
}

func (r *region) Bytes() []byte      { return r.bytes }
func (r *region) Addr() uint64       { return r.addr }
func (r *region) LocalKey() srp.Key  { return r.local }
func (r *region) RemoteKey() srp.Key { return r.remote }

// Expose implements initiator.Exposer.
func (r *region) Expose(offset, length int) srp.Key {
	r.d.f.mu.Lock()
	defer r.d.f.mu.Unlock()
	if r.closed || offset < 0 || length < 0 || length > len(r.bytes)-offset {
		_ = r.d.violate("a window was opened outside an open region")
		return 0
	}
	return r.d.keys.add(grant{region: r, remote: true, offset: uint64(offset), length: uint64(length)})
}

// Revoke implements initiator.Exposer.
func (r *region) Revoke(key srp.Key) {
	r.d.f.mu.Lock()
	defer r.d.f.mu.Unlock()
	if !r.d.keys.drop(key) {
		_ = r.d.violate("key %#x was revoked but is not valid", key)
	}
}

func (r *region) Close() {
	d := r.d
	d.f.mu.Lock()
	defer d.f.unlock()
	if !d.retire(&r.closed, "a region") {
		return
	}
	if r.uses > 0 {
		_ = d.violate("a region was closed while %d work requests point into it", r.uses)
	}
	d.keys.drop(r.local)
	d.keys.drop(r.remote)
	d.usage.Regions--
	d.usage.Bytes -= len(r.bytes)
	if r.room != nil {
		d.f.arena.give(r.room)
	}
}

// WillTouch reports whether any work that is posted and may yet be carried out points into memory.
func (f *Fabric) WillTouch(memory []byte) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range f.devices {
		for _, q := range d.qps {
			for i := 0; q != nil && q.state != qpFailed && i < q.waiting.len(); i++ {
				if overlap(q.waiting.at(i).bytes, memory) {
					return true
				}
			}
		}
	}
	return false
}

func overlap(a, b []byte) bool {
	startA, startB := reflect.ValueOf(a).Pointer(), reflect.ValueOf(b).Pointer()
	return max(startA, startB) < min(startA+uintptr(len(a)), startB+uintptr(len(b)))
}

// pinned is the local memory of a posted request.
type pinned struct {
	region  *region // Nil if the span is empty or invalid.
	bytes   []byte
	invalid bool
}

// pin looks up a local span. Like hardware, it leaves a bad one to fail when it is used.
func (d *Device) pin(span srp.Span) pinned {
	if span.Length == 0 {
		return pinned{}
	}
	r, bytes := d.keys.resolve(span, false)
	if r == nil {
		_ = d.violate("%d bytes at %#x were posted, which key %#x does not cover", span.Length, span.Addr, span.Key)
		return pinned{invalid: true}
	}
	r.uses++
	return pinned{region: r, bytes: bytes}
}

func (p *pinned) usable() bool { return !p.invalid && (p.region == nil || !p.region.closed) }

func (p *pinned) release() {
	if p.region != nil {
		p.region.uses--
	}
}
