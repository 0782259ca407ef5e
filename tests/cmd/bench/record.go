package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/srptd/srptd/tests/bench/figure"
)

const (
	beginMark = "<!-- make bench writes from here -->\n"
	endMark   = "<!-- to here -->\n"
)

// columns are those of the CSV file. The three before the last follow from the others, and are not read back.
var columns = []string{"row", "job", "value", "peer", "unit", "ratio", "goal", "verdict", "machine"}

// result is a figure and where it was taken.
type result struct {
	figure.Figure
	machine string
}

func describeMachine(scale float64) string {
	find := func(file, pattern string) string {
		text, _ := os.ReadFile(file) // What cannot be read is unknown.
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return "unknown"
	}
	text := fmt.Sprintf("%s with %d CPUs, Linux %s, %s", find("/proc/cpuinfo", `model name\s*: (.*)`), runtime.NumCPU(),
		find("/proc/sys/kernel/osrelease", `(\d+\.\d+)`), runtime.Version())
	if scale != 1 {
		text += fmt.Sprint(", SCALE=", scale)
	}
	return text
}

// record replaces the results that were measured again, and keeps the others.
func record(docs string, figures []figure.Figure, machine string) error {
	base := filepath.Join(docs, "performance")
	results, err := readResults(base + ".csv")
	if err != nil {
		return err
	}
	results = merge(results, figures, machine)
	page, err := os.ReadFile(base + ".md")
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return fmt.Errorf("%s.md lacks the lines %q and %q", base, beginMark, endMark)
	}
	return errors.Join(
		os.WriteFile(base+".csv", csvText(results), 0o644),
		os.WriteFile(base+".svg", []byte(chart(results)), 0o644),
		os.WriteFile(base+".md", []byte(before+beginMark+summary(results)+endMark+after), 0o644),
	)
}

func merge(results []result, figures []figure.Figure, machine string) []result {
	for _, f := range figures {
		if i := slices.IndexFunc(results, func(r result) bool { return r.Row == f.Row && r.Job == f.Job }); i >= 0 {
			results[i] = result{f, machine}
		} else {
			results = append(results, result{f, machine})
		}
	}
	slices.SortStableFunc(results, func(a, b result) int { return cmp.Compare(figure.Index(a.Row), figure.Index(b.Row)) })
	return results
}

func readResults(path string) (results []result, _ error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	reader := csv.NewReader(bytes.NewReader(text))
	reader.FieldsPerRecord = len(columns)
	lines, err := reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, fields := range lines[min(1, len(lines)):] {
		f, err := figure.FromFields(fields)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		results = append(results, result{f, fields[len(columns)-1]})
	}
	return results, nil
}

func csvText(results []result) []byte {
	lines := [][]string{columns}
	for _, r := range results {
		c := r.Cells()
		lines = append(lines, append(r.Fields(), c.Ratio, c.Goal, c.Verdict, r.machine))
	}
	var text bytes.Buffer
	_ = csv.NewWriter(&text).WriteAll(lines) // A buffer takes everything.
	return text.Bytes()
}
