package pool

import (
	"context"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestAwaitIdleWaitsForTheHelperToUndoACall(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	var undone atomic.Bool
	p, spec := newPool(t, t.TempDir(), Options{Step: func(step string) {
		if strings.HasPrefix(step, "write ") {
			giveUp()
			time.Sleep(100 * time.Millisecond)
		}
		undone.Store(strings.HasPrefix(step, "remove "))
	}})
	remote := Dial(startHelper(t, spec, p), spec, 0)
	wantError(t, remote.Create(ctx, "a", 512), context.Canceled, "")
	AwaitIdle(remote)
	if volumes, err := p.List(t.Context()); err != nil || len(volumes) > 0 || !undone.Load() {
		t.Errorf("the pool has %v, %v", volumes, err)
	}
}

func TestSizeBeyondTheFileSystemIsNamed(t *testing.T) {
	wantError(t, describe(Spec{}, "create a volume", syscall.EFBIG), ErrUnsupported, "no file of that size")
}
