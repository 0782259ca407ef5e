package api

import (
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/srptd/srptd/"
	golden = "testdata/api.txt"
)

var update = flag.Bool("update", false, "add new names to "+golden+"; nothing is ever removed")

func TestPromisesAreKept(t *testing.T) {
	tree := loadTree(t, ".", "", "./cmd/srptd")
	now := slices.Concat(commands(t), tree.exitCodes(), tree.configKeys(), tree.jsonFields(), tree.adminAPI(), restAPI(t), metricNames(t))
	text, err := os.ReadFile(golden)
	must(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })

	if broken := missing(promised, now); len(broken) > 0 {
		t.Errorf("These were promised, and are gone or changed:\n\n%s\n\n"+
			"Users' programs, scripts and files would break. Bring them back, and add the new form beside the old.\n"+
			"Only a name that no release has had may be deleted from tests/api/%s, by hand.", strings.Join(broken, "\n"), golden)
	}
	switch added := missing(now, promised); {
	case len(added) == 0:
	case *update:
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, added...))))
		must(t, os.WriteFile(golden, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	default:
		t.Errorf("These are new:\n\n%s\n\nIf they are meant to stay for good, run `go test ./tests/api -update`.", strings.Join(added, "\n"))
	}
}

// missing returns the lines that from lacks.
func missing(lines, from []string) []string {
	sorted := slices.Sorted(slices.Values(from))
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		_, found := slices.BinarySearch(sorted, line)
		return found
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns the output of a command in the repository's root.
func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = root, t.Output()
	output, err := cmd.Output()
	must(t, err)
	return string(output)
}
