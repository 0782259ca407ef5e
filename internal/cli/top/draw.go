package top

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/srptd/srptd/internal/text"
)

// style is the number of a colour or weight in a terminal's escape sequence (ESC [ n m).
type style string

const (
	plain   style = ""
	bold    style = "1"
	dim     style = "2"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	blue    style = "34"
	magenta style = "35"
	cyan    style = "36"
)

// span is text in one style, with one cell for each rune.
type span struct {
	style style
	text  string
}

type line []span

// say formats a span. Control characters in names are escaped, so that they cannot drive the terminal.
func say(s style, format string, args ...any) span {
	return span{s, text.Printable(fmt.Sprintf(format, args...))}
}

func cells(s string) int { return utf8.RuneCountInString(s) }

func (l line) width() (n int) {
	for _, s := range l {
		n += cells(s.text)
	}
	return n
}

// cut shortens a line to a width.
func (l line) cut(width int) (short line) {
	for _, s := range l {
		runes := []rune(s.text)
		runes = runes[:max(0, min(len(runes), width))]
		short, width = append(short, span{s.style, string(runes)}), width-len(runes)
	}
	return short
}

// fit cuts a line, or pads it on the right.
func (l line) fit(width int) line { return append(l.cut(width), gap(width-l.width())) }

func gap(width int) span { return span{plain, strings.Repeat(" ", max(0, width))} }

func (l line) render(colour bool) string {
	var out strings.Builder
	for _, s := range l {
		if colour && s.style != plain && s.text != "" {
			out.WriteString("\x1b[" + string(s.style) + "m" + s.text + "\x1b[m")
		} else {
			out.WriteString(s.text)
		}
	}
	return strings.TrimRight(out.String(), " ")
}

// glyphs are what graphs are made of.
type glyphs struct {
	levels []rune    // From empty to full.
	shares [3]string // For the store, the fabric and waiting.
	micro  string
}

var (
	unicodeGlyphs = glyphs{[]rune(" ▁▂▃▄▅▆▇█"), [3]string{"█", "▓", "░"}, "µs"}
	asciiGlyphs   = glyphs{[]rune(" _.-=+*#"), [3]string{"s", "f", "w"}, "us"}
)

// graph draws as many of the last values as fit, the newest on the right. The greatest,
// which it returns as peak, fills the height.
func (g *glyphs) graph(values []float64, width, height int) (rows []string, peak float64) {
	values = values[max(0, len(values)-width):]
	for _, v := range values {
		if v > peak {
			peak = v
		}
	}
	steps := len(g.levels) - 1
	for row := height - 1; row >= 0; row-- {
		runes := slices.Repeat([]rune{' '}, width)
		for i, v := range values {
			if v > 0 {
				level := int(math.Ceil(v / peak * float64(steps*height)))
				runes[width-len(values)+i] = g.levels[max(0, min(steps, level-row*steps))]
			}
		}
		rows = append(rows, string(runes))
	}
	return rows, peak
}

var shareStyles = [3]style{yellow, blue, magenta}

// shares returns the parts of the time that went to the store, the fabric and waiting.
func (l *load) shares() (parts [3]float64, known bool) {
	sum := l.inStore + l.onFabric + l.queue
	if sum <= 0 {
		return parts, false
	}
	return [3]float64{l.inStore / sum, l.onFabric / sum, l.queue / sum}, true
}

func (g *glyphs) shareBar(l *load, width int) (bar line) {
	parts, _ := l.shares()
	var sum float64
	for i, part := range parts {
		sum += part
		bar = append(bar, span{shareStyles[i], strings.Repeat(g.shares[i], max(0, int(math.Round(sum*float64(width)))-bar.width()))})
	}
	return bar.fit(width)
}

// figure formats n with three significant digits.
func figure(n float64) string {
	switch {
	case n == 0 || n >= 99.95:
		return strconv.FormatFloat(n, 'f', 0, 64)
	case n >= 9.995:
		return strconv.FormatFloat(n, 'f', 1, 64)
	}
	return strconv.FormatFloat(n, 'f', 2, 64)
}

func scaled(n, step float64, units ...string) string {
	for n >= 999.5 && len(units) > 1 {
		n, units = n/step, units[1:]
	}
	return figure(n) + units[0]
}

func count(n float64) string { return scaled(n, 1000, "", "k", "M", "G") }
func size(n float64) string  { return scaled(n, 1024, "B", "KiB", "MiB", "GiB", "TiB") }

func (g *glyphs) duration(seconds float64) string {
	if math.IsNaN(seconds) {
		return "-"
	}
	return scaled(seconds*1e6, 1000, g.micro, "ms", "s")
}
