//go:build hardware || guest

package hardware

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/tests/internal/imitate"
)

// check runs every test on one add_target line.
func (g *target) check(t *testing.T, line string) {
	g.step(t, "ib_srp", func(t *testing.T) {
		disk := g.login(t, line)
		g.step(t, "verify", func(t *testing.T) { g.checkVerify(t, disk) })
		g.step(t, "reset and restart under load", func(t *testing.T) { g.checkRecovery(t, disk) })
	})
	for _, profile := range []initiator.Profile{initiator.Windows(), initiator.IPXE()} {
		g.step(t, profile.Name+" profile", func(t *testing.T) { g.checkProfile(t, line, profile) })
	}
}

func (g *target) step(t *testing.T, name string, test func(*testing.T)) {
	must(t, g.ctx.Err())
	t.Run(name, test)
}

func (g *target) checkVerify(t *testing.T, disk string) {
	before := g.status(t)
	// Writes of up to 8 KiB are immediate data, and the rest need RDMA READ.
	must(t, g.startFio(t, disk, "--bssplit=512/10:4k/30:8k/20:64k/25:256k/10:1m/5", "--iodepth=32").wait())
	after := g.status(t)
	if after.Counters.Logins != before.Counters.Logins {
		t.Error("a channel broke, and the host had to log in again; see dmesg")
	}
	for _, c := range after.Hosts[0].Channels {
		t.Logf("read depths %s, %d credits, immediate data %t", c.Granted, c.Credits, c.Immediate)
	}
}

func (g *target) checkRecovery(t *testing.T, disk string) {
	writes := func() (n uint64) {
		for _, flow := range g.status(t).Counters.Flows {
			n += flow.Write.Commands
		}
		return n
	}
	awaitWrites := func(what string) {
		goal := writes() + 16
		eventually(g.ctx, t, "writes "+what, func() bool { return writes() >= goal })
	}
	load := g.startFio(t, disk, "--bssplit=4k/70:32k/30", "--iodepth=8", "--verify_backlog=16", "--time_based", "--runtime=1h")
	awaitWrites("to begin")
	g.command(t, "sg_reset", "--device", "--no-esc", disk)
	awaitWrites("after a LUN reset")
	g.stop(t)
	g.start(t)
	awaitWrites("after a restart")
	must(t, load.interrupt())
}

func (g *target) checkProfile(t *testing.T, line string, profile initiator.Profile) {
	ctx, cancel := context.WithTimeout(g.ctx, patience)
	defer cancel()
	channel, err := imitate.Login(ctx, line, initiator.Options{Profile: profile})
	must(t, err)
	defer channel.Close()
	t.Logf("read depths asked %+v, granted %+v", profile.Depths, channel.Grant().Depths)
	must(t, imitate.CheckData(ctx, channel, g.file("image")))
}

// fio is a job that writes checksummed blocks and reads them back.
type fio struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

func (g *target) startFio(t *testing.T, disk string, args ...string) *fio {
	t.Helper()
	ctx, cancel := context.WithTimeout(g.ctx, 3*patience)
	f := &fio{cmd: exec.CommandContext(ctx, "fio", slices.Concat([]string{
		"--output-format=json", "--eta=never", "--max-jobs=64", "--name=verify", "--thread", "--clocksource=clock_gettime",
		"--filename=" + disk, "--allow_file_create=0", fmt.Sprint("--size=", g.verify), "--ioengine=libaio", "--direct=1",
		"--disk_util=0", "--rw=randwrite", "--verify=xxhash", "--verify_fatal=1", "--verify_state_save=0",
	}, args)...)}
	f.cmd.Stdout, f.cmd.Stderr, f.cmd.Dir = &f.stdout, &f.stderr, g.dir
	f.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	t.Cleanup(func() {
		cancel()
		_ = f.cmd.Wait() // for a test that failed before it waited
	})
	must(t, f.cmd.Start())
	return f
}

func (f *fio) wait() error { return errors.Join(f.cmd.Wait(), f.verdict()) }

func (f *fio) interrupt() error {
	err := f.cmd.Process.Signal(os.Interrupt)
	_ = f.cmd.Wait() // the status tells only of the signal
	return errors.Join(err, f.verdict())
}

func (f *fio) verdict() error {
	var report struct {
		Jobs []struct {
			Error int
			Read  struct {
				Bytes int64 `json:"io_bytes"`
			}
		}
	}
	out := f.stdout.String()
	err := json.Unmarshal([]byte(out[max(0, strings.Index(out, "{")):]), &report) // notes can precede it
	if err != nil || len(report.Jobs) != 1 || report.Jobs[0].Error != 0 || report.Jobs[0].Read.Bytes == 0 {
		return fmt.Errorf("fio failed or verified nothing: %+v\n%s", report.Jobs, f.stderr.String())
	}
	return nil
}
