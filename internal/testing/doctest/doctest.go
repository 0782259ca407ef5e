// Package doctest takes the code and the links out of the manual, for tests that check them.
package doctest

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// Page is a Markdown file, split into code blocks and the rest.
type Page struct {
	Path   string
	Blocks []Block
	Prose  string
}

// Block is a fenced or indented block of code.
type Block struct {
	// Where is the file and line, and Language is empty for an indented block.
	Where, Language string
	Lines           []string
}

// Read parses a page.
func Read(t testing.TB, path string) Page {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	const fence, indent = "```", "    "
	page, lines := Page{Path: path}, strings.Split(string(text), "\n")
	for i := 0; i < len(lines); i++ {
		block := Block{Where: fmt.Sprintf("%s:%d", path, i+1)}
		margin, language, fenced := strings.Cut(lines[i], fence)
		switch {
		case fenced && strings.TrimSpace(margin) == "":
			block.Language = language
			for i++; i < len(lines) && lines[i] != margin+fence; i++ {
				block.Lines = append(block.Lines, strings.TrimPrefix(lines[i], margin))
			}
		case strings.HasPrefix(lines[i], indent) && i > 0 && lines[i-1] == "":
			for ; i < len(lines) && strings.HasPrefix(lines[i], indent); i++ {
				block.Lines = append(block.Lines, strings.TrimSpace(lines[i]))
			}
			i--
		default:
			page.Prose += lines[i] + "\n"
			continue
		}
		page.Blocks = append(page.Blocks, block)
	}
	return page
}

var (
	prompt  = regexp.MustCompile(`^[$#] `)
	comment = regexp.MustCompile(`(^|\s+)#.*`)
	hereDoc = regexp.MustCompile(`<<'?(\w+)'?`)
)

// Command is one command line, without its prompt or comment.
type Command struct {
	Line string
	// Input is its here-document, and Script is the whole, for a shell.
	Input, Script string
}

// Commands returns each line of a block of "sh", and the lines that have a prompt in other blocks.
func (b Block) Commands() (commands []Command) {
	for i := 0; i < len(b.Lines); i++ {
		line := b.Lines[i]
		if b.Language != "sh" {
			if b.Language != "" && b.Language != "console" || !prompt.MatchString(line) {
				continue
			}
			line = line[2:]
		}
		for ; strings.HasSuffix(line, `\`) && i+1 < len(b.Lines); i++ {
			line = strings.TrimSuffix(line, `\`) + b.Lines[i+1]
		}
		c := Command{Line: strings.TrimSpace(comment.ReplaceAllString(line, ""))}
		c.Script = c.Line
		if end := hereDoc.FindStringSubmatch(line); end != nil {
			for i++; i < len(b.Lines) && b.Lines[i] != end[1]; i++ {
				c.Input += b.Lines[i] + "\n"
			}
			c.Script += "\n" + c.Input + end[1]
		}
		if c.Line != "" {
			commands = append(commands, c)
		}
	}
	return commands
}

// Commands returns those of all blocks, in order.
func (p Page) Commands() (commands []Command) {
	for _, block := range p.Blocks {
		commands = append(commands, block.Commands()...)
	}
	return commands
}

var (
	span        = regexp.MustCompile("`([^`]+)`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func firstGroups(pattern *regexp.Regexp, text string) (groups []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

// Spans returns the code that stands within the prose.
func (p Page) Spans() []string { return firstGroups(span, p.Prose) }

// Links returns where the links and pictures point.
func (p Page) Links() []string { return firstGroups(link, span.ReplaceAllString(p.Prose, "")) }

// Anchors returns the names by which a link reaches the headings.
func (p Page) Anchors() []string {
	anchors := firstGroups(heading, p.Prose)
	for i, title := range anchors {
		anchors[i] = strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
	}
	return anchors
}
