package daemon

import (
	"cmp"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

func seconds(d time.Duration) admin.Seconds { return admin.Seconds(d.Seconds()) }

func countersOf(target *srp.Status) admin.Counters {
	stalls := target.Stalls
	counters := admin.Counters{
		Logins: target.Logins, Refused: map[string]uint64{}, Flows: []admin.Flow{},
		Stalls: admin.Stalls{Buffers: stalls.Buffers, Memory: stalls.PoolFull, SendQueue: stalls.SendQueue, ReadDepth: stalls.ReadDepth},
	}
	for cause, count := range target.Refused {
		counters.Refused[string(cause)] = count
	}
	for bucket := range len(scsi.Traffic{}.Latency) - 1 {
		counters.LatencyBounds = append(counters.LatencyBounds, seconds(scsi.LatencyBound(bucket)))
	}
	for key, stats := range target.Stats {
		traffic := func(kind scsi.Kind) admin.Traffic {
			t := &stats.Traffic[kind]
			return admin.Traffic{Commands: t.Commands, Failed: t.Failed, Bytes: t.Bytes, Time: seconds(t.Time), Latency: t.Latency[:]}
		}
		counters.Flows = append(counters.Flows, admin.Flow{
			Disk: key.Disk, Host: key.Host,
			Read: traffic(scsi.KindRead), Write: traffic(scsi.KindWrite), Flush: traffic(scsi.KindFlush), Other: traffic(scsi.KindOther),
			Waiting: seconds(stats.Spent[scsi.SpentWaiting]), InStore: seconds(stats.Spent[scsi.SpentInStore]), OnFabric: seconds(stats.Spent[scsi.SpentOnFabric]),
			ShareStalls: stats.Stalls, Throttled: stats.Throttled, StoreErrors: stats.StoreErrors, InFlight: stats.InFlight,
			StoreWait: seconds(stats.Overdue),
		})
	}
	slices.SortFunc(counters.Flows, func(a, b admin.Flow) int { return cmp.Or(cmp.Compare(a.Disk, b.Disk), cmp.Compare(a.Host, b.Host)) })
	return counters
}
