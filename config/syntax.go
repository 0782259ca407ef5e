package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/srptd/srptd/internal/text"
)

// parseDocument returns a file's top-level table, or reports its first syntax error.
func parseDocument(r *report, file, content string) (value, bool) {
	if before, _, found := strings.Cut(content, "\x00"); found {
		r.addf(Position{file, 1 + strings.Count(before, "\n")}, "%v", text.ErrZeroBytes)
		return value{}, false
	}
	var tree map[string]any
	root, bad := locate(content)
	if bad == nil {
		tree, bad = decode(content)
	}
	if bad != nil {
		lines := strings.Split(content, "\n")
		line := min(max(bad.line, 1), len(lines))
		r.addf(Position{file, line}, "%s%s", bad.message, syntaxHint(lines[line-1]))
		return value{}, false
	}
	if root.overwritten != 0 {
		r.addf(Position{file, root.overwritten}, "an earlier line has already set this key, or a part of it")
	}
	return value{report: r, file: file, data: tree, place: root}, true
}

func decode(content string) (tree map[string]any, bad *mistake) {
	_, err := toml.Decode(content, &tree)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return nil, &mistake{syntax.Position.Line, syntax.Message}
	} else if err != nil {
		return nil, &mistake{message: err.Error()}
	}
	return tree, nil
}

var simplePair = regexp.MustCompile(`^\s*([\w-]+)\s*=\s*(.*?)\s*$`)

// syntaxHint returns "; " and how to mend a line that TOML refuses, or nothing.
func syntaxHint(line string) string {
	if strings.ContainsAny(line, "“”‘’„") {
		return `; replace the curly quotes with "`
	}
	if strings.Contains(line, "\u00a0") {
		return "; the line holds a no-break space"
	}
	pair := simplePair.FindStringSubmatch(line)
	if pair == nil {
		return ""
	}
	written, _, _ := strings.Cut(pair[2], "#")
	written = strings.TrimSpace(written)
	switch {
	case written == "" || written == "true" || written == "false" || strings.ContainsAny(written, `"'{`):
		return ""
	case fold(written) == "true" || fold(written) == "false":
		return fmt.Sprintf("; write %s = %s", pair[1], fold(written))
	case written[0] == '[':
		return "; put each entry in quotes"
	}
	if _, err := strconv.ParseInt(written, 10, 64); err == nil && written[0] != '0' {
		return ""
	}
	return fmt.Sprintf("; text needs quotes: %s = %q", pair[1], written)
}
