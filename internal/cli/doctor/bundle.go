package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/srptd/srptd/internal/admin"
)

const (
	bundleHeading = "srptd bundle, format 1"
	logLines      = 2000
)

// A section is one part of a bundle. What it gathered before an error is kept.
type section struct {
	title  string
	gather func(context.Context) (string, error)
}

// Bundle describes the machine, the daemon and their recent logs for a bug report,
// without secrets. A part that cannot be had says why. So does one that is not ready
// when ctx ends: a hung adapter or file system can block any read.
func Bundle(ctx context.Context, machine Machine, subject Subject, version string) string {
	e := &exam{Machine: machine, Subject: subject}
	sections := []section{
		{"system", e.describeSystem},
		{"doctor", func(context.Context) (string, error) { return Examine(machine, subject).Text(), nil }},
		{"adapters", e.describeAdapters},
		{"adapter limits", e.describeLimits},
		{"configuration", e.describeConfig},
		{"status", e.describeStatus},
		{"processes", e.describeProcesses},
		{"srptd's log", daemonLog},
		{"kernel's log", kernelLog},
	}
	texts := make([]chan string, len(sections))
	for i, s := range sections {
		texts[i] = make(chan string, 1)
		go func() {
			text, err := s.gather(ctx)
			if err != nil {
				text += fmt.Sprintf("not available: %v\n", err)
			}
			texts[i] <- text
		}()
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s\n%s\n%s\n", bundleHeading, version, time.Now().Format(time.RFC3339))
	for i, s := range sections {
		fmt.Fprintf(&out, "\n== %s ==\n%s", s.title, await(ctx, texts[i]))
	}
	return newCensor(subject).clean(out.String())
}

// await prefers a text that is ready to a context that has ended.
func await(ctx context.Context, text <-chan string) string {
	select {
	case ready := <-text:
		return ready
	case <-ctx.Done():
	}
	if len(text) > 0 {
		return <-text
	}
	return "not available: reading it did not finish in time\n"
}

// describeConfig shows the settings as they were understood. The files themselves
// are never copied, since their comments and mistakes can hold anything.
func (e *exam) describeConfig(context.Context) (string, error) {
	if e.FileErr != nil {
		return "", fmt.Errorf("%s has mistakes", e.File)
	}
	text, err := json.MarshalIndent(e.Config, "", "  ")
	if e.File == "" {
		return "No file is used; these are the defaults, and not the daemon's flags.\n" + string(text) + "\n", err
	}
	return string(text) + "\n", err
}

func (e *exam) describeStatus(context.Context) (string, error) {
	if e.Daemon == nil {
		return "", e.DaemonErr
	}
	status := *e.Daemon
	status.Disks = make([]admin.Disk, len(e.Daemon.Disks))
	for i, disk := range e.Daemon.Disks {
		status.Disks[i] = disk
		status.Disks[i].Registrations = []admin.Registration{}
		for _, r := range disk.Registrations {
			r.Key = removed
			status.Disks[i].Registrations = append(status.Disks[i].Registrations, r)
		}
	}
	text, err := json.MarshalIndent(status, "", "  ")
	return string(text) + "\n", err
}

func daemonLog(ctx context.Context) (string, error) {
	// The first two matches are the program, under any unit; the others are systemd's words about it.
	out, err := output(ctx, "journalctl", "--no-pager", "--output=short-iso-precise", fmt.Sprint("--lines=", logLines),
		"SYSLOG_IDENTIFIER=srptd", "+", "_COMM=srptd", "+", "UNIT=srptd.service", "+", "UNIT=srptd-connect.service")
	return withoutMemory(out), err
}

// fabricMessage matches the kernel's messages about adapters, SRP and disks.
var fabricMessage = regexp.MustCompile(`(?i)infiniband|rdma|\bib_|\biw_|mlx|mthca|hfi1|\bqib|bnxt|\bqed|cxgb|\brxe|\bsiw|` +
	`srp|scsi|\bsd \d|I/O error|DMAR|AMD-Vi|\bAER\b|out of memory|blocked for more than`)

func kernelLog(ctx context.Context) (string, error) {
	out, err := output(ctx, "dmesg", "--time-format=iso")
	if err != nil {
		return out, err
	}
	var lines []string
	for line := range strings.Lines(out) {
		if fabricMessage.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(0, len(lines)-logLines):], ""), nil
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	return string(out), err
}
