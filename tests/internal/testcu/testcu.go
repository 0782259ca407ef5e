// Package testcu runs libiscsi's iscsi-test-cu and judges what it prints. The tool
// counts a skipped test as passed; this package does not.
package testcu

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// DiskSize suits the tool. From 1 GiB, the end of a disk is out of reach of READ(6).
const DiskSize = 512 << 20

var record = flag.String("record", "", "write the list of passing libiscsi tests to this `file`")

// Verdict is the outcome of one of the tool's tests.
type Verdict string

// The outcomes. A test that both skips and fails has failed.
const (
	Passed  Verdict = "passed"
	Skipped Verdict = "skipped"
	Failed  Verdict = "failed"
)

// Result is one test, named Suite.Test.
type Result struct {
	Name    string
	Verdict Verdict
	Output  string
}

// Results are in the order in which the tests ran.
type Results []Result

// Run runs the tests that pattern names, destructive ones included, on paths to one disk.
func Run(t *testing.T, pattern string, paths ...string) Results {
	t.Helper()
	// Some skips are only announced with --Verbose-scsi.
	args := append([]string{"--dataloss", "--verbose", "--Verbose-scsi", "--test=" + pattern}, paths...)
	tool := exec.CommandContext(t.Context(), "iscsi-test-cu", args...)
	tool.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // it would reconnect for ever
	// A pipe would wake this process for each line, which is costly under emulation.
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	tool.Stdout, tool.Stderr = log, log
	err = tool.Run()
	if exit := (*exec.ExitError)(nil); err != nil && !errors.As(err, &exit) {
		t.Fatalf("run iscsi-test-cu, which is in the package libiscsi-bin: %v", err)
	}
	output, readErr := os.ReadFile(log.Name())
	if readErr != nil {
		t.Fatal(readErr)
	}
	results, parseErr := Parse(string(output))
	if parseErr != nil {
		t.Fatalf("iscsi-test-cu: %v (%v); it ended with:\n%s", parseErr, err, tail(string(output)))
	}
	t.Logf("%s: %v", pattern, results)
	return results
}

var (
	heading = regexp.MustCompile(`(?m)^(?:Suite: (\S+)|  Test: (\S+) \.\.\.|Run Summary:)`)
	failure = regexp.MustCompile(`FAILED\n +1\. `)
	summary = regexp.MustCompile(`(?m)^ +tests +(\d+) +\d+ +\d+ +(\d+)`)
)

// Parse reads the tool's output, and checks it against the tool's own totals.
func Parse(output string) (Results, error) {
	var results Results
	suite, headings := "", heading.FindAllStringSubmatchIndex(output, -1)
	for i, at := range headings {
		if at[2] >= 0 {
			suite = output[at[2]:at[3]]
		} else if at[4] >= 0 && i+1 < len(headings) {
			text := output[at[1]:headings[i+1][0]]
			results = append(results, Result{Name: suite + "." + output[at[4]:at[5]], Verdict: judge(text), Output: text})
		}
	}
	totals := summary.FindStringSubmatch(output)
	if totals == nil {
		return nil, errors.New("the output has no summary")
	}
	if failed := len(results.Names(Failed)); totals[1] != strconv.Itoa(len(results)) || totals[2] != strconv.Itoa(failed) {
		return nil, fmt.Errorf("found %d tests and %d failures, but the summary has %s and %s", len(results), failed, totals[1], totals[2])
	}
	return results, nil
}

func judge(text string) Verdict {
	switch {
	case failure.MatchString(text):
		return Failed
	case strings.Contains(text, "[SKIPPED]"), strings.HasPrefix(strings.TrimSpace(text), "passed"): // a few skip without a word
		return Skipped
	default:
		return Passed
	}
}

// PhysicalBlockTests names the tests that skip unless a physical block holds several
// logical ones. The rest cannot all run on such a disk: there GetLBAStatus.UnmapSingle
// asks about one block and expects to hear about another.
const PhysicalBlockTests = "SCSI.*.UnmapUnaligned,SCSI.*.InvalidDataOutSize"

// RemovableTests names the tests that need a removable disk. Give them one path:
// they do not expect the unit attention that a load raises on another.
const RemovableTests = "SCSI.NoMedia,SCSI.PreventAllow,SCSI.StartStopUnit"

// With returns the results with those of a run on another disk in place of skips.
func (rs Results) With(other Results) Results {
	rs = slices.Clone(rs)
	for _, r := range other {
		at := slices.IndexFunc(rs, func(old Result) bool { return old.Name == r.Name })
		if rs[at].Verdict == Skipped || r.Verdict == Failed {
			rs[at] = r
		}
	}
	return rs
}

// Names returns the tests with that verdict.
func (rs Results) Names(verdict Verdict) []string {
	var names []string
	for _, r := range rs {
		if r.Verdict == verdict {
			names = append(names, r.Name)
		}
	}
	return names
}

func (rs Results) String() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", len(rs.Names(Passed)), len(rs.Names(Failed)), len(rs.Names(Skipped)))
}

// Expectation is what a run must achieve.
type Expectation struct {
	AtLeast int
	// List is a file of the tests that must pass, one to a line.
	List string
	// MayFail names the tests whose failure is the tool's own.
	MayFail []string
}

// Check fails the test unless the results meet want.
func (rs Results) Check(t *testing.T, want Expectation) {
	t.Helper()
	passed := rs.Names(Passed)
	for _, r := range rs {
		switch {
		case r.Verdict == Skipped:
			_, reason, _ := strings.Cut(r.Output, "[SKIPPED]")
			reason, _, _ = strings.Cut(reason, "\n")
			t.Logf("%s is skipped:%s", r.Name, cmp.Or(reason, " it does nothing"))
		case r.Verdict == Failed && slices.Contains(want.MayFail, r.Name):
			t.Logf("%s fails, as it may:\n%s", r.Name, tail(r.Output))
		case r.Verdict == Failed:
			t.Errorf("%s fails:\n%s", r.Name, tail(r.Output))
		}
	}
	t.Log("in all:", rs)
	if len(passed) < want.AtLeast {
		t.Errorf("%d tests pass, want at least %d", len(passed), want.AtLeast)
	}
	if *record != "" {
		if err := os.WriteFile(*record, []byte(strings.Join(passed, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	checkList(t, want.List, passed)
}

func checkList(t *testing.T, path string, passed []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.Fields(string(text))
	for _, name := range listed {
		if !slices.Contains(passed, name) {
			t.Errorf("%s is listed in %s but did not pass", name, path)
		}
	}
	for _, name := range passed {
		if !slices.Contains(listed, name) {
			t.Logf("%s passes; add it to %s", name, path)
		}
	}
}

// tail cuts output to the lines that tell of failures and the last few.
func tail(output string) string {
	const most = 12
	lines := strings.Split(strings.TrimSpace(output), "\n")
	cut := max(0, len(lines)-most)
	failures := slices.DeleteFunc(slices.Clone(lines[:cut]), func(line string) bool { return !strings.Contains(line, "[FAILED]") })
	return strings.Join(append(failures[:min(len(failures), most)], lines[cut:]...), "\n")
}
