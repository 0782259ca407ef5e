package backing

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing/internal/sys"
)

// Wrapper forwards everything to the store inside it, the optional abilities
// too. Embed it in a store of your own, and override what should differ.
//
// A type that embeds only a Store hides those abilities: it cannot grow, As does
// not look inside it, and no copy is offloaded from it.
type Wrapper struct {
	Store
	// Verbatim promises that the wrapper neither changes nor moves data, and holds
	// none back. Only then does it have the Features of the store inside: the bytes of a
	// copy, a discard or a run of zeros do not pass through Submit. Otherwise hosts'
	// commands become reads and writes. Such a wrapper may add what it can do itself.
	Verbatim bool
}

// Info returns that of the store inside, with its Features only if w is Verbatim.
func (w Wrapper) Info() Info { return w.show(w.Store.Info()) }

// Refresh refreshes the store inside.
func (w Wrapper) Refresh() (Info, error) {
	info, err := w.Store.Refresh()
	return w.show(info), err
}

func (w Wrapper) show(info Info) Info {
	if !w.Verbatim {
		info.Features, info.MaxCompare, info.AtomicMin, info.AtomicMax = 0, 0, 0, 0
	}
	return info
}

// Submit passes r to the store inside. Unless w is Verbatim, it passes only reads, writes and flushes.
func (w Wrapper) Submit(q *Queue, r *Request) bool {
	if !w.Verbatim && r.Op != OpRead && r.Op != OpWrite && r.Op != OpFlush {
		r.Err = errors.ErrUnsupported
		return true
	}
	return w.Store.Submit(q, r)
}

// Grow grows the store inside.
func (w Wrapper) Grow(size int64) error {
	_, err := Grow(w.Store, size)
	return err
}

// Mirror returns the store inside if w is Verbatim.
func (w Wrapper) Mirror() Store {
	if !w.Verbatim {
		return nil
	}
	return w.Store
}

// Unwrap returns the store inside, for As.
func (w Wrapper) Unwrap() Store { return w.Store }

// As returns the outermost store that is a T: s, or one that it wraps. It looks
// inside every store that has a method Unwrap() Store.
//
// Use it to learn about a store. Do not submit to or grow what it finds, which
// would pass by the wrappers around it.
func As[T any](s Store) (T, bool) {
	for {
		found, ok := s.(T)
		wrapper, wraps := s.(interface{ Unwrap() Store })
		if ok || !wraps {
			return found, ok
		}
		s = wrapper.Unwrap()
	}
}

// Grower is a store that can be extended. Callers use the function Grow.
type Grower interface {
	// Grow makes the store at least size bytes long, durably, while requests may be
	// in flight. If it cannot grow at all, the error matches errors.ErrUnsupported.
	Grow(size int64) error
}

// Grow makes an open store at least size bytes long, durably, and refreshes it.
// Requests may be in flight. Of this package's stores only a writable regular file
// can be extended. A store that is too small and cannot be, or is not a Grower,
// gives an error matching errors.ErrUnsupported.
func Grow(s Store, size int64) (Info, error) {
	grower, grows := s.(Grower)
	if grows {
		if err := grower.Grow(size); err != nil {
			return s.Info(), err
		}
	}
	info, err := s.Refresh()
	switch {
	case err != nil || info.Size >= sys.RoundDown(size, info.LogicalBlock):
		return info, err
	case grows:
		return info, errCannotGrow(info.Size, size, fmt.Sprintf("the Grow method of this kind of store (%T) left it too small", s))
	}
	return info, errCannotGrow(info.Size, size, fmt.Sprintf("this kind of store (%T) has no way to grow", s))
}

func errCannotGrow(have, want int64, why string) error {
	return fmt.Errorf("cannot grow from %d to %d bytes: %w; %s, so leave the size out or enlarge the store first",
		have, want, errors.ErrUnsupported, why)
}

// CopySource is a wrapper that lets offloaded copies pass by it.
type CopySource interface {
	// Mirror returns a store that always holds the same bytes at the same offsets, or nil.
	Mirror() Store
}

// CopyOrigin returns the innermost store that may stand for s in a copy, which is
// s itself unless it is a CopySource. A store that performs OpCopy applies it to
// Request.Source, and refuses with errors.ErrUnsupported a kind that it does not know.
func CopyOrigin(s Store) Store {
	if source, ok := s.(CopySource); ok {
		if inner := source.Mirror(); inner != nil {
			return CopyOrigin(inner)
		}
	}
	return s
}
