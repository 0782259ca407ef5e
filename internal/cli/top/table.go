package top

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/srptd/srptd/internal/text"
)

const (
	leastName, mostName   = 6, 24
	leastGraph, mostGraph = 8, 60
	barWidth              = 10
)

// column is a figure in the tables. In a narrow window, those of the highest rank are dropped first.
type column struct {
	title       string
	width, rank int
	cell        func(*load) line
}

func (v *view) allColumns() []column {
	number := func(title string, width, rank int, value func(*load) string) column {
		return column{title, width, rank, func(l *load) line { return line{{plain, value(l)}} }}
	}
	latency := func(p float64, rank int) column {
		return number(fmt.Sprint("P", p), 6, rank, func(l *load) string { return v.glyphs.duration(l.percentile(p)) })
	}
	share := func(title string, i int) column {
		return column{title, len(title), 4, func(l *load) line {
			if parts, known := l.shares(); known {
				return line{say(shareStyles[i], "%.0f%%", 100*parts[i])}
			}
			return line{{plain, "-"}}
		}}
	}
	columns := []column{
		number("IOPS", 5, 0, func(l *load) string { return count(l.iops()) }),
		number("READ/S", 7, 1, func(l *load) string { return size(l.readBytes / l.seconds) }),
		number("WRITE/S", 7, 1, func(l *load) string { return size(l.writtenBytes / l.seconds) }),
		latency(50, 5), latency(99, 2), latency(99.9, 8),
		number("DEPTH", 5, 3, func(l *load) string { return count(l.depth()) }),
		number("NOW", 4, 7, func(l *load) string { return strconv.Itoa(l.inFlight) }),
		{"FAIL/S", 6, 6, func(l *load) line {
			if l.failed > 0 {
				return line{{red, count(l.failed / l.seconds)}}
			}
			return line{{plain, "0"}}
		}},
		share("STORE", 0), share("FABRIC", 1), share("WAIT", 2),
	}
	if v.graphs {
		columns = append(columns, column{"", barWidth, 9, func(l *load) line { return v.glyphs.shareBar(l, barWidth) }})
	}
	return columns
}

// table is the layout that disks and hosts have in common.
type table struct {
	*view
	name, rest int // The widths of the first column, and of what follows the last.
	columns    []column
}

func (v *view) newTable(w *window) table {
	t := table{view: v, name: leastName, columns: v.allColumns()}
	for _, s := range slices.Concat(w.disks, w.hosts) {
		t.name = max(t.name, cells(text.Printable(s.name)))
	}
	if v.graphs {
		t.name = min(t.name, mostName, max(leastName, v.width/4))
	}
	for rank := 9; ; rank-- {
		t.rest = v.width - t.name - 2
		for _, c := range t.columns {
			t.rest -= c.width + 1
		}
		if t.rest >= leastGraph || rank == 0 {
			return t
		}
		t.columns = slices.DeleteFunc(t.columns, func(c column) bool { return c.rank == rank })
	}
}

func (t *table) lines(title string, rows []*series) []line {
	header := line{{bold, title}}.fit(t.name)
	for _, c := range t.columns {
		header = append(header, say(bold, " %*s", c.width, c.title))
	}
	if t.graphs {
		header = append(header, gap(2), span{bold, "HISTORY"})
	}
	if t.busiestFirst {
		rows = slices.Clone(rows)
		slices.SortStableFunc(rows, func(a, b *series) int { return cmp.Compare(b.last.commands, a.last.commands) })
	}
	lines := []line{header}
	for _, s := range rows {
		lines = append(lines, t.row(s))
	}
	return lines
}

func (t *table) row(s *series) line {
	row := line{say(plain, "%s", s.name)}.fit(t.name)
	for _, c := range t.columns {
		cell := c.cell(&s.last)
		row = append(append(row, gap(1+max(0, c.width-cell.width()))), cell...)
	}
	row = append(row, gap(2))
	switch {
	case s.note != "":
		return append(row, say(yellow, "%s", s.note))
	case s.stuck():
		return append(row, say(red, "%d stuck", s.last.inFlight))
	case t.graphs && t.rest > 0:
		graph, _ := t.glyphs.graph(s.values(func(p point) float64 { return p.iops }), min(t.rest, mostGraph), 1)
		return append(row, span{green, graph[0]})
	}
	return row
}

func (s *series) values(of func(point) float64) []float64 {
	values := make([]float64, len(s.history))
	for i, p := range s.history {
		values[i] = of(p)
	}
	return values
}
