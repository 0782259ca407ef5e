package daemon_test

import (
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp/wire"
)

var measureScale = flag.Bool("crowd", false, "serve 100 and then 1,000 hosts and disks, and print the cost")

// TestScaleCost is part of `make scale`. The daemon has its default limits, so it
// must be allowed to lock 1 GiB. The costs include the hosts and the fabric, and
// are apart only if the subtests run one at a time.
func TestScaleCost(t *testing.T) {
	if !*measureScale {
		t.Skip("run by `make scale`")
	}
	for _, n := range []int{100, 1000} {
		t.Run(fmt.Sprint(n), func(t *testing.T) { serveCrowd(t, n) })
	}
}

func serveCrowd(t *testing.T, n int) {
	address := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)}) }
	toml := func(shift int) string {
		var text strings.Builder
		text.WriteString("log_level = 'error'\n")
		for i := range n {
			fmt.Fprintf(&text, "[[disk]]\nname = 'd%d'\npath = 'ram:1MiB'\n", i)
			text.WriteString(hostTable(fmt.Sprint("h", i), address(i).String(), fmt.Sprintf("0 = 'd%d'", (i+shift)%n)))
		}
		return text.String()
	}
	r := newRig(t, toml(0))
	r.ctx = t.Context()
	timed := func(name string, f func()) {
		var before, after syscall.Rusage
		r.must(syscall.Getrusage(syscall.RUSAGE_SELF, &before))
		f()
		r.must(syscall.Getrusage(syscall.RUSAGE_SELF, &after))
		fmt.Printf("daemon, %4d hosts: %-8s %v of user CPU\n", n, name, time.Duration(after.Utime.Nano()-before.Utime.Nano()).Round(time.Millisecond))
	}
	timed("start", func() { r.start() })
	var hosts []host
	timed("log in", func() {
		for i := range n {
			dial := r.memory.NewHost(memfabric.HostConfig{IP: address(i)}).Dialer(r.device, 1)
			c, err := initiator.Login(r.ctx, dial, initiator.Options{Target: wire.NewPortID(guid, guid), Depth: 2})
			r.must(err)
			r.channels, hosts = append(r.channels, c), append(hosts, host{c, r})
			hosts[i].attentions(0)
			r.equal("a write", hosts[i].write(0, byte(i)), "good")
		}
	})
	timed("reload", func() { r.force(toml(1)) })
	for i, h := range hosts {
		h.attentions(0)
		h.expectData(0, byte((i+1)%n))
	}
	timed("status", func() {
		memory := r.status().Memory
		fmt.Printf("daemon, %4d hosts: %d of %d MiB registered; the last host has %d credits\n", n, memory.Used>>20, memory.Limit>>20, hosts[n-1].Grant().Credits)
	})
	timed("stop", r.stop)
}
