package convert

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A run of qemu-img may take patience, and a second more for each MiB of the disk.
// It also ends if it has neither read nor written for that long.
var patience = 5 * time.Minute

// decode runs qemu-img on the image. It converts it to the volume, or describes it if that is nil.
func (i *Image) decode(ctx context.Context, volume io.WriterAt) (output string, _ error) {
	var requests atomic.Int64
	exports := []export{{size: i.source.shownSize(), reader: &i.source, requests: &requests}}
	limit := patience
	if volume != nil {
		exports = append(exports, export{size: i.Size, writer: volume, requests: &requests})
		limit += time.Duration(i.Size>>20) * time.Second
	}
	ctx, stopTimer := context.WithTimeoutCause(ctx, limit, fmt.Errorf("qemu-img has not finished in %s", limit))
	defer stopTimer()
	ctx, fail := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer fail(nil)
	running.Go(func() { watch(ctx, &requests, fail) })

	var sockets []*os.File
	for _, e := range exports {
		ours, theirs, err := socketPair()
		if err != nil {
			return "", err
		}
		defer ours.Close()
		defer theirs.Close()
		sockets = append(sockets, theirs)
		running.Go(func() {
			defer ours.Close()
			if err := e.serve(ours); err != nil {
				fail(err)
			}
		})
	}
	output, err := run(ctx, i.helper, i.Format, sockets)
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return output, err
}

func watch(ctx context.Context, requests *atomic.Int64, fail func(error)) {
	for {
		before := requests.Load()
		select {
		case <-ctx.Done():
			return
		case <-time.After(patience):
		}
		if requests.Load() == before {
			fail(fmt.Errorf("nothing was read or written for %s, so qemu-img, the image's storage or the pool hangs", patience))
		}
	}
}

// socketPair's ends do not block, so closing one ends a read from it.
func socketPair() (a, b *os.File, _ error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}
