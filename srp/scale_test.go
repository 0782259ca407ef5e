package srp_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// crowd is n hosts, each with one channel and a disk of its own.
type crowd struct {
	*rig
	hosts    []*memfabric.Host
	channels []*session
}

func newCrowd(r *rig) *crowd {
	c := &crowd{rig: r}
	for range r.Stores {
		c.hosts = append(c.hosts, r.NewHost())
	}
	return c
}

// policy gives host i disk i+shift.
func (c *crowd) policy(credits, shift int) srp.Policy {
	policy := srp.Policy{Credits: credits}
	for i, host := range c.hosts {
		policy.Hosts = append(policy.Hosts, srp.Host{
			Name: fmt.Sprint("host", i), Allow: []srp.Rule{srp.Peer{Source: host.IP()}.Rule()},
			LUNs: scsi.LUNMap{0: c.LUNs[scsi.LUN((i+shift)%len(c.hosts))]},
		})
	}
	return policy
}

func (c *crowd) logIn() {
	for _, host := range c.hosts {
		c.channels = append(c.channels, c.Login(host, options{Depth: 2}))
	}
}

// allAtOnce has every host write its number, and then read it back.
func (c *crowd) allAtOnce() {
	data := func(i int) []byte { return bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(i+1)), block) }
	tasks := make([]*initiator.Task, len(c.channels))
	for _, q := range []request{write(0, 0, 8*block), read(0, 0, 8*block)} {
		ctx, buffers := c.Ctx(), make([][]byte, len(tasks))
		for i, channel := range c.channels {
			buffers[i] = data(i)
			if q.Direction == initiator.DataIn {
				clear(buffers[i])
			}
			var err error
			tasks[i], err = channel.Start(ctx, q, buffers[i])
			c.Must(err)
		}
		for i, channel := range c.channels {
			result, err := channel.Await(ctx, tasks[i])
			c.Must(err)
			if result.Err() != nil || !bytes.Equal(buffers[i], data(i)) {
				c.Fatalf("host %d: %v, and data %x", i, result.Err(), buffers[i][:8])
			}
		}
	}
}

func (c *crowd) logOut() {
	for _, channel := range c.channels {
		channel.Close()
	}
	wantEmpty(c.rig)
}

// At their full credits only two thirds of the channels would fit, as with the defaults.
func TestThousandChannelsAndDisks(t *testing.T) {
	const credits, limit = 32, 256 << 20
	memory := map[int]int{}
	for _, n := range []int{100, 1000} {
		srptest.Run(t, memfabric.Mthca(), config{Disks: n, Options: func(o *srp.Options) { o.MemoryLimit = limit }}, func(r *rig) {
			c := newCrowd(r)
			r.SetPolicy(c.policy(credits, 0))
			c.logIn()
			c.allAtOnce()
			wantChannels(r, n)
			memory[n] = r.Device.Usage().Bytes
			if got := c.channels[99].Grant().Credits; got != credits {
				r.Errorf("with memory to spare, a host got %d credits", got)
			}
			c.logOut()
		})
	}
	t.Logf("registered bytes: %v", memory)
	if memory[1000] > min(10*memory[100], limit) {
		t.Errorf("1,000 channels take %d bytes and 100 take %d; the limit is %d", memory[1000], memory[100], limit)
	}
}
