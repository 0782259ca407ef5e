package top

import (
	"slices"
	"time"

	"github.com/srptd/srptd/internal/admin"
)

const (
	// The charts need a window of this size.
	chartsHeight, chartsWidth = 22, 72
	chartRows                 = 4
	mostProblems              = 2
)

// view is how a window is laid out.
type view struct {
	width, height int
	glyphs        *glyphs
	// graphs is false for a pipe or a file, which get no charts and no shortened names.
	graphs       bool
	busiestFirst bool
	scroll       int
}

// report lays out one interval for a file or a pipe.
func (v *view) report(w *window, now time.Time) []line {
	lines := []line{append(line{say(plain, "%s  ", now.Format(time.RFC3339))}, heading(w.status)...)}
	lines = append(lines, problems(w.status.Problems)...)
	t := v.newTable(w)
	w.total.name = "all"
	return slices.Concat(lines, t.lines("DISK", w.disks), t.lines("HOST", w.hosts), t.lines("TOTAL", []*series{&w.total}), []line{stalls(w), nil})
}

// screen lays out no more than fits. If the daemon does not answer, trouble says why.
func (v *view) screen(w *window, trouble error) []line {
	lines := []line{{say(red, "waiting for the daemon")}, {say(plain, "%v", trouble)}}
	if trouble == nil {
		lines = v.head(w)
		t := v.newTable(w)
		body := slices.Concat(t.lines("DISK", w.disks), []line{nil}, t.lines("HOST", w.hosts))
		room := max(1, v.height-len(lines)-1)
		v.scroll = max(0, min(v.scroll, len(body)-room))
		lines = append(lines, body[v.scroll:min(len(body), v.scroll+room)]...)
		for len(lines) < v.height-1 {
			lines = append(lines, nil)
		}
		help := line{say(dim, "q quit   s sort by IOPS or as configured")}
		if len(body) > room {
			help = append(line{say(bold, "j/k scroll: %d more   ", len(body)-room)}, help...)
		}
		lines = append(lines, help)
	}
	lines = lines[:min(len(lines), v.height)]
	for i := range lines {
		lines[i] = lines[i].cut(v.width)
	}
	return lines
}

func (v *view) head(w *window) []line {
	lines := append([]line{heading(w.status)}, problems(w.status.Problems[:min(len(w.status.Problems), mostProblems)])...)
	switch {
	case v.height >= chartsHeight && v.width >= chartsWidth:
		return slices.Concat(lines, []line{nil}, v.charts(&w.total), []line{nil, v.spent(&w.total.last), stalls(w), nil})
	case v.height >= chartsHeight/2:
		l := &w.total.last
		totals := say(plain, "%s IOPS  %s/s  p99 %s", count(l.iops()), size(l.throughput()), v.glyphs.duration(l.percentile(99)))
		return append(lines, line{totals}, v.spent(l), nil)
	}
	return lines[:1]
}

func heading(s *admin.Status) line {
	health := say(green, "healthy")
	if len(s.Problems) > 0 {
		health = say(red, "DEGRADED")
	}
	var hosts, channels int
	for _, host := range s.Hosts {
		hosts, channels = hosts+min(1, len(host.Channels)), channels+len(host.Channels)
	}
	return line{say(bold, "srptd  "), health, say(plain, "  up %s  hosts %d of %d  channels %d  buffers %s of %s",
		time.Duration(s.Uptime)*time.Second, hosts, len(s.Hosts), channels, admin.Bytes(float64(s.Memory.Used)), admin.Bytes(float64(s.Memory.Limit)))}
}

func problems(list []string) (lines []line) {
	for _, problem := range list {
		lines = append(lines, line{say(red, "%s", problem)})
	}
	return lines
}

func (v *view) charts(total *series) []line {
	const between = 3
	width := (v.width - 2*between) / 3
	lines := make([]line, 1+chartRows)
	for _, chart := range []struct {
		title  string
		style  style
		now    float64
		of     func(point) float64
		format func(float64) string
	}{
		{"IOPS", green, total.last.iops(), func(p point) float64 { return p.iops }, count},
		{"Data", cyan, total.last.throughput(), func(p point) float64 { return p.throughput }, func(n float64) string { return size(n) + "/s" }},
		{"Latency p99", red, total.last.percentile(99), func(p point) float64 { return p.p99 }, v.glyphs.duration},
	} {
		rows, peak := v.glyphs.graph(total.values(chart.of), width, chartRows)
		title := line{say(bold, "%s %s", chart.title, chart.format(chart.now))}
		if scale := say(dim, "peak %s", chart.format(peak)); title.width()+cells(scale.text) < width {
			title = append(title.fit(width-cells(scale.text)), scale)
		}
		lines[0] = append(append(lines[0], title.fit(width)...), gap(between))
		for i, row := range rows {
			lines[1+i] = append(lines[1+i], span{chart.style, row}, gap(between))
		}
	}
	return lines
}

func (v *view) spent(l *load) line {
	parts, known := l.shares()
	out := line{{bold, "Time    "}}
	if !known {
		return append(out, span{plain, "idle"})
	}
	for i, name := range []string{"store", "fabric", "waiting"} {
		out = append(out, say(shareStyles[i], "%s %3.0f%%  ", name, 100*parts[i]))
	}
	return append(out, v.glyphs.shareBar(l, v.width-out.width())...)
}

func stalls(w *window) line {
	seconds := w.total.last.seconds
	return line{{bold, "Stalls  "}, say(plain, "%s/s for buffers, %s/s for send slots or READ depth", count(w.bufferStalls/seconds), count(w.fabricStalls/seconds))}
}
