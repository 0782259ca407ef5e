//go:build guest && rbd

package iscsi

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing/rbd"
	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/tests/internal/cephlab"
	"github.com/srptd/srptd/tests/internal/testcu"
	"github.com/srptd/srptd/tests/iscsi/internal/frontend"
)

// gatewayVariable holds the number, Ceph configuration and image of a gateway's process.
const gatewayVariable = "SRPTD_TEST_GATEWAY"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// beGateway prints a URL, and serves there until its input ends.
func beGateway(t *testing.T, words []string) {
	const lease = 30 * time.Second
	number, err := strconv.Atoi(words[0])
	must(t, err)
	store, err := rbd.Open(rbd.Options{Config: words[1], User: cephlab.User, Pool: cephlab.Pool, Image: words[2]})
	must(t, err)
	member, err := gateway.Join(t.Context(), store.Peers(), gateway.Options{
		Number: number, Lease: lease, Log: logrus.New(), Ports: func() []scsi.PortID { return nil }, Pulse: func() {},
	})
	must(t, err)
	store.SetGate(member.Gate())
	target, cfg := scsitest.New(t, scsitest.Options{Lanes: 2, Threads: true}), scsitest.Config("disk", store)
	cfg.Reservations, cfg.MaxAge, cfg.Writeback = member, lease, true
	server, err := frontend.Listen(t.Context(), target, scsitest.LUNs(target.Disk("disk", cfg)))
	must(t, err)
	fmt.Println(server.URLs(0)[number]) // Each portal is another target port.
	_, _ = io.Copy(io.Discard, os.Stdin)
	must(t, server.Close())
	must(t, member.Resign())
}

func startGateway(t *testing.T, number int, config, image string) (url string) {
	t.Helper()
	cmd := exec.Command(os.Args[0], "-test.run=^TestLibiscsiOverTwoCephGateways$")
	cmd.Env, cmd.Stderr = []string{fmt.Sprintf("%s=%d %s %s", gatewayVariable, number, config, image)}, os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	pipe, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	out := bufio.NewReader(pipe)
	t.Cleanup(func() {
		must(t, in.Close())
		rest, _ := io.ReadAll(out)
		if err := cmd.Wait(); err != nil {
			t.Errorf("gateway %d: %v\n%s", number, err, rest)
		}
	})
	url, err = out.ReadString('\n')
	must(t, err)
	return strings.TrimSpace(url)
}

// suites lists the tool's SCSI suites, first those that depend most on the gateways.
func suites(t *testing.T) []string {
	names := []string{"SCSI.Reserve6", "SCSI.ProutReserve", "SCSI.ProutPreempt", "SCSI.MultipathIO.Simple,SCSI.MultipathIO.Reset"}
	if testing.Short() {
		return names
	}
	// The whole suite expects a block to be zero that it has not zeroed, so it comes first, on an unused image.
	names = append([]string{"SCSI.MultipathIO"}, names[:len(names)-1]...)
	all, err := exec.CommandContext(t.Context(), "iscsi-test-cu", "--list").Output()
	must(t, err)
	for name := range strings.FieldsSeq(string(all)) {
		if strings.HasPrefix(name, "SCSI.") && strings.Count(name, ".") == 1 && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func TestLibiscsiOverTwoCephGateways(t *testing.T) {
	if words := strings.Fields(os.Getenv(gatewayVariable)); len(words) != 0 {
		beGateway(t, words)
		return
	}
	// The tool sends one command at a time, so several run at once, each on an image of its own.
	images, least := 6, 170
	if testing.Short() {
		images, least = 2, 23
	}
	var (
		cluster, waiting = cephlab.New(t), suites(t)
		mu               sync.Mutex
		results          testcu.Results
		running          sync.WaitGroup
	)
	next := func(done testcu.Results) (suite string) {
		mu.Lock()
		defer mu.Unlock()
		results = append(results, done...)
		if len(waiting) != 0 {
			suite, waiting = waiting[0], waiting[1:]
		}
		return suite
	}
	for i := range images {
		running.Go(func() {
			t.Run(fmt.Sprint("image", i), func(t *testing.T) {
				image := cluster.Image(t, testcu.DiskSize)
				a, b := startGateway(t, 0, cluster.Config, image), startGateway(t, 1, cluster.Config, image)
				for suite := next(nil); suite != ""; {
					suite = next(compareWithFile(t, testcu.Run(t, suite, a, b)))
				}
			})
		})
	}
	running.Wait()
	t.Logf("in all: %v\nfailed: %v\nskipped: %v", results, results.Names(testcu.Failed), results.Names(testcu.Skipped))
	if passed := len(results.Names(testcu.Passed)); passed < least {
		t.Errorf("%d tests pass, want at least %d", passed, least)
	}
}

// compareWithFile requires that each failure is also one on a file.
func compareWithFile(t *testing.T, results testcu.Results) testcu.Results {
	for _, r := range results {
		if r.Verdict != testcu.Failed {
			continue
		}
		if onFile := testcu.Run(t, "SCSI."+r.Name, serve(t, file(t), false)...); onFile[0].Verdict != testcu.Failed {
			t.Errorf("%s fails, and on a file has %s:\n%s", r.Name, onFile[0].Verdict, r.Output[max(0, len(r.Output)-1500):])
		}
	}
	return results
}
