package srp_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

func anyone(name string, luns scsi.LUNMap) srp.Policy {
	return srp.Policy{Hosts: []srp.Host{{Name: name, Allow: []srp.Rule{{Any: true}}, LUNs: luns}}}
}

// readOnce clears the LUN's unit attentions and reads a block.
func readOnce(r *rig, c *session, lun int) {
	r.Helper()
	r.Must(c.Ready(r.Ctx(), initiator.LUN(lun)))
	r.Must(c.Read(r.Ctx(), initiator.LUN(lun), 0, block, make([]byte, block)))
}

// wantReads requires exactly these counters, named disk/host, with these numbers of reads.
func wantReads(r *rig, want map[string]uint64) {
	r.Helper()
	time.Sleep(time.Second) // Counters lag behind unsignalled responses.
	got := map[string]uint64{}
	for key, stats := range r.Status().Stats {
		got[key.Disk+"/"+key.Host] = stats.Traffic[scsi.KindRead].Commands
	}
	if !maps.Equal(got, want) {
		r.Fatalf("the reads are %v, want %v", got, want)
	}
}

func TestCountersGoWithTheirDiskOrHost(t *testing.T) {
	for name, pollerEnds := range map[string]bool{"on a poller": false, "of a poller that has ended": true} {
		t.Run(name, func(t *testing.T) {
			srptest.Run(t, memfabric.Generous(), config{Disks: 2}, func(r *rig) {
				c := login(r)
				readOnce(r, c, 0)
				readOnce(r, c, 1)
				if pollerEnds {
					c.Close()
				}
				wantReads(r, map[string]uint64{"disk0/any": 1, "disk1/any": 1})
				// No status is taken while the disk is away, so this shows that the counters were freed, not hidden.
				r.SetPolicy(anyone("any", scsi.LUNMap{0: r.LUNs[0]}))
				r.SetPolicy(anyone("any", r.LUNs))
				wantReads(r, map[string]uint64{"disk0/any": 1})
				r.SetPolicy(anyone("renamed", r.LUNs))
				wantReads(r, map[string]uint64{})
				r.SetPolicy(anyone("any", r.LUNs))
				if pollerEnds {
					c = login(r)
				}
				readOnce(r, c, 0)
				if got := r.Status().Stats[scsi.StatsKey{Disk: "disk0", Host: "any"}]; got == nil {
					r.Error("a host that came back is not counted")
				}
			})
		})
	}
}

func TestRemovedHostIsCountedUntilItsLastCommandEnds(t *testing.T) {
	srptest.Run(t, memfabric.Generous(), config{}, func(r *rig) {
		hold(r, login(r), write(0, 0, block))
		done := make(chan struct{})
		r.Target.SetPolicy(srp.Policy{}, func() { close(done) })
		r.Settle()
		if stats := r.Status().Stats[scsi.StatsKey{Disk: "disk0", Host: "any"}]; stats == nil || stats.InFlight != 1 {
			r.Fatalf("the write that is stuck in the store is not counted: %+v", stats)
		}
		r.Stores[0].ReleaseAll()
		r.Await(done)
		wantReads(r, map[string]uint64{})
	})
}

func TestEveryCauseOfRefusalIsCountedFromZero(t *testing.T) {
	srptest.Run(t, memfabric.Generous(), config{}, func(r *rig) {
		want := []srp.Cause{"ambiguous", "blocked", "limit", "no_rdma_read", "not_allowed", "protocol", "rate", "resources", "wrong_target"}
		if got := slices.Sorted(maps.Keys(r.Status().Refused)); !slices.Equal(got, want) {
			r.Errorf("the causes are %q, want %q", got, want)
		}
	})
}
