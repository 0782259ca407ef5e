package importer

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const maxDepth = 16

// stanza is one statement of scst.conf, with the block in braces that follows it.
type stanza struct {
	line  int
	words []string
	block []*stanza
}

func (s *stanza) word(i int) string {
	if i < len(s.words) {
		return s.words[i]
	}
	return ""
}

func (s *stanza) is(keyword string) bool { return strings.EqualFold(s.word(0), keyword) }

// all returns the statements of the block that start with keyword.
func (s *stanza) all(keyword string) []*stanza {
	var found []*stanza
	for _, child := range s.block {
		if child.is(keyword) {
			found = append(found, child)
		}
	}
	return found
}

// value returns an attribute of the block, or nothing.
func (s *stanza) value(key string) string {
	if found := s.all(key); found != nil {
		return found[len(found)-1].word(1)
	}
	return ""
}

// number reads an attribute as the kernel does: 0x starts hex, and 0 octal.
func (s *stanza) number(key string) (n int64, ok bool) {
	n, err := strconv.ParseInt(s.value(key), 0, 64)
	return n, err == nil
}

// on reports whether a flag is a number other than zero.
func (s *stanza) on(key string) bool {
	n, ok := s.number(key)
	return ok && n != 0
}

// mayBeOn is on for flags that protect something: one that is not a number counts as set.
func (s *stanza) mayBeOn(key string) bool {
	n, ok := s.number(key)
	return n != 0 || !ok && s.all(key) != nil
}

// off reports whether a flag that is set by default is given, and is not on.
func (s *stanza) off(key string) bool { return s.all(key) != nil && !s.on(key) }

var (
	// token is a comment, a brace, a quoted word or a bare one.
	token     = regexp.MustCompile(`#.*|[{}]|"(?:[^"\\]|\\.)*"|(?:[^\s{}#\\]|\\.)+`)
	escape    = regexp.MustCompile(`\\(.)`)
	oldHeader = regexp.MustCompile(`^\s*\[(HANDLER|GROUP|ASSIGNMENT)\s`)
)

// parseStanzas returns the file as the block of a nameless stanza.
func parseStanzas(text string) (*stanza, error) {
	open := []*stanza{{}}
	number := 0
	for line := range strings.Lines(text) {
		number++
		if oldHeader.MatchString(line) {
			return nil, errors.New(`this is the format of SCST 1; convert it first with "scstadmin -write_config"`)
		}
		var current *stanza
		for _, word := range token.FindAllString(line, -1) {
			parent := open[len(open)-1]
			switch {
			case word[0] == '#':
			case word == "{" && (len(parent.block) == 0 || len(open) > maxDepth), word == "}" && len(open) == 1:
				return nil, fmt.Errorf("line %d: unexpected %s", number, word)
			case word == "{":
				open, current = append(open, parent.block[len(parent.block)-1]), nil
			case word == "}":
				open, current = open[:len(open)-1], nil
			case word[0] == '"' && (len(word) == 1 || !strings.HasSuffix(word, `"`)):
				return nil, fmt.Errorf("line %d: a quote is not closed", number)
			default:
				if current == nil {
					current = &stanza{line: number}
					parent.block = append(parent.block, current)
				}
				if word[0] == '"' {
					word = word[1 : len(word)-1]
				}
				current.words = append(current.words, escape.ReplaceAllString(word, "$1"))
			}
		}
	}
	if len(open) > 1 {
		return nil, fmt.Errorf("line %d: its { is never closed; is the file cut short?", open[len(open)-1].line)
	}
	return open[0], nil
}
