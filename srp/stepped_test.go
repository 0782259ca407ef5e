package srp_test

import (
	"testing"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// stepped is a target with no disks whose loops run only when the test says so.
type stepped struct {
	*testing.T
	now    time.Duration
	loops  []func() srp.Progress // the control loop, then the pollers
	fabric *memfabric.Fabric
	device *memfabric.Device
}

func newStepped(t *testing.T, model memfabric.Model, credits int) *stepped {
	s := &stepped{T: t, fabric: memfabric.NewStepped(1)}
	log, _ := logtest.NewNullLogger()
	target := srp.New(srp.Options{
		Server: scsi.NewServer(), Log: log, ID: srptest.TargetID, Pollers: 1,
		PortID: func(srp.GUID, int) (scsi.PortID, error) { return 1, nil },
		Clock:  func() time.Duration { return s.now },
		Drive:  func(step func() srp.Progress) { s.loops = append(s.loops, step) },
	})
	target.SetPolicy(srp.Policy{Credits: credits, Hosts: []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}}}}, func() {})
	s.device = s.fabric.AddDevice(model, target.Deliver)
	return s
}

func (s *stepped) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// deliver lets the fabric do all that it can.
func (s *stepped) deliver() {
	for s.fabric.Step() {
		continue
	}
}

// run gives every loop 100 steps, in one second.
func (s *stepped) run() {
	for range 100 {
		s.now += 10 * time.Millisecond
		s.deliver()
		for _, step := range s.loops {
			step()
		}
	}
}

func (s *stepped) dial(depth int) *session {
	host := s.fabric.NewHost(memfabric.HostConfig{})
	c, err := initiator.Dial(s.Context(), host.Dialer(s.device, 1), options{Target: srptest.TargetID, Depth: depth})
	s.must(err)
	s.Cleanup(c.Close)
	s.deliver()
	return c
}

// A poller takes only a few completions at each step, and destroying a queue pair
// discards the rest. Each of those would be a shared receive buffer lost.
func TestBacklogOfAnEndedChannelKeepsItsBuffers(t *testing.T) {
	const backlog = 1000
	s := newStepped(t, memfabric.Generous(), backlog)
	s.dial(1) // It keeps the shared queue open.
	c := s.dial(backlog)
	s.run()
	c.Poll()
	posted := s.device.Usage().Receives

	for range backlog - 1 {
		task, err := c.NewTask(0)
		s.must(err)
		s.must(c.Submit(task))
	}
	s.deliver()
	c.Close()
	s.run()
	if usage := s.device.Usage(); usage.Pairs != 1 || usage.Receives != posted {
		t.Errorf("%d queue pairs and %d receive buffers are left, want 1 and %d", usage.Pairs, usage.Receives, posted)
	}
}

// On iWARP a queue pair takes no work before the accept.
func TestPatrolSparesALoginThatIsNotYetAccepted(t *testing.T) {
	s := newStepped(t, memfabric.IWARP(), 8)
	c := s.dial(1)
	for range 3 { // The poller is kept off the CPU for two patrols.
		s.loops[0]()
		s.now += 21 * time.Second
	}
	s.run()
	s.must(s.fabric.Violations())
	c.Poll()
	if c.State() != initiator.Connected {
		t.Errorf("the login failed: %v", c.Err())
	}
}
