package metrics_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/metrics"
)

const (
	alerts         = "../../../packaging/alerts.yml"
	alertTests     = "../../../packaging/alerts_test.yml"
	longAlertTests = "../../../packaging/alerts_days_test.yml"
)

// example has every kind of metric, for one disk and host of that name.
func example(name string) admin.Status {
	idle := admin.Traffic{Latency: make([]uint64, 3)}
	return admin.Status{
		Version: "1.2.3", Problems: []string{"one", "two"}, Memory: admin.Memory{Used: 5, Limit: 6},
		Ports: []admin.Port{{Device: name, Number: 1, Used: true, Active: true}, {Device: "unused", Number: 1}},
		Disks: []admin.Disk{{Name: name, State: admin.DiskBusy, Size: 512, FlushFailed: true, Allocated: new(int64(256)), Ceph: &admin.Ceph{Health: "HEALTH_WARN", Fences: 13}}},
		Space: []admin.Space{
			{Kind: "lvm", Name: name, Measured: true, Age: 3, Allocated: 90, Free: 10, Promised: 400, Claimable: 300, MetadataUsed: 0.5, Low: true},
			{Kind: "zfs", Name: name, Age: 20},
		},
		Hosts: []admin.Host{{Name: name, Channels: make([]admin.Channel, 3)}},
		Pair:  &admin.Pair{Role: admin.RoleActive, Peer: admin.RoleStandby},
		Counters: admin.Counters{
			Logins: 7, Refused: map[string]uint64{"blocked": 8}, Stalls: admin.Stalls{Buffers: 1, Memory: 2, SendQueue: 3, ReadDepth: 4},
			LatencyBounds: []admin.Seconds{0.5, 1},
			Flows: []admin.Flow{{
				Disk: name, Host: name, Write: idle, Flush: idle, Other: idle, Waiting: 1, InStore: 2, OnFabric: 3, InFlight: 9, StoreErrors: 10, ShareStalls: 11, Throttled: 12, StoreWait: 14,
				Read: admin.Traffic{Commands: 7, Failed: 1, Bytes: 4096, Time: 6, Latency: []uint64{1, 2, 4}},
			}},
		},
	}
}

func request(status admin.Status, err error) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler := metrics.Handler(func(context.Context) (admin.Status, error) { return status, err })
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response
}

// scrape returns the page, and srptd's own metrics as Prometheus reads them.
func scrape(t *testing.T, status admin.Status) (string, map[string]*dto.MetricFamily) {
	t.Helper()
	response := request(status, nil)
	page := response.Body.String()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	if err != nil || response.Code != http.StatusOK {
		t.Fatalf("status %d, %v:\n%s", response.Code, err, page)
	}
	for name := range families {
		if !strings.HasPrefix(name, "srptd_") {
			delete(families, name)
		}
	}
	return page, families
}

func TestValues(t *testing.T) {
	page, _ := scrape(t, example("a"))
	for want := range strings.Lines(`build_info{version="1.2.3"} 1
problems 2
memory_used_bytes 5
memory_limit_bytes 6
port_active{device="a",port="1"} 1
pair_active 1
pair_peer_up 1
pair_peer_active 0
disk_online{disk="a"} 0
disk_size_bytes{disk="a"} 512
disk_flush_failed{disk="a"} 1
disk_reserved{disk="a"} 0
disk_allocated_bytes{disk="a"} 256
space_allocated_bytes{kind="lvm",name="a"} 90
space_free_bytes{kind="lvm",name="a"} 10
space_promised_bytes{kind="lvm",name="a"} 400
space_claimable_bytes{kind="lvm",name="a"} 300
space_metadata_used_ratio{kind="lvm",name="a"} 0.5
space_low{kind="lvm",name="a"} 1
space_age_seconds{kind="lvm",name="a"} 3
space_age_seconds{kind="zfs",name="a"} 20
host_channels{host="a"} 3
logins_total 7
refused_logins_total{cause="blocked"} 8
stalls_total{resource="buffers"} 1
stalls_total{resource="memory"} 2
stalls_total{resource="send_queue"} 3
stalls_total{resource="read_depth"} 4
commands_in_flight{disk="a",host="a"} 9
store_errors_total{disk="a",host="a"} 10
store_wait_seconds{disk="a",host="a"} 14
ceph_health{disk="a"} 1
ceph_writable{disk="a"} 0
ceph_fences_total{disk="a"} 13
share_stalls_total{disk="a",host="a"} 11
throttled_total{disk="a",host="a"} 12
command_time_seconds_total{disk="a",host="a",in="waiting"} 1
command_time_seconds_total{disk="a",host="a",in="store"} 2
command_time_seconds_total{disk="a",host="a",in="fabric"} 3
failed_commands_total{disk="a",host="a",kind="read"} 1
transferred_bytes_total{disk="a",host="a",kind="read"} 4096
command_duration_seconds_bucket{disk="a",host="a",kind="read",le="0.5"} 1
command_duration_seconds_bucket{disk="a",host="a",kind="read",le="1"} 3
command_duration_seconds_bucket{disk="a",host="a",kind="read",le="+Inf"} 7
command_duration_seconds_sum{disk="a",host="a",kind="read"} 6
`) {
		if !strings.Contains(page, "\nsrptd_"+want) {
			t.Errorf("missing: srptd_%s", want)
		}
	}
	if strings.Contains(page, `"unused"`) {
		t.Error("a port that is not used has a metric")
	}
	if strings.Count(page, `kind="zfs"`) != 1 {
		t.Error("a pool that has not been measured has figures")
	}
}

// Prometheus's increase() cannot see the first value of a series.
func TestStoreErrorsAreCountedFromZero(t *testing.T) {
	status := example("a")
	status.Hosts[0].LUNs = []admin.LUN{{Disk: "a"}, {LUN: 1, Disk: "idle"}}
	page, _ := scrape(t, status)
	for _, want := range []string{`{disk="a",host="a"} 10`, `{disk="idle",host="a"} 0`} {
		if !strings.Contains(page, "\nsrptd_store_errors_total"+want+"\n") {
			t.Errorf("missing: %s", want)
		}
	}
}

// A 0 that later became the image's real count would look like new fences.
func TestAStandbysDisksRaiseNoAlert(t *testing.T) {
	status := admin.Status{Pair: &admin.Pair{Role: admin.RoleStandby, Peer: admin.RoleUnreachable}, Disks: []admin.Disk{{Name: "a", State: admin.DiskStandby}}}
	if page, _ := scrape(t, status); strings.Contains(page, "srptd_disk_online") || !strings.Contains(page, "srptd_pair_peer_up 0") || !strings.Contains(page, "srptd_pair_active 0") {
		t.Error(page)
	}
}

func TestFencesAreLeftOutUntilTheyAreKnown(t *testing.T) {
	status := example("a")
	for want, ceph := range map[bool]admin.Ceph{false: {}, true: {Gateways: []admin.Gateway{{State: admin.GatewaySelf}}}} {
		status.Disks[0].Ceph = &ceph
		if page, _ := scrape(t, status); strings.Contains(page, "srptd_ceph_fences_total") != want {
			t.Errorf("with the gateways %v, the counter is there: %t", ceph.Gateways, !want)
		}
	}
}

func TestEveryAlertHasATest(t *testing.T) {
	tests := read(t, alertTests)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, alerts), -1) {
		if !strings.Contains(tests, `alertname="`+alert[1]+`"`) {
			t.Errorf("no test makes %s fire", alert[1])
		}
	}
}

func TestNamesStayText(t *testing.T) {
	_, clean := scrape(t, example("a"))
	for _, name := range []string{"a\"} 1\nsrptd_forged 1\n#", `back\slash\`, "ü\x1b[2J"} {
		_, families := scrape(t, example(name))
		if len(families) != len(clean) {
			t.Fatalf("%q gave %d metrics, want %d", name, len(families), len(clean))
		}
		for _, family := range []string{"srptd_port_active", "srptd_disk_online", "srptd_host_channels", "srptd_command_duration_seconds"} {
			if got := families[family].GetMetric()[0].GetLabel()[0].GetValue(); got != name {
				t.Errorf("%s has the label %q, want %q", family, got, name)
			}
		}
	}
}

func TestAFailedStatusFailsTheScrape(t *testing.T) {
	if response := request(admin.Status{}, errors.New("stopping")); response.Code != http.StatusInternalServerError {
		t.Errorf("status %d:\n%s", response.Code, response.Body)
	}
}

func TestPromtoolAccepts(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if cache, _ := os.UserCacheDir(); err != nil {
		promtool, err = exec.LookPath(filepath.Join(cache, "srptd/tools/promtool"))
		if err != nil {
			t.Fatal("promtool is missing; run `make deps`")
		}
	}
	page, _ := scrape(t, example("a"))
	for _, args := range [][]string{{"check", "metrics"}, {"check", "rules", alerts}, {"test", "rules", alertTests, longAlertTests}} {
		cmd := exec.CommandContext(t.Context(), promtool, args...)
		cmd.Stdin = strings.NewReader(page)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestRulesAndDocsNameOnlyWhatExists(t *testing.T) {
	page, _ := scrape(t, example("a"))
	for _, path := range []string{alerts, "../../../docs/monitoring.md"} {
		uses := regexp.MustCompile(`(srptd_\w+)(?:\{(\w+="\w+")\})?`).FindAllStringSubmatch(read(t, path), -1)
		if len(uses) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, use := range uses {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + use[1] + `[{ ].*` + use[2]).MatchString(page) {
				t.Errorf("%s names %s, which does not exist", path, use[0])
			}
		}
	}
}

func TestDocsListEveryMetricWithItsLabels(t *testing.T) {
	docs := read(t, "../../../docs/monitoring.md")
	_, families := scrape(t, example("a"))
	for name, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, "`"+label.GetName()+"`")
		}
		slices.Sort(labels)
		if row := strings.TrimSpace("| `"+name+"` | "+strings.Join(labels, ", ")) + " |"; !strings.Contains(docs, row) {
			t.Errorf("the docs lack the row %s", row)
		}
	}
}
