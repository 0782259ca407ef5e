package rest

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/api"
)

// This file makes the OpenAPI document from the routes, their types and those types' comments.

var update = flag.Bool("update", false, "write the OpenAPI document anew")

func TestTheOpenAPIDocumentIsCurrent(t *testing.T) {
	want, err := json.MarshalIndent(newDescriber(t).document(), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	want = append(want, '\n')
	// The program embeds the first, which it can do only in its own folder.
	for _, path := range []string{"openapi.json", "../../../docs/openapi.json"} {
		if *update {
			if err := os.WriteFile(path, want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is not current (%v); run `go test ./internal/api/rest -update`", path, err)
		}
	}
}

type object = map[string]any

type describer struct {
	// comments are by "Type" and "Type.Field", and values by the type of the constants.
	comments map[string]string
	values   map[string][]string
	schemas  object
}

func newDescriber(t *testing.T) *describer {
	d := &describer{comments: map[string]string{}, values: map[string][]string{}, schemas: object{}}
	paths, _ := filepath.Glob("../*.go") // The pattern is valid.
	for _, path := range append(paths, "routes.go") {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if group, ok := declaration.(*ast.GenDecl); ok {
				d.read(group)
			}
		}
	}
	return d
}

func (d *describer) read(group *ast.GenDecl) {
	for _, declared := range group.Specs {
		switch declared := declared.(type) {
		case *ast.ValueSpec:
			if name, ok := declared.Type.(*ast.Ident); ok && group.Tok == token.CONST {
				if value, ok := declared.Values[0].(*ast.BasicLit); ok {
					d.values[name.Name] = append(d.values[name.Name], strings.Trim(value.Value, `"`))
				}
			}
		case *ast.TypeSpec:
			d.comments[declared.Name.Name] = group.Doc.Text()
			if shape, ok := declared.Type.(*ast.StructType); ok {
				for _, field := range shape.Fields.List {
					for _, name := range field.Names {
						d.comments[declared.Name.Name+"."+name.Name] = field.Doc.Text()
					}
				}
			}
		}
	}
}

func (d *describer) document() object {
	paths := map[string]object{}
	for _, route := range routes {
		if paths[route.path] == nil {
			paths[route.path] = object{}
		}
		paths[route.path][strings.ToLower(route.method)] = d.operation(route)
	}
	var codes []string
	for _, code := range slices.Sorted(maps.Keys(statuses)) {
		codes = append(codes, fmt.Sprintf("%s: %d", code, statuses[code]))
	}
	return object{
		"openapi": "3.0.3",
		"info": object{
			"title": "srptd", "version": "1",
			"description": "Pools, disks, snapshots, hosts, maps and tokens. Every route is on the admin socket, where it needs no token. " +
				"Those that name a security scheme are also offered over TCP. Answers may gain fields.",
		},
		"paths": paths,
		"components": object{
			"schemas":         d.schemas,
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses": object{"Error": object{
				"description": "A failure. Its code decides the status (" + strings.Join(codes, ", ") + "), but invalid may also be 405 or 413.",
				"content":     d.content(reflect.TypeFor[api.Error]()),
			}},
		},
	}
}

func (d *describer) operation(route *spec) object {
	success := object{"description": "Success.", "content": d.content(route.out)}
	if route.out == reflect.TypeFor[stream]() {
		success["description"] = "The stream. If the export fails, the connection is broken before the last chunk. " +
			"Only a client that sent TE: trailers gets a last chunk even then, and must check that the trailer " + resultTrailer + " is " + exportComplete + "."
	}
	operation := object{
		"operationId": route.id, "summary": route.summary,
		"responses": object{"200": success, "default": object{"$ref": "#/components/responses/Error"}},
	}
	if route.overTCP {
		operation["security"] = []object{{"token": []string{}}}
	} else {
		operation["description"] = "Only on the admin socket."
	}
	var parameters []object
	for _, m := range wildcard.FindAllStringSubmatch(route.path, -1) {
		parameters = append(parameters, object{"name": m[1], "in": "path", "required": true, "schema": object{"type": "string", "maxLength": maxName}})
	}
	for _, p := range route.query {
		parameters = append(parameters, object{"name": p.name, "in": "query", "description": p.meaning, "schema": object{"type": p.kind}})
	}
	if parameters != nil {
		operation["parameters"] = parameters
	}
	if route.in != reflect.TypeFor[none]() {
		operation["requestBody"] = object{"required": !route.isStream(), "content": d.content(route.in)}
	}
	return operation
}

func (d *describer) content(t reflect.Type) object {
	if t == reflect.TypeFor[stream]() {
		return object{octets: object{"schema": object{"type": "string", "format": "binary"}}}
	}
	return object{"application/json": object{"schema": d.schema(t)}}
}

func (d *describer) schema(t reflect.Type) object {
	switch t {
	case reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}
	case reflect.TypeFor[json.RawMessage]():
		return object{"type": "object"}
	}
	switch t.Kind() {
	case reflect.Bool:
		return object{"type": "boolean"}
	case reflect.Int, reflect.Int64, reflect.Uint64:
		return object{"type": "integer", "format": "int64"}
	case reflect.Float64:
		return object{"type": "number"}
	case reflect.String:
		if values := d.values[t.Name()]; values != nil {
			return object{"type": "string", "enum": values}
		}
		return object{"type": "string"}
	case reflect.Pointer:
		return d.schema(t.Elem())
	case reflect.Slice:
		return object{"type": "array", "items": d.schema(t.Elem())}
	case reflect.Struct:
		d.schemas[t.Name()] = d.structure(t)
		return object{"$ref": "#/components/schemas/" + t.Name()}
	}
	panic(fmt.Sprintf("no schema for %s", t))
}

func jsonName(field reflect.StructField) (name string, optional bool) {
	name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name, options != ""
}

func (d *describer) structure(t reflect.Type) object {
	properties, required := object{}, []string{}
	var add func(reflect.Type)
	add = func(t reflect.Type) {
		for field := range t.Fields() {
			name, optional := jsonName(field)
			if field.Anonymous {
				add(field.Type)
			}
			if field.Anonymous || name == "-" {
				continue
			}
			schema := d.schema(field.Type)
			if comment := d.comments[t.Name()+"."+field.Name]; comment != "" {
				if schema["$ref"] != nil { // which tolerates nothing beside it
					schema = object{"allOf": []object{schema}}
				}
				schema["description"] = inJSONTerms(comment, t)
			}
			properties[name] = schema
			if !optional {
				required = append(required, name)
			}
		}
	}
	add(t)
	_, about, _ := strings.Cut(d.comments[t.Name()], " ")
	schema := object{"type": "object", "description": t.Name() + " " + inJSONTerms(about, t), "properties": properties}
	if len(required) > 0 {
		schema["required"] = required
	}
	return schema
}

var capitalized = regexp.MustCompile(`\b[A-Z]\w+\b`)

// inJSONTerms gives the fields in a comment the names that clients know.
func inJSONTerms(comment string, t reflect.Type) string {
	return capitalized.ReplaceAllStringFunc(strings.Join(strings.Fields(comment), " "), func(word string) string {
		field, _ := t.FieldByName(word)
		if name, _ := jsonName(field); name != "" {
			return "`" + name + "`"
		}
		return word
	})
}
