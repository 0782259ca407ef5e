package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/tests/bench/figure"
)

// summary is the part of the page that a run writes: the chart, and a line for each row.
func summary(results []result) string {
	var b strings.Builder
	b.WriteString("![Each ratio beside its goal](performance.svg)\n\n")
	b.WriteString("| Row | What | Range | Goals met |\n|---|---|---|--:|\n")
	for _, row := range figure.Rows() {
		if ofRow := resultsOf(row, results); len(ofRow) > 0 {
			fmt.Fprintf(&b, "| `%s` | %s | %s | %s |\n", row.Name, row.About, ranges(ofRow), goalsMet(ofRow))
		}
	}
	var machines []string
	for _, r := range results {
		if !slices.Contains(machines, r.machine) {
			machines = append(machines, r.machine)
		}
	}
	fmt.Fprintf(&b, "\nGoals met: %s. [performance.csv](performance.csv) has every figure with its peer and goal.\nMeasured on: %s.\n",
		goalsMet(results), strings.Join(machines, "; "))
	return b.String()
}

func resultsOf(row figure.Row, results []result) []result {
	return slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.Row != row.Name })
}

// ranges gives the lowest and the highest of the ratios, and of the figures of each unit that have no peer.
func ranges(results []result) string {
	const ratio = "×"
	var units []string
	values := map[string][]float64{}
	for _, r := range results {
		unit := ratio
		if r.Peer == 0 {
			unit = r.Unit
		}
		if values[unit] == nil {
			units = append(units, unit)
		}
		values[unit] = append(values[unit], r.Result())
	}
	var texts []string
	for _, unit := range units {
		format := func(x float64) string { return figure.Number(x) + " " + unit }
		switch unit {
		case ratio:
			format = func(x float64) string { return fmt.Sprintf("%.2f×", x) }
		case "each":
			format = func(x float64) string { return figure.Number(x) + " allocations" }
		}
		ends := []string{format(slices.Min(values[unit])), format(slices.Max(values[unit]))}
		texts = append(texts, strings.Join(slices.Compact(ends), " to "))
	}
	return strings.Join(texts, "; ")
}

// goalsMet is in bold if any goal is missed.
func goalsMet(results []result) string {
	goals, short := 0, 0
	for _, r := range results {
		if r.Goal() != (figure.Goal{}) {
			goals++
		}
		if r.Short() {
			short++
		}
	}
	switch {
	case goals == 0:
		return "-"
	case short > 0:
		return fmt.Sprintf("**%d of %d**", goals-short, goals)
	}
	return fmt.Sprintf("%d of %[1]d", goals)
}
