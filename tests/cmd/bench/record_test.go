package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/bench/figure"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func textOf(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func TestAPartialRunKeepsTheOtherFigures(t *testing.T) {
	docs := t.TempDir()
	base := filepath.Join(docs, "performance")
	must(t, os.WriteFile(base+".md", []byte("above\n"+beginMark+"stale\n"+endMark+"below\n"), 0o644))
	for _, output := range []string{
		"figure: cost read 250.0 - ns\nPASS\nfigure: tmpfs read-512k-depth4 50.00 50.00 IOPS 1.000× ≥1.03× short\n",
		"BenchmarkRows/cost figure: cost read 301.0 - ns\nfigure: neighbour p99 30.00 20.00 µs\n",
		"figure: cost allocations 0 - each\nfigure: tmpfs write-512k-depth4 55.00 50.00 IOPS\n",
	} {
		figures, err := scan(strings.NewReader(output))
		must(t, err)
		must(t, record(docs, figures, "a machine, with a comma"))
	}
	page := textOf(t, base+".md")
	const rows = "| `tmpfs` | File on tmpfs, write-through, beside LIO fileio | 1.00× to 1.10× | **1 of 2** |\n" +
		"| `cost` | Our own cost of a 4 KiB command | 301.0 ns; 0 allocations | **1 of 2** |\n" +
		"| `neighbour` | Latency during another's flood beside alone (lower is better) | 1.50× | 1 of 1 |\n\nGoals met: **3 of 5**."
	const data = `row,job,value,peer,unit,ratio,goal,verdict,machine
tmpfs,read-512k-depth4,50.00,50.00,IOPS,1.000×,≥1.03×,short,"a machine, with a comma"
tmpfs,write-512k-depth4,55.00,50.00,IOPS,1.100×,≥0.97×,met,"a machine, with a comma"
cost,read,301.0,-,ns,-,≤250,short,"a machine, with a comma"
cost,allocations,0,-,each,-,≤0,met,"a machine, with a comma"
neighbour,p99,30.00,20.00,µs,1.500×,≤2.00×,met,"a machine, with a comma"
`
	if got := textOf(t, base+".csv"); got != data {
		t.Error(got)
	}
	if !strings.Contains(page, rows) || !strings.HasPrefix(page, "above\n") || !strings.HasSuffix(page, "below\n") || strings.Contains(page, "stale") {
		t.Error(page)
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	must(t, xml.Unmarshal([]byte(textOf(t, base+".svg")), &svg))
	if texts := strings.Join(svg.Texts, " "); !strings.Contains(texts, "read-512k-depth4 1.000×") || !strings.Contains(texts, "p99 1.500×") {
		t.Error(texts)
	}
}

func TestABrokenFigureIsRefused(t *testing.T) {
	for _, line := range []string{"cost read NaN - ns", "cost read 1", "absent read 1 - ns", "tmpfs read 1 +Inf IOPS"} {
		if _, _, err := figure.Parse("figure: " + line); err == nil {
			t.Errorf("%q passed", line)
		}
	}
}

func TestThePageShowsTheRecordedFiguresAndExplainsEveryRow(t *testing.T) {
	const base = "../../../docs/performance"
	results, err := readResults(base + ".csv")
	must(t, err)
	page := textOf(t, base+".md")
	if !strings.Contains(page, summary(results)) || textOf(t, base+".svg") != chart(results) || textOf(t, base+".csv") != string(csvText(results)) {
		t.Error("the summary, the chart or a goal differs from the data; run `go run ./tests/cmd/bench -redraw`")
	}
	_, method, _ := strings.Cut(page, endMark)
	for _, row := range figure.Rows() {
		if !strings.Contains(method, "`"+row.Name+"`") {
			t.Errorf("the page does not explain %s", row.Name)
		}
	}
}
