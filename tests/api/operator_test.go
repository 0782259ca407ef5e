package api

import (
	"context"
	"go/ast"
	"go/constant"
	"go/types"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/metrics"
)

var (
	subcommand = regexp.MustCompile(`(?m)^  (\S+)`)
	flagLine   = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S)?`)
)

// commands reads the program's own help.
func commands(t *testing.T) (lines []string) {
	program := filepath.Join(t.TempDir(), "srptd")
	run(t, "go", "build", "-pgo=off", "-o", program, "./cmd/srptd")
	var visit func(words []string)
	visit = func(words []string) {
		help, name := run(t, program, append(words, "--help")...), strings.Join(append([]string{"command srptd"}, words...), " ")
		section := func(title string) string {
			_, text, _ := strings.Cut(help, "\n"+title+":\n")
			text, _, _ = strings.Cut(text, "\n\n")
			return text
		}
		lines = append(lines, name)
		for _, m := range flagLine.FindAllStringSubmatch(section("Flags")+"\n"+section("Global Flags"), -1) {
			for _, spelling := range m[1:3] {
				if spelling != "" && m[2] != "--help" {
					lines = append(lines, name+" "+spelling+map[bool]string{true: " VALUE"}[m[3] != ""])
				}
			}
		}
		for _, m := range subcommand.FindAllStringSubmatch(section("Available Commands"), -1) {
			if m[1] != "help" {
				visit(append(slices.Clone(words), m[1]))
			}
		}
	}
	visit(nil)
	return lines
}

// constants returns those of a package that have a named type.
func constants(objects []types.Object, typeName string) (found []*types.Const) {
	for _, object := range objects {
		if c, ok := object.(*types.Const); ok && typeText(c.Type()) == typeName {
			found = append(found, c)
		}
	}
	return found
}

func (x *tree) exitCodes() (lines []string) {
	for _, c := range constants(x.declared("cmd/srptd"), "main.exitCode") {
		lines = append(lines, "exit "+c.Val().String()+" "+strings.TrimPrefix(c.Name(), "exit"))
	}
	return lines
}

// configKeys reads the tables of keys, each of which is in a function such as diskKeys.
func (x *tree) configKeys() (lines []string) {
	for _, file := range x.parse("config") {
		table := ""
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				table = strings.TrimSuffix(node.Name.Name, "Keys")
			case *ast.CompositeLit:
				if name, ok := node.Type.(*ast.Ident); ok && name.Name == "keys" {
					for _, entry := range node.Elts {
						lines = append(lines, "config "+table+"."+strings.Trim(types.ExprString(entry.(*ast.KeyValueExpr).Key), `"`))
					}
				}
			}
			return true
		})
	}
	return lines
}

// jsonFields lists the documents that the socket and the commands exchange, by
// their paths from each outermost type. State files have samples instead.
func (x *tree) jsonFields() (lines []string) {
	documents, inner := map[string][]string{}, map[string]bool{}
	for _, name := range []string{"internal/admin", "internal/cli/doctor", "internal/host/load", "internal/host/probe", "cmd/srptd"} {
		for _, object := range x.declared(name) {
			shape, isStruct := object.Type().Underlying().(*types.Struct)
			if _, isType := object.(*types.TypeName); isType && isStruct && strings.Contains(shape.String(), "json:") {
				documents[typeText(object.Type())] = jsonPaths("json "+typeText(object.Type()), shape, inner)
			}
		}
	}
	for name, paths := range documents {
		if !inner[name] {
			lines = append(lines, paths...)
		}
	}
	return lines
}

// jsonPaths also notes the types that it finds inside others.
func jsonPaths(path string, t types.Type, inner map[string]bool) (lines []string) {
	for _, method := range []string{"MarshalJSON", "MarshalText"} {
		if types.NewMethodSet(t).Lookup(nil, method) != nil {
			return []string{path + " " + typeText(t)}
		}
	}
	switch shape := t.Underlying().(type) {
	case *types.Basic:
		if shape.Info()&types.IsNumeric != 0 {
			return []string{path + " number"}
		}
		return []string{path + " " + shape.Name()}
	case *types.Map:
		return jsonPaths(path+"{}", shape.Elem(), inner)
	case *types.Pointer:
		return jsonPaths(path, shape.Elem(), inner)
	case interface{ Elem() types.Type }:
		return jsonPaths(path+"[]", shape.Elem(), inner)
	case *types.Struct:
		inner[typeText(t)] = true
		for i := range shape.NumFields() {
			field := shape.Field(i)
			switch name, _, _ := strings.Cut(reflect.StructTag(shape.Tag(i)).Get("json"), ","); {
			case name == "" && field.Embedded():
				lines = append(lines, jsonPaths(path, field.Type(), inner)...)
			case name == "" && field.Exported():
				lines = append(lines, jsonPaths(path+"."+field.Name(), field.Type(), inner)...)
			case name != "-" && field.Exported():
				lines = append(lines, jsonPaths(path+"."+name, field.Type(), inner)...)
			}
		}
	}
	return lines
}

// adminAPI lists the routes that the handler really has, and the words that travel in them.
func (x *tree) adminAPI() (lines []string) {
	objects, mux := x.declared("internal/admin"), admin.Handler(admin.NewClient(""))
	for _, c := range constants(objects, "untyped string") {
		if path := constant.StringVal(c.Val()); strings.HasPrefix(path, "/v") {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				if _, pattern := mux.Handler(httptest.NewRequest(method, path, nil)); pattern != "" {
					lines = append(lines, "route "+pattern)
				}
			}
		}
	}
	for _, name := range []string{"admin.DiskState", "admin.DiskAction"} {
		for _, c := range constants(objects, name) {
			lines = append(lines, "value "+name+" "+constant.StringVal(c.Val()))
		}
	}
	return lines
}

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (srptd_.*)$`)
	metricSeries = regexp.MustCompile(`(?m)^(srptd_\S*) `)
	filledLabel  = regexp.MustCompile(`="(x|1|\+Inf)"`)
)

// metricNames scrapes a status in which everything is present once.
func metricNames(t *testing.T) (lines []string) {
	var status admin.Status
	fill(reflect.ValueOf(&status).Elem())
	response := httptest.NewRecorder()
	metrics.Handler(func(context.Context) (admin.Status, error) { return status, nil }).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if response.Code != http.StatusOK {
		t.Fatalf("the scrape failed: %s", response.Body)
	}
	for _, pattern := range []*regexp.Regexp{metricType, metricSeries} {
		for _, m := range pattern.FindAllStringSubmatch(response.Body.String(), -1) {
			lines = append(lines, "metric "+filledLabel.ReplaceAllString(m[1], ""))
		}
	}
	return lines
}

// fill makes every text "x", every number 1, and gives every list one element.
func fill(v reflect.Value) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case kind == reflect.String:
		v.SetString("x")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key)
		fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	}
}
