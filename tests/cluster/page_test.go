//go:build guest

package cluster

import (
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/testing/doctest"
)

// page is docs/failover.md. A block of code whose first line is a comment is a file if that is a path, and otherwise a step.
type page struct {
	t      *testing.T
	blocks map[string]string // by the comment
}

func readPage(t *testing.T) page {
	p := page{t, map[string]string{}}
	for _, block := range doctest.Read(t, source+"/docs/failover.md").Blocks {
		if title, ok := strings.CutPrefix(block.Lines[0], "# "); ok {
			p.blocks[title] = strings.Join(block.Lines, "\n") + "\n"
		}
	}
	return p
}

func (p page) block(title string) string {
	p.t.Helper()
	text, ok := p.blocks[title]
	if !ok {
		p.t.Fatalf("docs/failover.md has no block that begins with %q", "# "+title)
	}
	return text
}
