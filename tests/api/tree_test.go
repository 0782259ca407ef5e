package api

import (
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// tree is the module as the compiler sees it.
type tree struct {
	t        *testing.T
	packages map[string]listing // by import path
	files    *token.FileSet
	importer types.Importer
}

// listing is a package as `go list` describes it.
type listing struct {
	ImportPath, Name, Dir, Export string
	GoFiles                       []string
}

// loadTree compiles packages of the module in dir, with build tags.
func loadTree(t *testing.T, dir, tags string, paths ...string) *tree {
	x := &tree{t: t, packages: map[string]listing{}, files: token.NewFileSet()}
	args := append([]string{"list", "-C", dir, "-tags=" + tags, "-pgo=off", "-buildvcs=false", "-export", "-deps", "-json=ImportPath,Name,Dir,Export,GoFiles"}, paths...)
	for decoder := json.NewDecoder(strings.NewReader(run(t, "go", args...))); decoder.More(); {
		var p listing
		must(t, decoder.Decode(&p))
		x.packages[p.ImportPath] = p
		if strings.HasPrefix(p.ImportPath, module) {
			_, err := os.ReadDir(p.Dir) // Tells the test cache that the result depends on these files.
			must(t, err)
		}
	}
	x.importer = importer.ForCompiler(x.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(x.packages[path].Export) })
	return x
}

func (x *tree) parse(name string) (files []*ast.File) {
	p := x.packages[module+name]
	for _, file := range p.GoFiles {
		parsed, err := parser.ParseFile(x.files, filepath.Join(p.Dir, file), nil, parser.SkipObjectResolution)
		must(x.t, err)
		files = append(files, parsed)
	}
	return files
}

// declared returns all that a package without cgo declares, exported or not.
func (x *tree) declared(name string) []types.Object {
	config := types.Config{Importer: x.importer, IgnoreFuncBodies: true}
	p, err := config.Check(module+name, x.files, x.parse(name), nil)
	must(x.t, err)
	return objectsOf(p)
}

func objectsOf(p *types.Package) (objects []types.Object) {
	for _, name := range p.Scope().Names() {
		objects = append(objects, p.Scope().Lookup(name))
	}
	return objects
}

func typeText(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }
