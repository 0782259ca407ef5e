package initiator

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/srptd/srptd/srp/wire"
)

// Login returns a Connected channel. A refusal is a *RejectError.
func Login(ctx context.Context, dial Dialer, opts Options) (*Channel, error) {
	for attempt := 1; ; attempt++ {
		c, err := Dial(ctx, dial, opts)
		if err != nil {
			return nil, err
		}
		err = c.until(ctx, func() bool { return c.state == Connected })
		if err == nil {
			return c, nil
		}
		c.Close()
		var reject *RejectError
		if !errors.As(err, &reject) || attempt >= opts.Profile.Attempts {
			return nil, err
		}
		if reject.Reason == wire.RejectFormat {
			opts.Profile.Formats = wire.FormatsDirect
		}
	}
}

// LoginChannels opens n channels of one nexus. The first does as opts say with
// older channels. If any fails, all are closed.
func LoginChannels(ctx context.Context, dial Dialer, opts Options, n int) ([]*Channel, error) {
	var channels []*Channel
	for i := range n {
		c, err := Login(ctx, dial, opts)
		if err != nil {
			for _, c := range channels {
				c.Close()
			}
			return nil, fmt.Errorf("channel %d: %w", i+1, err)
		}
		channels = append(channels, c)
		opts.KeepChannels = true
	}
	return channels, nil
}

// until runs the channel until the condition holds, the channel ends or ctx is done.
func (c *Channel) until(ctx context.Context, condition func() bool) error {
	defer context.AfterFunc(ctx, c.Wake)()
	for {
		c.progress()
		switch {
		case condition():
			return nil
		case c.state == Ended:
			return c.err
		case ctx.Err() != nil:
			return fmt.Errorf("wait for the target: %w", context.Cause(ctx))
		}
		c.Wait(-1)
	}
}

// AwaitEnd waits for the channel to end, and returns why it did, or ctx's error.
func (c *Channel) AwaitEnd(ctx context.Context) error {
	return c.until(ctx, func() bool { return false })
}

// Start submits a request, once there is a credit, and returns its task for
// Await. The request's buffer is a copy of data, and Length is set to match.
func (c *Channel) Start(ctx context.Context, r Request, data []byte) (*Task, error) {
	t, err := c.idleTask(len(data))
	if err != nil {
		return nil, err
	}
	r.Length = len(data)
	t.Request, t.copyBack = r, data
	copy(t.data, data)
	waitErr := c.until(ctx, func() bool {
		err = c.Submit(t)
		return !errors.Is(err, ErrBusy)
	})
	if waitErr != nil {
		err = waitErr
	}
	if err != nil {
		c.idle = append(c.idle, t)
		return nil, err
	}
	return t, nil
}

func (c *Channel) idleTask(size int) (*Task, error) {
	i := slices.IndexFunc(c.idle, func(t *Task) bool { return len(t.data) >= size })
	if i < 0 {
		return c.NewTask(max(pageSize, 1<<bits.Len(uint(max(size, 1)-1))))
	}
	t := c.idle[i]
	c.idle = slices.Delete(c.idle, i, i+1)
	return t, nil
}

// Await waits for a task from Start, copies a data-in buffer back whole, and
// recycles the task. It fails only if the channel ends first, if Close has freed
// the data, or if ctx is done; see Result.Err for the rest. After ctx's error it
// may be called again.
func (c *Channel) Await(ctx context.Context, t *Task) (Result, error) {
	if err := c.until(ctx, func() bool { return t.Result.Outcome != Pending }); err != nil {
		return t.Result, err
	}
	if i := slices.Index(c.done, t); i >= 0 {
		c.take(i)
	}
	if t.Result.Outcome == Lost {
		return t.Result, c.err
	}
	if c.link == nil && t.Request.Direction == DataIn {
		return t.Result, ErrClosed
	}
	if t.Result.Outcome != Forgotten && c.link != nil {
		if t.Request.Direction == DataIn {
			copy(t.copyBack, t.data)
		}
		c.idle = append(c.idle, t)
	}
	t.copyBack = nil
	return t.Result, nil
}

// Do is Start and then Await.
func (c *Channel) Do(ctx context.Context, r Request, data []byte) (Result, error) {
	t, err := c.Start(ctx, r, data)
	if err != nil {
		return Result{}, err
	}
	return c.Await(ctx, t)
}

// run is Do for a request that must succeed.
func (c *Channel) run(ctx context.Context, r Request, data []byte) (Result, error) {
	result, err := c.Do(ctx, r, data)
	if err == nil {
		err = result.Err()
	}
	return result, err
}

// Manage performs a task management function. victim is for wire.AbortTask.
func (c *Channel) Manage(ctx context.Context, function wire.Function, lun wire.LUN, victim wire.Tag) error {
	_, err := c.run(ctx, Request{Function: function, LUN: lun, Victim: victim}, nil)
	return err
}

// Logout sends SRP_I_LOGOUT, waits for the target to disconnect, and closes the
// channel. No real initiator does this, and some targets ignore it; Close alone
// is the usual way to leave.
func (c *Channel) Logout(ctx context.Context) error {
	defer c.Close()
	if err := c.SendRaw(wire.AppendHeader(nil, wire.TypeInitiatorLogout, 0)); err != nil {
		return err
	}
	var logout *LogoutError
	if err := c.AwaitEnd(ctx); !errors.Is(err, ErrDisconnected) && !errors.As(err, &logout) {
		return err
	}
	return nil
}
