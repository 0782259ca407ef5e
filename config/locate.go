package config

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"
)

// maxNesting is far more than any setting needs. It bounds the decoder's work,
// which grows with the square of the depth.
const maxNesting = 16

// place is where a value stands in its file. The library that decodes TOML returns
// values without their lines, so another library's parser builds a tree of places
// of the same shape.
type place struct {
	line int
	// raw is the spelling of a number: 0x10 and 16 decode alike, but
	// only one of them can be a GUID.
	raw   string
	keys  map[string]*place
	items []*place
	// overwritten, in the root, is the first line that gives a value to a key which has
	// keys of its own, or 0. After "a.b = 1", the decoder drops "a = 2" without a word.
	overwritten int
}

// child returns the place of a key, first seen on the given line.
func (p *place) child(key string, line int) *place {
	if p.keys[key] == nil {
		if p.keys == nil {
			p.keys = map[string]*place{}
		}
		p.keys[key] = &place{line: line}
	}
	return p.keys[key]
}

func (p *place) item(i int) *place {
	if i < len(p.items) {
		return p.items[i]
	}
	return &place{line: p.line}
}

func (p *place) appendItem(line int) *place {
	p.items = append(p.items, &place{line: line})
	return p.items[len(p.items)-1]
}

// mistake is an error on one line of a file.
type mistake struct {
	line    int
	message string
}

// locator walks the parser's nodes in the order of the text.
type locator struct {
	text string
	root *place
	// offset is that of the last node visited, and line is its line.
	offset, line int
	first        *mistake
}

// locate returns the places of a document's values, or its first mistake.
func locate(text string) (*place, *mistake) {
	root := &place{line: 1}
	l := &locator{text: text, root: root, line: 1}
	table := root
	var parser unstable.Parser
	parser.Reset([]byte(text))
	for l.first == nil && parser.NextExpression() {
		switch node := parser.Expression(); node.Kind {
		case unstable.ArrayTable:
			array := l.key(root, node, 0)
			table = array.appendItem(l.line)
		case unstable.Table:
			table = l.key(root, node, 0)
		default:
			l.pair(table, node, 0)
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		l.moveTo(parser.Range(syntax.Highlight))
		// The parser's message would name only the first byte of a character outside ASCII.
		if r, size := utf8.DecodeRuneInString(text[l.offset:]); size > 1 {
			syntax.Message = fmt.Sprintf("unexpected character %#U", r)
		}
		l.failf("%s", syntax.Message)
	}
	return root, l.first
}

func (l *locator) failf(format string, args ...any) {
	if l.first == nil {
		l.first = &mistake{l.line, fmt.Sprintf(format, args...)}
	}
}

// moveTo counts lines onward from the last node, since the parser would count from the top each time.
func (l *locator) moveTo(r unstable.Range) {
	if offset := int(r.Offset); offset > l.offset {
		l.line += strings.Count(l.text[l.offset:offset], "\n")
		l.offset = offset
	}
}

func (l *locator) tooDeep(depth int) bool {
	if depth > maxNesting {
		l.failf("nested more than %d deep", maxNesting)
	}
	return depth > maxNesting
}

// key follows a node's dotted key from p.
func (l *locator) key(p *place, node *unstable.Node, depth int) *place {
	for parts := node.Key(); parts.Next() && !l.tooDeep(depth); depth++ {
		l.moveTo(parts.Node().Raw)
		p = p.child(string(parts.Node().Data), l.line)
		// [host.luns] belongs to the latest [[host]].
		if n := len(p.items); n > 0 && !parts.IsLast() {
			p = p.items[n-1]
		}
	}
	return p
}

func (l *locator) pair(table *place, node *unstable.Node, depth int) {
	p := l.key(table, node, depth)
	if p.keys != nil && l.root.overwritten == 0 {
		l.root.overwritten = l.line
	}
	l.value(p, node.Value(), depth+1)
}

func (l *locator) value(p *place, node *unstable.Node, depth int) {
	if l.tooDeep(depth) {
		return
	}
	switch children := node.Children(); node.Kind {
	case unstable.Array:
		for children.Next() {
			l.moveTo(start(children.Node()))
			l.value(p.appendItem(l.line), children.Node(), depth+1)
		}
	case unstable.InlineTable:
		for children.Next() {
			l.pair(p, children.Node(), depth)
		}
	case unstable.Integer, unstable.Float:
		p.raw = string(node.Data)
	}
}

// start returns where a value starts. The parser records that for an array's items, but not for the array.
func start(node *unstable.Node) unstable.Range {
	for node.Kind == unstable.Array && node.Child() != nil {
		node = node.Child()
	}
	return node.Raw
}
