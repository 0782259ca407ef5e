// Package metrics shows the daemon's status to Prometheus. It reads the status at
// each scrape, so commands pay nothing for it.
package metrics

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/srptd/srptd/internal/admin"
)

// statusWait ends a scrape that the daemon does not answer, long after its client has given up.
const statusWait = time.Minute

// Handler serves GET /metrics. The caller limits how many scrapes run at once.
func Handler(status func(context.Context) (admin.Status, error)) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{status}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

// family is a metric name with its labels.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("srptd_"+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("srptd_"+name, help, labels, nil), prometheus.CounterValue}
}

var (
	buildInfo   = gauge("build_info", "Always 1, with the version as a label.", "version")
	problems    = gauge("problems", "Problems that srptd status lists; 0 when healthy.")
	memoryUsed  = gauge("memory_used_bytes", "Memory registered with adapters.")
	memoryLimit = gauge("memory_limit_bytes", "The most memory that may be registered.")
	portActive  = gauge("port_active", "1 if the port's link is active.", "device", "port")

	pairActive     = gauge("pair_active", "1 on the active machine of a pair, otherwise 0.")
	pairPeerUp     = gauge("pair_peer_up", "1 if the other machine of the pair answers.")
	pairPeerActive = gauge("pair_peer_active", "1 if the other machine says that it is active, or changing its role.")

	diskOnline      = gauge("disk_online", "1 if the disk is served, 0 if it answers NOT READY.", "disk")
	diskSize        = gauge("disk_size_bytes", "The size of the disk.", "disk")
	diskFlushFailed = gauge("disk_flush_failed", "1 from a failed flush until the disk is reopened.", "disk")
	diskReserved    = gauge("disk_reserved", "1 if a reservation is held.", "disk")
	hostChannels    = gauge("host_channels", "Open channels of the host.", "host")
	hostPaths       = gauge("host_paths", "Paths of the host that have channels.", "host")
	hostLostPaths   = gauge("host_lost_paths", "Paths of the host that have failed and not come back.", "host")

	logins  = counter("logins_total", "Accepted logins.")
	refused = counter("refused_logins_total", "Refused logins.", "cause")
	stalls  = counter("stalls_total", "Times that work waited for something scarce.", "resource")

	inFlight    = gauge("commands_in_flight", "Commands that have arrived and have no answer yet.", "disk", "host")
	storeWait   = gauge("store_wait_seconds", "How long the oldest request that is in the store has been there.", "disk", "host")
	shareStalls = counter("share_stalls_total", "Times that a command waited for its share of the buffers.", "disk", "host")
	throttled   = counter("throttled_total", "Times that a command waited for max_iops or max_bandwidth.", "disk", "host")
	storeErrors = counter("store_errors_total", "Requests that the store failed.", "disk", "host")
	spent       = counter("command_time_seconds_total", "The time of commands, by where it went.", "disk", "host", "in")
	failed      = counter("failed_commands_total", "Commands whose status was not GOOD, unit attentions included.", "disk", "host", "kind")
	transferred = counter("transferred_bytes_total", "Data moved by commands that succeeded.", "disk", "host", "kind")

	durations = prometheus.NewDesc("srptd_command_duration_seconds", "From a command's arrival to the arrival of its answer.",
		[]string{"disk", "host", "kind"}, nil)
)

type collector struct {
	status func(context.Context) (admin.Status, error)
}

// Describe sends nothing, since which metrics exist depends on the configuration.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), statusWait)
	defer cancel()
	status, err := c.status(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(problems.desc, err)
		return
	}
	s := sink(out)
	s.state(&status)
	s.space(&status)
	s.counters(&status.Counters)
	s.storeErrors(&status)
}

// sink takes the metrics of one scrape.
type sink chan<- prometheus.Metric

func (s sink) put(f family, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(f.desc, err)
	}
	s <- metric
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func (s sink) state(status *admin.Status) {
	s.put(buildInfo, 1, status.Version)
	s.put(problems, float64(len(status.Problems)))
	s.put(memoryUsed, float64(status.Memory.Used))
	s.put(memoryLimit, float64(status.Memory.Limit))
	for _, port := range status.Ports {
		if port.Used {
			s.put(portActive, flag(port.Active), strings.ToValidUTF8(port.Device, "\ufffd"), strconv.Itoa(port.Number))
		}
	}
	if pair := status.Pair; pair != nil {
		s.put(pairActive, flag(pair.Role == admin.RoleActive))
		s.put(pairPeerUp, flag(pair.Peer != admin.RoleUnreachable))
		s.put(pairPeerActive, flag(pair.Peer == admin.RoleActive))
	}
	for _, disk := range status.Disks {
		if disk.State == admin.DiskStandby { // The active machine reports on it.
			continue
		}
		s.put(diskOnline, flag(disk.State == admin.DiskOnline), disk.Name)
		s.put(diskSize, float64(disk.Size), disk.Name)
		s.put(diskFlushFailed, flag(disk.FlushFailed), disk.Name)
		s.put(diskReserved, flag(disk.Reservation != ""), disk.Name)
		s.ceph(disk.Name, disk.Ceph)
	}
	for _, host := range status.Hosts {
		s.put(hostChannels, float64(len(host.Channels)), host.Name)
		s.put(hostPaths, float64(host.Paths), host.Name)
		s.put(hostLostPaths, float64(len(host.LostPaths)), host.Name)
	}
}

func (s sink) counters(c *admin.Counters) {
	s.put(logins, float64(c.Logins))
	for cause, count := range c.Refused {
		s.put(refused, float64(count), cause)
	}
	s.put(stalls, float64(c.Stalls.Buffers), "buffers")
	s.put(stalls, float64(c.Stalls.Memory), "memory")
	s.put(stalls, float64(c.Stalls.SendQueue), "send_queue")
	s.put(stalls, float64(c.Stalls.ReadDepth), "read_depth")
	for _, f := range c.Flows {
		s.put(inFlight, float64(f.InFlight), f.Disk, f.Host)
		s.put(storeWait, float64(f.StoreWait), f.Disk, f.Host)
		s.put(shareStalls, float64(f.ShareStalls), f.Disk, f.Host)
		s.put(throttled, float64(f.Throttled), f.Disk, f.Host)
		s.put(spent, float64(f.Waiting), f.Disk, f.Host, "waiting")
		s.put(spent, float64(f.InStore), f.Disk, f.Host, "store")
		s.put(spent, float64(f.OnFabric), f.Disk, f.Host, "fabric")
		for kind, traffic := range map[string]admin.Traffic{"read": f.Read, "write": f.Write, "flush": f.Flush, "other": f.Other} {
			s.traffic(traffic, c.LatencyBounds, f.Disk, f.Host, kind)
		}
	}
}

// storeErrors has a 0 for each LUN that has had no command, since an alert would
// not see an error that came with the first value of its series.
func (s sink) storeErrors(status *admin.Status) {
	type key struct{ disk, host string }
	counts := map[key]uint64{}
	for _, host := range status.Hosts {
		for _, lun := range host.LUNs {
			counts[key{lun.Disk, host.Name}] = 0
		}
	}
	for _, f := range status.Counters.Flows {
		counts[key{f.Disk, f.Host}] = f.StoreErrors
	}
	for k, count := range counts {
		s.put(storeErrors, float64(count), k.disk, k.host)
	}
}

// traffic turns the status's buckets into Prometheus's, each of which includes those below it.
func (s sink) traffic(t admin.Traffic, bounds []admin.Seconds, labels ...string) {
	s.put(failed, float64(t.Failed), labels...)
	s.put(transferred, float64(t.Bytes), labels...)
	buckets, below := make(map[float64]uint64, len(bounds)), uint64(0)
	for i, bound := range bounds {
		below += t.Latency[i]
		buckets[float64(bound)] = below
	}
	histogram, err := prometheus.NewConstHistogram(durations, t.Commands, float64(t.Time), buckets, labels...)
	if err != nil {
		histogram = prometheus.NewInvalidMetric(durations, err)
	}
	s <- histogram
}
