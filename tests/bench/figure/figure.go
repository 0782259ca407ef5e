// Package figure is what the benchmarks and their report share: the rows of
// the performance table, their goals, and the line that carries one result.
package figure

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Goal bounds a figure's Result. The zero value is no goal.
type Goal struct {
	Bound        float64
	Floor, Limit bool
}

func atLeast(bound float64) Goal { return Goal{Bound: bound, Floor: true} }
func atMost(bound float64) Goal  { return Goal{Bound: bound, Limit: true} }

// Figure is one measurement. No field holds a space.
type Figure struct {
	Row, Job string
	Unit     string
	Value    float64
	// Peer is the other side's value in the same run, or 0 if there is none.
	Peer float64
}

// Result is the ratio to the peer, or without one the value.
func (f Figure) Result() float64 {
	if f.Peer == 0 {
		return f.Value
	}
	return f.Value / f.Peer
}

// Goal is what the project aims for.
func (f Figure) Goal() Goal { return Rows()[Index(f.Row)].goal(f.Job) }

// Short reports whether the figure has a goal and misses it.
func (f Figure) Short() bool {
	goal := f.Goal()
	return goal.Floor && f.Result() < goal.Bound || goal.Limit && f.Result() > goal.Bound
}

// Cells are the figure's texts in a table; those that do not apply are "-".
type Cells struct{ Value, Peer, Ratio, Goal, Verdict string }

// Cells formats the figure.
func (f Figure) Cells() Cells {
	c, goal := Cells{Number(f.Value), "-", "-", "-", "-"}, f.Goal()
	bound := strconv.FormatFloat(goal.Bound, 'f', -1, 64)
	if f.Peer != 0 {
		c.Peer, c.Ratio, bound = Number(f.Peer), fmt.Sprintf("%.3f×", f.Result()), fmt.Sprintf("%.2f×", goal.Bound)
	}
	switch {
	case goal.Floor:
		c.Goal, c.Verdict = "≥"+bound, "met"
	case goal.Limit:
		c.Goal, c.Verdict = "≤"+bound, "met"
	}
	if f.Short() {
		c.Verdict = "short"
	}
	return c
}

// Number writes four significant digits, or more if they come before the point.
func Number(x float64) string {
	if x == 0 {
		return "0"
	}
	return strconv.FormatFloat(x, 'f', max(0, 3-int(math.Floor(math.Log10(x)))), 64)
}

const (
	mark       = "figure:"
	lineFormat = "%-15s %-21s %9s %9s %-11s %7s %7s %s"
)

// Heading goes above lines.
func Heading() string {
	return fmt.Sprintf(lineFormat, "ROW", "JOB", "FIGURE", "BESIDE", "UNIT", "RATIO", "GOAL", "")
}

// Line is the figure as a line of a table, which Parse reads back.
func (f Figure) Line() string {
	c := f.Cells()
	return fmt.Sprintf(lineFormat, f.Row, f.Job, c.Value, c.Peer, f.Unit, c.Ratio, c.Goal, c.Verdict)
}

// Print reports the figure on standard output.
func (f Figure) Print() { fmt.Println(mark, f.Line()) }

// Parse finds a printed figure in a line of a benchmark's output.
func Parse(line string) (f Figure, found bool, err error) {
	_, line, found = strings.Cut(line, mark)
	if !found {
		return f, false, nil
	}
	f, err = FromFields(strings.Fields(line))
	return f, true, err
}

// Fields are row, job, value, peer and unit, as they begin a Line.
func (f Figure) Fields() []string {
	c := f.Cells()
	return []string{f.Row, f.Job, c.Value, c.Peer, f.Unit}
}

// FromFields undoes Fields, and ignores any that follow.
func FromFields(fields []string) (f Figure, err error) {
	if len(fields) < 5 || Index(fields[0]) < 0 {
		return f, fmt.Errorf("%q is not a figure of a known row", fields)
	}
	f = Figure{Row: fields[0], Job: fields[1], Unit: fields[4]}
	f.Value, err = parseNumber(fields[2])
	if err == nil && fields[3] != "-" {
		f.Peer, err = parseNumber(fields[3])
	}
	return f, err
}

func parseNumber(text string) (float64, error) {
	x, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(x) || math.IsInf(x, 0) || x < 0 {
		return 0, fmt.Errorf("%q is not a measurement", text)
	}
	return x, nil
}
