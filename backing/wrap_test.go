package backing_test

import (
	"bytes"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

// forwarder is a wrapper that only forwards.
type forwarder struct{ backing.Wrapper }

func forward(s backing.Store) backing.Store {
	return &forwarder{backing.Wrapper{Store: s, Verbatim: true}}
}

// embedder is a wrapper whose author did not know of backing.Wrapper.
type embedder struct{ backing.Store }

// headed hides the first page of a store, but has forgotten that in Grow.
type headed struct{ backing.Wrapper }

func (h headed) Refresh() (backing.Info, error) {
	info, err := h.Wrapper.Refresh()
	info.Size -= page
	return info, err
}

func TestCopyPassesOnlyVerbatimWrappers(t *testing.T) {
	wraps := []struct {
		name   string
		wrap   func(backing.Store) backing.Store
		passes bool
	}{
		{"bare", func(s backing.Store) backing.Store { return s }, true},
		{"verbatim twice", func(s backing.Store) backing.Store { return forward(forward(s)) }, true},
		{"not verbatim", func(s backing.Store) backing.Store { return backing.Wrapper{Store: s} }, false},
		{"embedded", func(s backing.Store) backing.Store { return &embedder{s} }, false},
		{"verbatim over embedded", func(s backing.Store) backing.Store { return forward(&embedder{s}) }, false},
		{"embedded over verbatim", func(s backing.Store) backing.Store { return &embedder{forward(s)} }, false},
	}
	d, data := driver(t, 1, storeio.Served), storeio.Pattern(1, page)
	for _, kind := range []string{"ram", "buffered"} {
		from, to := subjects[kind].Open(t, mib), subjects[kind].Open(t, mib)
		must(t, d.Do(from, &backing.Request{Op: backing.OpWrite, Data: data}))
		for _, source := range wraps {
			for _, destination := range wraps {
				got, want, wantErr := make([]byte, page), make([]byte, page), errors.ErrUnsupported
				if source.passes && destination.passes {
					want, wantErr = data, nil
				}
				must(t, d.Do(to, &backing.Request{Op: backing.OpWrite, Data: got}))
				r := backing.Request{Op: backing.OpCopy, Length: page, Source: source.wrap(from), Destination: destination.wrap(to)}
				err := d.Do(r.Destination, &r)
				must(t, d.Do(to, &backing.Request{Op: backing.OpRead, Data: got}))
				if !errors.Is(err, wantErr) || !bytes.Equal(got, want) {
					t.Errorf("%s, from %s to %s: %v, want %v; right data: %t", kind, source.name, destination.name, err, wantErr, bytes.Equal(got, want))
				}
			}
		}
		wantError(t, d.Do(forward(to), &backing.Request{Op: backing.OpCopy, Length: 2 * page, Source: forward(to), SourceOffset: page}), syscall.EINVAL)
		must(t, errors.Join(from.Close(), to.Close()))
	}
}

func TestGrowThroughWrappers(t *testing.T) {
	path := image(t, diskDir(t), mib)
	s := open(t, path, backing.Options{})
	if info, err := backing.Grow(forward(backing.Wrapper{Store: s}), 2*mib); err != nil || info.Size != 2*mib || fileSize(t, path) != 2*mib {
		t.Fatalf("Grow gave %+v, %v", info, err)
	}
	for culprit, wrapped := range map[string]backing.Store{"embedder": forward(&embedder{s}), "headed": headed{backing.Wrapper{Store: s}}} {
		_, err := backing.Grow(wrapped, s.Info().Size+mib)
		wantError(t, err, errors.ErrUnsupported)
		if !strings.Contains(err.Error(), culprit) {
			t.Errorf("%q does not name the %s", err, culprit)
		}
	}
}

func TestAs(t *testing.T) {
	inner := &embedder{forward(backing.NewNull(mib))}
	if found, ok := backing.As[*embedder](forward(backing.Wrapper{Store: inner})); !ok || found != inner {
		t.Errorf("As gave %v, %t", found, ok)
	}
	for _, s := range []backing.Store{inner, nil} {
		if _, ok := backing.As[*forwarder](s); ok {
			t.Errorf("As looked inside %T", s)
		}
	}
}

// Zeros that pass an encrypting wrapper would read as noise, and a discard that passes one that moves data would hit other blocks.
func TestOnlyAVerbatimWrapperHasFeatures(t *testing.T) {
	inner := openRAM(t, mib)
	defer inner.Close()
	d, wrapper := driver(t, 1, storeio.Served), backing.Wrapper{Store: inner}
	if wrapper.Info().Features != 0 || forward(inner).Info().Features != inner.Info().Features {
		t.Errorf("the features are %b, and %b if Verbatim", wrapper.Info().Features, forward(inner).Info().Features)
	}
	for _, op := range []backing.Op{backing.OpZero, backing.OpDiscard, backing.OpExtent} {
		wantError(t, d.Do(wrapper, &backing.Request{Op: op, Length: page}), errors.ErrUnsupported)
	}
}
