package srp

import "github.com/srptd/srptd/srp/internal/pages"

// pool is a poller's data buffers. It starts with one slab, in which any command
// fits, and grows by slabs on demand.
type pool struct {
	pages   pages.Allocator
	slabs   []memory
	limit   int // bytes; lowered for a while when growth fails
	waiting commandQueue
	freed   bool // memory may have come free since the first waiting command last tried
}

func (p *poller) growPool() error {
	slab, err := p.target.takePoolSlab(p.device, len(p.pool.slabs) == 0)
	if err != nil {
		return err
	}
	p.pool.slabs = append(p.pool.slabs, slab)
	p.pool.pages.Grow()
	return nil
}

func (p *poller) setPoolLimit(bytes int) {
	p.pool.limit = bytes
	p.lane.SetPool(bytes)
}

// takeBuffer gives c its buffer if there is memory for it.
func (p *poller) takeBuffer(c *command) bool {
	size := c.size + c.tableSize
	run, ok := p.pool.pages.Take(size)
	if have := len(p.pool.slabs) * pages.SlabSize; !ok && have+pages.SlabSize <= p.pool.limit {
		if p.growPool() != nil {
			p.counters.stalls.PoolFull++
			p.setPoolLimit(have)
			return false
		}
		run, ok = p.pool.pages.Take(size)
	}
	if ok {
		c.run = run
		c.buffer.set(&p.pool.slabs[run.Slab()], run.Offset(), size)
	}
	return ok
}

func (p *poller) freeBuffer(c *command) {
	if c.buffer.bytes != nil {
		p.pool.pages.Free(c.run)
		p.pool.freed, c.buffer.bytes = true, nil
	}
}

// serveWaiting gives freed memory to the commands that wait for it, in order.
func (p *poller) serveWaiting() {
	if !p.pool.freed {
		return
	}
	p.pool.freed = false
	for !p.pool.waiting.Empty() && p.takeBuffer(p.pool.waiting.Front()) {
		c := p.pool.waiting.Pop()
		if buffer := c.fill(); buffer != nil {
			c.task.Resume(buffer)
		}
	}
}
