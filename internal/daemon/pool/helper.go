package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Helper does the calls of Dial's pools, in a process that may run lvm and zfs.
//
// It works only on pools that it has seen in the configuration, and looks there again when it is asked for
// another. It forgets none, since the daemon keeps its pools until a reload, whatever the files say meanwhile.
type Helper struct {
	// Configured returns the pools that the configuration has now.
	Configured func() ([]Spec, error)
	// Memory, if set, is a file in which the pools that it has seen outlast the process.
	Memory string
	// User may call, besides root.
	User uint32
	// Outdated, if set, is asked every second while no work is in progress. Once it says so, Serve returns.
	Outdated func() bool
	Options  Options

	mu    sync.Mutex
	pools map[Spec]Pool
	calls atomic.Int32
	// changing counts the calls that may change a pool, or have not been read yet.
	changing atomic.Int32
}

// Serve returns nil when the helper is outdated, or when ctx has ended and the calls in progress have been given
// up and undone. It leaves the listener open, so clients that it has not accepted wait for the next helper.
func (h *Helper) Serve(ctx context.Context, listener *net.UnixListener) error {
	h.recall()
	defer context.AfterFunc(ctx, func() { _ = listener.SetDeadline(time.Now()) })()
	for ctx.Err() == nil {
		if h.Outdated != nil && h.idle() && h.Outdated() {
			return nil
		}
		if err := listener.SetDeadline(time.Now().Add(time.Second)); err != nil {
			return err
		}
		conn, err := listener.AcceptUnix()
		switch {
		case err == nil:
			h.calls.Add(1)
			h.changing.Add(1)
			go func() {
				defer h.calls.Add(-1)
				h.handle(ctx, conn)
			}()
		case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
			_ = pause(ctx, 100*time.Millisecond) // The loop sees the end of ctx.
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
	}
	for limit := time.Now().Add(defaultTimeout); !h.idle(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			return fmt.Errorf("%w: a tool is still running", ErrTimeout)
		}
	}
	return nil
}

// idle is false also while a call that was given up is being undone.
func (h *Helper) idle() bool {
	if h.calls.Load() > 0 {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.pools {
		if m, ok := p.(*manager); ok && len(m.slots) > 0 {
			return false
		}
	}
	return true
}

func (h *Helper) known(spec Spec) Pool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pools[spec]
}

func (h *Helper) find(place string) (Pool, error) {
	spec, _ := ParseSpec(place) // A bad one is zero, which no pool has.
	if p := h.known(spec); p != nil {
		return p, nil
	}
	specs, err := h.Configured()
	if err != nil {
		return nil, fmt.Errorf("%w: the pool helper does not know the pool %q yet, and cannot load the configuration: %s", ErrUnavailable, place, err.Error())
	}
	h.learn(specs)
	if p := h.known(spec); p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("%w: the pool helper's configuration has no pool %q; it must read the same file as the daemon", ErrUnavailable, place)
}

// memory is the content of Helper.Memory.
type memory struct {
	Version int
	Pools   []string
}

const memoryVersion = 1

func (h *Helper) learn(specs []Spec) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pools == nil {
		h.pools = map[Spec]Pool{}
	}
	before := len(h.pools)
	for _, spec := range specs {
		if p, err := New(spec, h.Options); err == nil && h.pools[spec] == nil {
			h.pools[spec] = p
		}
	}
	if h.Memory == "" || len(h.pools) == before {
		return
	}
	m := memory{Version: memoryVersion}
	for spec := range h.pools {
		m.Pools = append(m.Pools, spec.String())
	}
	slices.Sort(m.Pools)
	// Without the file, the next helper only has to find the configuration whole.
	if data, err := json.Marshal(m); err == nil && os.WriteFile(h.Memory+".new", data, 0o600) == nil {
		_ = os.Rename(h.Memory+".new", h.Memory)
	}
}

func (h *Helper) recall() {
	var m memory
	if data, err := os.ReadFile(h.Memory); err != nil || json.Unmarshal(data, &m) != nil || m.Version != memoryVersion {
		return
	}
	var specs []Spec
	for _, place := range m.Pools {
		if spec, err := ParseSpec(place); err == nil {
			specs = append(specs, spec)
		}
	}
	h.learn(specs)
}
