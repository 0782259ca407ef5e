package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// value is a TOML value that knows its place and reports its own problems.
type value struct {
	report *report
	file   string
	key    string
	data   any // as the TOML library decodes it
	place  *place
}

func (v value) pos() Position { return Position{v.file, v.place.line} }

func (v value) failf(format string, args ...any) {
	v.report.addf(v.pos(), "%s: %s", v.key, fmt.Sprintf(format, args...))
}

// text returns a single value as text, so that it may be quoted or not. Numbers
// keep their spelling.
func (v value) text() (string, bool) {
	switch data := v.data.(type) {
	case string:
		return data, true
	case bool:
		return strconv.FormatBool(data), true
	case int64, float64:
		return without(v.place.raw, "_"), true
	}
	v.failf("expected a single value: text in quotes, a number, true or false")
	return "", false
}

// list returns the items of an array; any other value is a list of one.
func (v value) list() []value {
	var list []value
	add := func(data any) {
		list = append(list, value{v.report, v.file, v.key, data, v.place.item(len(list))})
	}
	switch items := v.data.(type) {
	case []any:
		for _, item := range items {
			add(item)
		}
	case []map[string]any:
		for _, item := range items {
			add(item)
		}
	default:
		return []value{v}
	}
	return list
}

func (v value) isTable() bool {
	_, ok := v.data.(map[string]any)
	return ok
}

// fields returns the values of a table, in the order of their keys.
func (v value) fields() []value {
	table, _ := v.data.(map[string]any)
	fields := make([]value, 0, len(table))
	for _, key := range slices.Sorted(maps.Keys(table)) {
		fields = append(fields, value{v.report, v.file, key, table[key], v.place.child(key, v.place.line)})
	}
	return fields
}

func (v value) has(key string) bool {
	table, _ := v.data.(map[string]any)
	_, ok := table[key]
	return ok
}

// parsed returns v as parse reads it, or reports why not.
func parsed[T any](v value, parse func(string) (T, error)) (result T, ok bool) {
	text, ok := v.text()
	if !ok {
		return result, false
	}
	got, err := parse(text)
	if err != nil {
		v.failf("%v", err)
		return result, false
	}
	return got, true
}

// one returns a reader that stores a single value.
func one[T any](dst *T, parse func(string) (T, error)) func(value) {
	return func(v value) {
		if got, ok := parsed(v, parse); ok {
			*dst = got
		}
	}
}

// many returns a reader that stores a list without its repeats.
func many[T comparable](dst *[]T, parse func(string) (T, error)) func(value) {
	return func(v value) {
		seen := map[T]bool{}
		for _, item := range v.list() {
			if got, ok := parsed(item, parse); ok && !seen[got] {
				seen[got] = true
				*dst = append(*dst, got)
			}
		}
	}
}

// some is like many, but refuses an empty list. It is for keys that mean "all" when
// they are left out, where [] would be taken for that too.
func some[T comparable](dst *[]T, parse func(string) (T, error)) func(value) {
	return func(v value) {
		if len(v.list()) == 0 {
			v.failf("the list is empty; to use all, leave the key out")
		}
		many(dst, parse)(v)
	}
}
