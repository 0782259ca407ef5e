//go:build rbd

package ceph

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

// threadsOfGo counts the threads that Ceph has not named.
func threadsOfGo(t *testing.T) (count int) {
	own, err := os.ReadFile("/proc/self/comm")
	must(t, err)
	tasks, err := os.ReadDir("/proc/self/task")
	must(t, err)
	for _, task := range tasks {
		if name, _ := os.ReadFile("/proc/self/task/" + task.Name() + "/comm"); string(name) == string(own) {
			count++
		}
	}
	return count
}

// A poller must get through Submit whatever librbd is waiting for. Each limit here is one at which it waits.
func TestStoppedOSDBlocksNoSubmit(t *testing.T) {
	t.Parallel()
	const each = 400
	own := cephlab.New(t)
	opts := options(own.Image(t, 16*mib))
	opts.Config = own.ConfigWith(t, strings.Join([]string{
		"objecter_inflight_ops = 8", "objecter_inflight_op_bytes = " + strconv.Itoa(mib), "rbd_qos_iops_limit = 2000", "rbd_non_blocking_aio = false",
	}, "\n"))
	store, err := rbd.Open(opts)
	must(t, err)
	d, data := storeio.NewDriver(1, false), storeio.Pattern(1, 64<<10)
	before := threadsOfGo(t)
	must(t, own.OSD.Process.Signal(syscall.SIGSTOP))
	resume := func() { must(t, own.OSD.Process.Signal(syscall.SIGCONT)) }
	defer resume()

	var requests []*backing.Request
	submitted := make(chan struct{})
	go func() {
		defer close(submitted)
		for range each {
			for _, r := range []*backing.Request{
				{Op: backing.OpRead, Data: make([]byte, 4096)}, {Op: backing.OpWrite, Offset: mib, Data: data}, {Op: backing.OpFlush},
				{Op: backing.OpDiscard, Offset: 2 * mib, Length: 4096}, {Op: backing.OpZero, Offset: 3 * mib, Length: 4096},
				{Op: backing.OpWriteSame, Offset: 4 * mib, Length: 4096, Data: data[:512]}, {Op: backing.OpExtent, Length: mib},
				{Op: backing.OpCompareAndWrite, Offset: 5 * mib, Length: 512, Data: make([]byte, 1024)},
			} {
				d.Start(store, 0, r)
				requests = append(requests, r)
			}
			d.Poll()
			time.Sleep(time.Millisecond) // This gives librbd time to reach its limits.
		}
	}()
	select {
	case <-submitted:
	case <-time.After(time.Minute):
		t.Fatal("Submit or Poll waits for the OSD")
	}
	if d.InFlight() < len(requests)-each {
		t.Errorf("only %d of %d requests wait for the stopped OSD", d.InFlight(), len(requests))
	}
	if more := threadsOfGo(t) - before; more > each/2 {
		t.Errorf("the requests hold %d threads", more)
	}
	resume()
	d.Wait()
	for _, r := range requests {
		must(t, r.Err)
	}
	d.Close()
	must(t, store.Close())
}
