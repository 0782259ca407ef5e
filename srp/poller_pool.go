package srp

import "github.com/srptd/srptd/srp/internal/pages"

// pool is a poller's data buffers. It starts with one slab, in which any command
// fits, and grows by slabs on demand. The lane decides who may have how much of it.
type pool struct {
	pages   pages.Allocator
	slabs   []memory
	limit   int // bytes; lowered for a while when growth fails
	waiting commandQueue
	freed   bool // memory may have come free since the waiting commands last tried
}

func (p *pool) size() int { return len(p.slabs) * pages.SlabSize }

func (p *poller) growPool() error {
	slab, err := p.target.takePoolSlab(p.device, len(p.pool.slabs) == 0)
	if err != nil {
		return err
	}
	p.pool.slabs = append(p.pool.slabs, slab)
	p.pool.pages.Grow()
	return nil
}

// growPoolTo makes the pool as near to that size as it may be, and returns its size. It leaves
// an eighth of the memory to logins, since what a hung store holds may never come back.
func (p *poller) growPoolTo(bytes int) int {
	for budget := &p.target.memory; p.pool.size() < min(bytes, p.pool.limit); {
		if budget.used.Load()+pages.SlabSize > budget.limit-budget.limit/8 || p.growPool() != nil {
			p.counters.stalls.PoolFull++
			p.setPoolLimit(p.pool.size())
		}
	}
	return p.pool.size()
}

func (p *poller) setPoolLimit(bytes int) {
	p.pool.limit = bytes - bytes%pages.SlabSize
	p.lane.SetPool(p.pool.limit)
}

// takeBuffer gives c its buffer if there is memory for it, or for a smaller one that will do.
// Small buffers in hung stores can lie so that no long run is ever free again.
func (p *poller) takeBuffer(c *command) bool {
	if p.pool.give(c) {
		return true
	}
	if have := p.pool.size(); p.growPoolTo(have+pages.SlabSize) > have {
		return p.pool.give(c)
	}
	if c.state != awaitingBuffer {
		p.counters.stalls.Buffers++
	}
	for {
		var halved bool
		c.size, c.out, halved = c.task.Halve()
		if !halved || p.pool.give(c) {
			return halved
		}
	}
}

func (p *pool) give(c *command) bool {
	size := max(c.size, c.tableSize)
	run, ok := p.pages.Take(size)
	if ok {
		c.run = run
		c.buffer.set(&p.slabs[run.Slab()], run.Offset(), size)
	}
	return ok
}

func (p *poller) freeBuffer(c *command) {
	if c.buffer.bytes != nil {
		p.pool.pages.Free(c.run)
		p.pool.freed, c.buffer.bytes = true, nil
	}
}

// serveWaiting gives freed memory to the commands that wait for it. One that does not fit holds up no other.
func (p *poller) serveWaiting() {
	if !p.pool.freed {
		return
	}
	p.pool.freed = false
	for n := p.pool.waiting.Len(); n > 0 && !p.pool.waiting.Empty(); n-- {
		c := p.pool.waiting.Pop()
		if !p.takeBuffer(c) {
			p.pool.waiting.Push(c, &c.link)
		} else if buffer := c.fill(); buffer != nil {
			c.task.Resume(buffer)
		}
	}
}
