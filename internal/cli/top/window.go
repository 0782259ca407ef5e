// Package top shows a running daemon's traffic, from the differences between its counters.
package top

import (
	"math"

	"github.com/srptd/srptd/internal/admin"
)

// historyLength is the number of intervals that graphs can show.
const historyLength = 240

// load is what some commands did in one interval.
type load struct {
	seconds                  float64
	commands, failed         float64
	readBytes, writtenBytes  float64
	took                     float64         // The sum of the latencies of the commands that ended.
	inStore, onFabric, queue float64         // Seconds in the store, on the fabric and waiting.
	inFlight                 int             // At the interval's end.
	storeWait                admin.Seconds   // Of the oldest request in the store, at the interval's end.
	latency                  []float64       // Commands in each bucket.
	bounds                   []admin.Seconds // The upper bounds of all buckets but the last.
}

func (l *load) iops() float64       { return l.commands / l.seconds }
func (l *load) throughput() float64 { return (l.readBytes + l.writtenBytes) / l.seconds }

// depth is the mean number of commands in flight, by Little's law.
func (l *load) depth() float64 { return l.took / l.seconds }

// percentile interpolates within a bucket. It is NaN if no command ended.
func (l *load) percentile(p float64) float64 {
	var total, low float64
	for _, count := range l.latency {
		total += count
	}
	rank := total * p / 100
	for i, count := range l.latency {
		high := low // The last bucket has no upper bound.
		if i < len(l.bounds) {
			high = float64(l.bounds[i])
		}
		if count > 0 && rank <= count {
			return low + (high-low)*rank/count
		}
		rank, low = rank-count, high
	}
	return math.NaN()
}

// gain is the growth of a counter. One that has fallen began again from zero, because
// its disk or host was removed and added.
func gain[N uint64 | admin.Seconds](now, before N) float64 {
	if now < before {
		return float64(now)
	}
	return float64(now - before)
}

func (l *load) add(now, before *admin.Flow) {
	l.readBytes += gain(now.Read.Bytes, before.Read.Bytes)
	l.writtenBytes += gain(now.Write.Bytes, before.Write.Bytes)
	l.inStore += gain(now.InStore, before.InStore)
	l.onFabric += gain(now.OnFabric, before.OnFabric)
	l.queue += gain(now.Waiting, before.Waiting)
	l.inFlight += now.InFlight
	l.storeWait = max(l.storeWait, now.StoreWait)
	l.addTraffic(now.Read, before.Read)
	l.addTraffic(now.Write, before.Write)
	l.addTraffic(now.Flush, before.Flush)
	l.addTraffic(now.Other, before.Other)
}

func (l *load) addTraffic(now, before admin.Traffic) {
	l.commands += gain(now.Commands, before.Commands)
	l.failed += gain(now.Failed, before.Failed)
	l.took += gain(now.Time, before.Time)
	for i, count := range now.Latency[:min(len(now.Latency), len(l.latency))] {
		var earlier uint64
		if i < len(before.Latency) {
			earlier = before.Latency[i]
		}
		l.latency[i] += gain(count, earlier)
	}
}

// series is a disk, a host or the whole target over time.
type series struct {
	name string
	// note is a state that is worth a word, such as "offline".
	note    string
	last    load
	history []point // The oldest first.
}

type point struct {
	iops, throughput, p99 float64
	inFlight              int
}

// hungStore is how long a request may be in a store before that counts as stuck.
const hungStore admin.Seconds = 10

// stuck reports whether a store hangs, or commands were in flight for a whole interval
// in which none ended. A path checker's commands go on ending while a store hangs.
func (s *series) stuck() bool {
	if s.last.storeWait >= hungStore {
		return true
	}
	n := len(s.history)
	return n >= 2 && s.history[n-2].inFlight > 0 && s.history[n-1].iops == 0 && s.last.inFlight > 0
}

func (s *series) record() {
	s.history = append(s.history[max(0, len(s.history)-historyLength+1):], point{s.last.iops(), s.last.throughput(), s.last.percentile(99), s.last.inFlight})
}

// window holds all that the screen shows.
type window struct {
	status *admin.Status // The latest, or nil.
	// measured is false until two statuses have come from one run of the daemon.
	measured     bool
	total        series
	disks, hosts []*series
	// The stalls in the last interval.
	bufferStalls, fabricStalls float64
}

// advance takes the next status.
func (w *window) advance(now *admin.Status) {
	before := w.status
	w.status = now
	w.measured = before != nil && now.Started.Equal(before.Started) && now.Uptime > before.Uptime
	if !w.measured {
		// Compared with itself a second earlier, the status gives rates of zero.
		before = &admin.Status{Uptime: now.Uptime - 1, Counters: now.Counters}
	}
	w.list(now)
	disks, hosts := index(w.disks), index(w.hosts)
	all := append(append([]*series{&w.total}, w.disks...), w.hosts...)
	bounds := now.Counters.LatencyBounds
	for _, s := range all {
		s.last = load{seconds: float64(now.Uptime - before.Uptime), bounds: bounds, latency: make([]float64, len(bounds)+1)}
	}
	w.addFlows(&now.Counters, &before.Counters, disks, hosts)
	if w.measured {
		for _, s := range all {
			s.record()
		}
	}
}

// list makes a series for each disk and host of the status. Those seen before keep their history.
func (w *window) list(now *admin.Status) {
	keep := func(known map[string]*series, name, note string) *series {
		s := known[name]
		if s == nil {
			s = &series{name: name}
		}
		s.note = note
		return s
	}
	disks, hosts := index(w.disks), index(w.hosts)
	w.disks, w.hosts = nil, nil
	for _, disk := range now.Disks {
		note := ""
		if disk.State != admin.DiskOnline {
			note = string(disk.State)
		}
		w.disks = append(w.disks, keep(disks, disk.Name, note))
	}
	for _, host := range now.Hosts {
		note := ""
		if host.Blocked {
			note = "blocked"
		} else if len(host.Channels) == 0 {
			note = "not connected"
		}
		w.hosts = append(w.hosts, keep(hosts, host.Name, note))
	}
}

func index(list []*series) map[string]*series {
	named := make(map[string]*series, len(list))
	for _, s := range list {
		named[s.name] = s
	}
	return named
}

func (w *window) addFlows(now, before *admin.Counters, disks, hosts map[string]*series) {
	type key struct{ disk, host string }
	earlier := map[key]admin.Flow{}
	for _, flow := range before.Flows {
		earlier[key{flow.Disk, flow.Host}] = flow
	}
	w.bufferStalls = gain(now.Stalls.Buffers, before.Stalls.Buffers) + gain(now.Stalls.Memory, before.Stalls.Memory)
	w.fabricStalls = gain(now.Stalls.SendQueue, before.Stalls.SendQueue) + gain(now.Stalls.ReadDepth, before.Stalls.ReadDepth)
	for _, flow := range now.Flows {
		previous := earlier[key{flow.Disk, flow.Host}]
		w.bufferStalls += gain(flow.ShareStalls, previous.ShareStalls)
		for _, s := range []*series{&w.total, disks[flow.Disk], hosts[flow.Host]} {
			if s != nil {
				s.last.add(&flow, &previous)
			}
		}
	}
}
