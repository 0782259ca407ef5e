package api

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// effectsInConditions finds each if and switch that begins with a statement other
// than a declaration with := or an assignment to err alone. A reader who follows
// the conditions would miss what such a statement changes.
func effectsInConditions(file *ast.File) (found []token.Pos) {
	for node := range ast.Preorder(file) {
		var first ast.Stmt
		switch s := node.(type) {
		case *ast.IfStmt:
			first = s.Init
		case *ast.SwitchStmt:
			first = s.Init
		case *ast.TypeSwitchStmt:
			first = s.Init
		}
		if first != nil && !isPlain(first) {
			found = append(found, first.Pos())
		}
	}
	return found
}

func isPlain(s ast.Stmt) bool {
	assignment, ok := s.(*ast.AssignStmt)
	if !ok {
		return false
	}
	keepsAValue := func(target ast.Expr) bool {
		name, ok := target.(*ast.Ident)
		return !ok || name.Name != "err" && name.Name != "_"
	}
	return assignment.Tok == token.DEFINE || !slices.ContainsFunc(assignment.Lhs, keepsAValue)
}

func TestEffectsInConditionsAreFound(t *testing.T) {
	for code, want := range map[string]int{
		"if err := f(); err != nil {}":       0,
		"if _, err = f(); err != nil {}":     0,
		"for i = 0; i < n; i++ {}":           0,
		"if x.y = z; x.y {}":                 1,
		"if x, err = f(); err != nil {}":     1,
		"if a {} else if n--; n == 0 {}":     1,
		"if f(); done {}":                    1,
		"switch x += 1; {}":                  1,
		"switch x = y; x.(type) {}":          1,
		"go func() { if x = y; x > 0 {} }()": 1,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() {"+code+"}", parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(effectsInConditions(file)); got != want {
			t.Errorf("%s: found %d, want %d", code, got, want)
		}
	}
}

// It reads every file, so that build tags hide none.
func TestNoConditionAssigns(t *testing.T) {
	files, count := token.NewFileSet(), 0
	err := filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "testdata"):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go"):
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		count++
		for _, pos := range effectsInConditions(file) {
			t.Errorf("%s: put this statement on a line of its own, before the condition", files.Position(pos))
		}
		return nil
	})
	if err != nil || count < 100 {
		t.Fatalf("read %d files: %v", count, err)
	}
}
