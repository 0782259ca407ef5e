// Command bench runs the benchmarks, prints their figures beside the goals, and
// records them in docs/performance.csv, .md and .svg. Run it from the top of the tree.
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/srptd/srptd/tests/bench/figure"
)

func main() {
	choice := figure.Flags(flag.CommandLine, "")
	save := flag.Bool("save", true, "record the figures")
	docs := flag.String("docs", "docs", "the `folder` of the performance page")
	from := flag.String("from", "", "measure nothing, and take the figures from this `file` of earlier output")
	redraw := flag.Bool("redraw", false, "measure nothing, and write the page and the chart again from the recorded figures")
	flag.Parse()
	var err error
	if *redraw {
		err = record(*docs, nil, "")
	} else {
		err = run(choice, *from, *docs, *save)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(choice *figure.Choice, from, docs string, save bool) error {
	figures, err := collect(choice, from)
	if len(figures) > 0 { // Those taken before a failure are good.
		printTable(figures)
		if save {
			err = errors.Join(err, record(docs, figures, describeMachine(choice.Scale)))
		}
	} else if err == nil {
		err = fmt.Errorf("no figure was taken; check the choice of jobs and rows, which are %s", rowNames())
	}
	return err
}

func rowNames() string {
	var names []string
	for _, row := range figure.Rows() {
		names = append(names, row.Name)
	}
	return strings.Join(names, ", ")
}

func collect(choice *figure.Choice, from string) (figures []figure.Figure, err error) {
	if from != "" {
		f, err := os.Open(from)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return scan(f)
	}
	for _, place := range []figure.Place{figure.Target, figure.Backing, figure.Daemon, figure.Guest} {
		if slices.ContainsFunc(figure.Rows(), func(r figure.Row) bool { return r.Place == place && choice.Row(r.Name) }) {
			more, failure := measure(command(place, choice))
			figures, err = append(figures, more...), errors.Join(err, failure)
		}
	}
	return figures, err
}

func command(place figure.Place, choice *figure.Choice) *exec.Cmd {
	if place == figure.Guest {
		return exec.Command("go", append([]string{"run", "./tests/cmd/guest", "-icount", "-timeout=2h", string(place), "--"}, choice.Args("")...)...)
	}
	const asSrptdIsBuilt = "-pgo=cmd/srptd/default.pgo"
	return exec.Command("go", append([]string{"test", asSrptdIsBuilt, string(place), "-run=^$", "-bench=^BenchmarkRows$", "-benchtime=1x"}, choice.Args(figure.HostPrefix)...)...)
}

func measure(cmd *exec.Cmd) ([]figure.Figure, error) {
	fmt.Println(strings.Join(cmd.Args, " "))
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	figures, err := scan(io.TeeReader(out, os.Stdout))
	_, _ = io.Copy(os.Stdout, out) // The benchmark must not block after a line that scan refused.
	if err = errors.Join(err, cmd.Wait()); err != nil {
		err = fmt.Errorf("%s: %w", strings.Join(cmd.Args[:3], " "), err)
	}
	return figures, err
}

func scan(r io.Reader) (figures []figure.Figure, _ error) {
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		if f, found, err := figure.Parse(lines.Text()); err != nil {
			return figures, err
		} else if found {
			figures = append(figures, f)
		}
	}
	return figures, lines.Err()
}

func printTable(figures []figure.Figure) {
	fmt.Printf("\n%s\n", figure.Heading())
	short := 0
	for _, r := range merge(nil, figures, "") {
		fmt.Println(r.Line())
		if r.Short() {
			short++
		}
	}
	fmt.Printf("\nShort of their goals: %d\n", short)
}
