// Package initiator is an SRP initiator, for tests, probes and benchmarks. It
// behaves as one of several real initiators, and ends a channel whose target
// breaks the protocol.
//
// The core (Dial, NewTask, Submit and Poll) never blocks, has no goroutine and
// does not allocate per command. Login, Do and the calls built on them block.
package initiator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const (
	// receiveSize holds a response with a code and the longest sense data.
	receiveSize = 512
	// spareSends are for replies to the target, logouts and raw messages.
	spareSends = 8
	pollBatch  = 32
)

// State is the stage of a channel's life. It only rises.
type State uint8

// The states.
const (
	Connecting State = iota
	Connected
	Ended
)

// Grant is what a login obtained.
type Grant struct {
	wire.LoginResponse
	Initiator wire.PortID
	// Depths are the accept's, from this side: Incoming counts the target's READs.
	Depths srp.Depths
	// Depth and MaxTransfer are the limits that result for this profile.
	Depth, MaxTransfer int
}

// Channel is one connection to a target. Only one goroutine at a time may use
// it, except for Wake.
type Channel struct {
	opts  Options
	state State
	err   error // Why the state is Ended.
	grant Grant
	maxIU int

	link    Link
	waiter  srp.Waiter
	cq      srp.CQ
	qp      srp.QP
	inbox   srp.Region   // The receive buffers.
	regions []srp.Region // All of them, for Close.

	credits   int
	slots     []slot
	free      []int // Indexes of slots.
	commands  int   // Slots that hold a command, forgotten or not.
	forgotten int
	serial    uint64 // Counts submissions.
	sendRoom  int
	done      []*Task // Finished, and not yet handed back.
	idle      []*Task // For the blocking calls to reuse.

	completions [pollBatch]srp.Completion
	reposts     []srp.Receive
	work        [1]srp.Work
	cdb         []byte

	hasEvents atomic.Bool
	mu        sync.Mutex // Guards events, and waiter while it is being set.
	events    []srp.Event
}

// Dial sends a login and returns a Connecting channel, which Poll takes further.
// It blocks only if the dialer does. The caller must Close the channel.
func Dial(ctx context.Context, dial Dialer, opts Options) (*Channel, error) {
	if opts.Profile.Name == "" {
		opts.Profile = Linux()
	}
	if opts.Depth <= 0 {
		opts.Depth = opts.Profile.Depth
	}
	if opts.Depth >= slotMask {
		return nil, fmt.Errorf("a queue depth of %d is above the limit of %d", opts.Depth, slotMask-1)
	}
	c := &Channel{opts: opts}
	link, err := dial(ctx, c.deliver)
	if err != nil {
		return nil, fmt.Errorf("reach the target: %w", err)
	}
	c.link = link
	c.grant.Initiator = opts.portID(link)
	err = c.createQueues()
	if err == nil {
		err = link.Connect(opts.loginRequest(link))
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("connect: %w", err)
	}
	return c, nil
}

func (c *Channel) createQueues() error {
	// There is one slot more for task management, and one receive more for a logout.
	c.slots = make([]slot, c.opts.Depth+min(1, len(c.opts.Profile.Functions)))
	for i := range c.slots {
		c.free = append(c.free, len(c.slots)-1-i)
	}
	receives := len(c.slots) + 1
	c.sendRoom = 2*len(c.slots) + spareSends

	waiter, err := c.link.Device().NewWaiter(0)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.waiter = waiter
	c.mu.Unlock()
	cq, err := waiter.NewCQ(receives + c.sendRoom)
	if err != nil {
		return err
	}
	c.cq = cq
	c.inbox, err = c.register(receives*receiveSize, srp.AccessMessages)
	if err != nil {
		return err
	}
	c.qp, err = c.link.Prepare(srp.QPConfig{CQ: cq, Receives: receives, Sends: c.sendRoom, Depths: c.opts.Profile.Depths})
	if err != nil {
		return err
	}
	for i := range receives {
		c.reposts = append(c.reposts, c.receive(srp.WorkID(i)))
	}
	return c.repost()
}

func (c *Channel) register(size int, access srp.Access) (srp.Region, error) {
	region, err := c.link.Device().Register(size, access)
	if err != nil {
		return nil, err
	}
	c.regions = append(c.regions, region)
	return region, nil
}

func span(r srp.Region, offset, length int) srp.Span {
	return srp.Span{Addr: r.Addr() + uint64(offset), Length: uint32(length), Key: r.LocalKey()}
}

func (c *Channel) receive(id srp.WorkID) srp.Receive {
	return srp.Receive{ID: id, Buffer: span(c.inbox, int(id)*receiveSize, receiveSize)}
}

func (c *Channel) repost() error {
	batch := c.reposts
	c.reposts = c.reposts[:0]
	if len(batch) == 0 || c.state == Ended {
		return nil
	}
	return c.qp.PostReceives(batch)
}

func (c *Channel) deliver(event srp.Event) {
	c.mu.Lock()
	c.events = append(c.events, event)
	c.hasEvents.Store(true)
	c.mu.Unlock()
	c.Wake()
}

func (c *Channel) handleEvents() {
	if !c.hasEvents.Load() {
		return
	}
	c.mu.Lock()
	events := c.events
	c.events = nil
	c.hasEvents.Store(false)
	c.mu.Unlock()
	for _, event := range events {
		c.handleEvent(event)
	}
}

func (c *Channel) handleEvent(event srp.Event) {
	switch event.Kind {
	case srp.EventEstablished:
		if c.state == Connecting {
			c.endIf(c.established(event))
		}
	case srp.EventRejected:
		c.end(rejection(event))
	case srp.EventDisconnected, srp.EventDeviceLost, srp.EventPortDown, srp.EventQueueFailed:
		c.drain() // A logout that the target sent first may give the reason.
		if event.Err != nil {
			c.end(fmt.Errorf("%w: %w", ErrDisconnected, event.Err))
		} else {
			c.end(ErrDisconnected)
		}
	case srp.EventDeviceAdded, srp.EventConnect, srp.EventLastReceive:
	}
}

func rejection(event srp.Event) error {
	var reject RejectError
	if reject.Decode(event.Private) == nil {
		return &reject
	}
	if event.Err != nil {
		return fmt.Errorf("the connection was refused with no SRP reason: %w", event.Err)
	}
	return errors.New("the connection was refused with no SRP reason")
}

func (c *Channel) established(event srp.Event) error {
	g, p := &c.grant, &c.opts.Profile
	if err := g.Decode(event.Private); err != nil {
		return misconduct("its login response is malformed: %v", err)
	}
	g.Depths = event.Depths
	c.credits = int(g.Credits)
	c.maxIU = p.MaxRequest
	switch {
	case p.PlainRequest == 0:
		c.maxIU = int(min(uint32(p.MaxRequest), g.MaxRequest))
	case !g.Immediate:
		c.maxIU = min(p.MaxRequest, p.PlainRequest)
	}
	g.Depth = min(c.opts.Depth, c.credits-p.Reserve)
	g.MaxTransfer = p.MaxTransfer
	if c.alwaysIndirect() {
		g.MaxTransfer = max(0, min(p.MaxTransfer, (c.maxIU-indirectBase)/wire.DescriptorSize*p.PieceSize))
	}
	if err := c.checkGrant(); err != nil {
		return err
	}
	c.state = Connected
	return nil
}

func (c *Channel) checkGrant() error {
	g, p := &c.grant, &c.opts.Profile
	switch {
	case g.Tag != p.LoginTag:
		return misconduct("its login response has tag %#x, not %#x", g.Tag, p.LoginTag)
	case g.Depth < 1:
		return misconduct("it granted %d credits, and %s needs %d", g.Credits, p.Name, p.Reserve+1)
	case g.Immediate && !p.Immediate:
		return misconduct("it granted immediate data, which was not asked for")
	case int64(g.MaxRequest) < int64(c.maxIU):
		return misconduct("it takes IUs of %d bytes, and %s sends %d regardless", g.MaxRequest, p.Name, c.maxIU)
	}
	return nil
}

func (c *Channel) alwaysIndirect() bool {
	return c.opts.Profile.PieceSize > 0 && c.opts.Profile.Formats&c.grant.Formats&wire.FormatsIndirect != 0
}

func (c *Channel) endIf(err error) {
	if err != nil {
		c.end(err)
	}
}

// end disconnects, and finishes every outstanding task as Lost.
func (c *Channel) end(err error) {
	if c.state == Ended {
		return
	}
	c.state, c.err = Ended, err
	if c.qp != nil {
		c.link.Disconnect()
	}
	for i := range c.slots {
		if c.slots[i].busy {
			c.finish(i, Lost)
		}
	}
}

// Close disconnects and frees everything, the memory of tasks included. It may
// be called again.
func (c *Channel) Close() {
	if c.link == nil {
		return
	}
	c.end(ErrClosed)
	device := c.link.Device()
	c.link.Close()
	if c.cq != nil {
		c.cq.Close()
	}
	if c.waiter != nil {
		c.waiter.Close()
	}
	for _, r := range c.regions {
		r.Close()
	}
	device.Close()
	c.link, c.regions, c.idle = nil, nil, nil
}

// State returns the channel's state as of the last Poll.
func (c *Channel) State() State { return c.state }

// Err says why the channel has Ended, and is nil before.
func (c *Channel) Err() error { return c.err }

// Grant is valid once the channel has been Connected.
func (c *Channel) Grant() Grant { return c.grant }

// Credits is the number of requests that the target would now take.
func (c *Channel) Credits() int { return c.credits }

// Outstanding is the number of requests that await a response.
func (c *Channel) Outstanding() int { return len(c.slots) - len(c.free) }

// Wait sleeps until Poll may have news, Wake is called, or the timeout passes,
// unless it is negative. It may return early.
func (c *Channel) Wait(timeout time.Duration) {
	if c.state == Ended {
		return
	}
	c.cq.Arm()
	if state := c.state; !c.progress() && c.state == state {
		c.waiter.Wait(-1, timeout)
	}
}

// Wake ends the current Wait, or else the next. Any goroutine may call it.
func (c *Channel) Wake() {
	c.mu.Lock()
	waiter := c.waiter
	c.mu.Unlock()
	if waiter != nil {
		waiter.Wake()
	}
}
