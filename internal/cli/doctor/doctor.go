// Package doctor looks for what would keep srptd from serving on this machine,
// and names the command that fixes it. It changes nothing, loads no module and
// opens no disk. It also gathers the bundle that goes with a bug report.
package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/text"
)

// Level is the weight of a finding.
type Level string

// The levels. With a warning srptd serves, though not as well as it could.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Check is the subject of a finding.
type Check string

// The checks, in the order in which they run.
const (
	CheckConfig      Check = "config"
	CheckModules     Check = "modules"
	CheckDevices     Check = "devices"
	CheckPorts       Check = "ports"
	CheckAddresses   Check = "addresses"
	CheckMemlock     Check = "memlock"
	CheckAIO         Check = "io_uring" // the released name of the check of asynchronous I/O
	CheckRival       Check = "ib_srpt"
	CheckDiscovery   Check = "discovery"
	CheckPermissions Check = "permissions"
	CheckPair        Check = "pair"
	CheckDisks       Check = "disks"
	CheckDaemon      Check = "daemon"
)

// Finding is one thing that was looked at.
type Finding struct {
	Check Check  `json:"check"`
	Level Level  `json:"level"`
	Text  string `json:"text"`
	// Fix is a shell command for root, in which words in capitals are to be filled in.
	Fix string `json:"fix"`
}

// Report is the output of `srptd doctor --json`.
type Report struct {
	Failures int       `json:"failures"`
	Warnings int       `json:"warnings"`
	Findings []Finding `json:"findings"`
}

// Subject is what the machine is meant to run.
type Subject struct {
	// Config is never nil. It holds the defaults if there is no file, or a bad one.
	Config *config.Config
	// File is empty if there is none, and FileErr says what is wrong with it.
	File    string
	FileErr error
	// Daemon is nil if none answers, and DaemonErr says why.
	Daemon    *admin.Status
	DaemonErr error
}

// exam is one run of the checks.
type exam struct {
	Machine
	Subject
	Report
	check Check  // the one that is running
	ports []port // all of the machine's, used or not
}

// Examine runs every check.
func Examine(machine Machine, subject Subject) *Report {
	e := &exam{Machine: machine, Subject: subject}
	e.ports = e.listPorts()
	for _, step := range []struct {
		check Check
		run   func()
	}{
		{CheckConfig, e.checkConfig}, {CheckModules, e.checkModules}, {CheckDevices, e.checkDevices},
		{CheckPorts, e.checkPorts}, {CheckAddresses, e.checkAddresses}, {CheckMemlock, e.checkMemlock},
		{CheckAIO, e.checkAIO}, {CheckRival, e.checkRival}, {CheckDiscovery, e.checkDiscovery},
		{CheckPermissions, e.checkPermissions}, {CheckPair, e.checkPair}, {CheckDisks, e.checkDisks}, {CheckDaemon, e.checkDaemon},
	} {
		e.check = step.check
		step.run()
	}
	return &e.Report
}

func (e *exam) add(level Level, fix, format string, args ...any) {
	e.Findings = append(e.Findings, Finding{Check: e.check, Level: level, Text: fmt.Sprintf(format, args...), Fix: fix})
	switch level {
	case Failure:
		e.Failures++
	case Warning:
		e.Warnings++
	case OK:
	}
}

func (e *exam) ok(format string, args ...any) { e.add(OK, "", format, args...) }

func failureIf(fatal bool) Level {
	if fatal {
		return Failure
	}
	return Warning
}

// Text lays the report out for a person.
func (r *Report) Text() string {
	marks := map[Level]string{OK: "ok", Warning: "WARN", Failure: "FAIL"}
	var out strings.Builder
	for _, f := range r.Findings {
		fmt.Fprintf(&out, "%-4s  %-11s  %s\n", marks[f.Level], f.Check, text.Printable(f.Text))
		if f.Fix != "" {
			fmt.Fprintf(&out, "%19sfix: %s\n", "", text.Printable(f.Fix))
		}
	}
	fmt.Fprintf(&out, "\nfailures: %d, warnings: %d\n", r.Failures, r.Warnings)
	return out.String()
}

var plainWord = regexp.MustCompile(`^[\w/.:][\w/.:@%+=,-]*$`)

// quote makes one word for a shell.
func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return text.ShellWord(word)
}

// editConfig is the fix for a fault that lies in the configuration or the flags.
func (e *exam) editConfig() string {
	if e.File == "" {
		return "srptd serve --help"
	}
	return "editor " + quote(e.File)
}

func (e *exam) path(parts ...string) string { return filepath.Join(e.Root, filepath.Join(parts...)) }

// read returns a file's trimmed text, or "" on any error: many files in sysfs are absent or unreadable on healthy machines.
func (e *exam) read(parts ...string) string {
	data, _ := os.ReadFile(e.path(parts...))
	return strings.TrimSpace(string(data))
}

func (e *exam) list(parts ...string) []string {
	entries, _ := os.ReadDir(e.path(parts...))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (e *exam) exists(parts ...string) bool {
	_, err := os.Stat(e.path(parts...))
	return err == nil
}

func (e *exam) checkConfig() {
	switch {
	case e.FileErr != nil:
		for line := range strings.SplitSeq(e.FileErr.Error(), "\n") {
			e.add(Failure, e.editConfig(), "%s", line)
		}
	case e.File == "":
		e.ok("no file is used, so the defaults are assumed")
	case len(e.Config.Hosts) == 0:
		e.add(Warning, e.editConfig(), "%s has no [[host]], so nobody may log in", e.File)
	default:
		e.ok("%s is valid", e.File)
	}
}

func (e *exam) checkDaemon() {
	switch {
	case e.Daemon != nil:
		e.checkRunningDaemon()
	case e.DaemonErr == nil || errors.Is(e.DaemonErr, admin.ErrNotRunning):
		e.ok("no srptd is running at this socket; permissions and limits were checked for user %d", e.UID)
	case errors.Is(e.DaemonErr, admin.ErrForbidden):
		e.add(Warning, "sudo srptd doctor", "user %d may not ask the daemon, so any problems that it has are not shown", e.UID)
	default:
		e.add(Failure, "journalctl -u srptd", "the daemon does not answer: %v", e.DaemonErr)
	}
}

func (e *exam) checkRunningDaemon() {
	e.ok("srptd %s is running", e.Daemon.Version)
	for _, problem := range e.Daemon.Problems {
		// checkDisks has reported those of the disks.
		ofDisk := func(d admin.Disk) bool { return d.Problem != "" && strings.HasSuffix(problem, d.Problem) }
		if !slices.ContainsFunc(e.Daemon.Disks, ofDisk) {
			e.add(Failure, "srptd status", "%s", strings.TrimSuffix(problem, "; run `srptd doctor`"))
		}
	}
	for _, r := range e.Daemon.Refusals {
		e.add(Warning, "srptd status", "a login from %s was refused: %s", r.Source, r.Reason)
	}
}
