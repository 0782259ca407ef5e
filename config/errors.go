package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/internal/text"
)

// Position is where a setting came from.
type Position struct {
	// File is a file's path, or a flag such as "--size".
	File string
	// Line counts from 1. It is zero for a flag or for a file as a whole.
	Line int
}

// String returns "file:line".
func (p Position) String() string {
	if p.Line == 0 {
		return text.Printable(p.File)
	}
	return fmt.Sprintf("%s:%d", text.Printable(p.File), p.Line)
}

// Problem is one mistake in a configuration.
type Problem struct {
	Pos Position
	// Message is one line of printable text: the cause and, where known, the fix.
	Message string
}

// String returns "file:line: message".
func (p Problem) String() string { return p.Pos.String() + ": " + p.Message }

// Error lists what is wrong with a configuration, by file and line. It is the
// type of every error from Load, Parse and Flags.Config.
type Error struct {
	Problems []Problem
}

// Error returns one line for each problem.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

const (
	maxProblems      = 200
	maxMessageLength = 600
)

// report collects problems.
type report struct {
	problems []Problem
}

func (r *report) full() bool { return len(r.problems) > maxProblems }

func (r *report) addf(pos Position, format string, args ...any) {
	if r.full() {
		return
	}
	message := fmt.Sprintf(format, args...)
	if len(message) > maxMessageLength {
		const half = maxMessageLength / 2
		message = message[:half] + "..." + message[len(message)-half:]
	}
	r.problems = append(r.problems, Problem{pos, text.Printable(message)})
}

// err orders the problems by their place in files.
func (r *report) err(files []string) error {
	if len(r.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int {
		return cmp.Or(
			cmp.Compare(slices.Index(files, a.Pos.File), slices.Index(files, b.Pos.File)),
			cmp.Compare(a.Pos.Line, b.Pos.Line))
	})
	if r.full() {
		r.problems[maxProblems].Message = fmt.Sprintf("stopped after %d problems", maxProblems)
	}
	return &Error{r.problems}
}

// suggest returns `; did you mean "x"?` for the nearest candidate, or nothing
// if none is near.
func suggest(word string, candidates []string) string {
	if len(word) > maxNameLength {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", len(word)/3+2
	for _, c := range candidates {
		d := editDistance(word, c)
		if len(word) >= 3 && (strings.HasPrefix(c, word) || strings.HasPrefix(word, c)) {
			d = min(d, 2)
		}
		if d < least && d < len(c) {
			best, least = c, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// editDistance counts the bytes added, dropped, changed or swapped with a neighbour.
func editDistance(a, b string) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(above[j], row[j], above[j+1]) + 1
			if a[i] == b[j] {
				row[j+1] = above[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
