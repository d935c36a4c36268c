package engine

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	module       = "keelson.dev/keelson/"
	stackPackage = module + "pkg/internal/model/stack"
)

func parseFiles(t *testing.T, pattern string) map[string]*ast.File {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	must(t, err)
	files := map[string]*ast.File{}
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			files[path], err = parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			must(t, err)
		}
	}
	if len(files) == 0 {
		t.Fatalf("no Go file matches %s", pattern)
	}
	return files
}

// stackName returns NAME if a node is the expression stack.NAME.
func stackName(node ast.Node) string {
	if selector, ok := node.(*ast.SelectorExpr); ok {
		if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Name == "stack" {
			return selector.Sel.Name
		}
	}
	return ""
}

// publicNames lists the types and constants of package stack that package cli exports under a name of its own.
func publicNames(t *testing.T) (names []string) {
	for _, file := range parseFiles(t, "../../../cli/*.go") {
		ast.Inspect(file, func(node ast.Node) bool {
			if alias, ok := node.(*ast.TypeSpec); ok && alias.Name.IsExported() && alias.Assign.IsValid() {
				names = append(names, stackName(alias.Type))
			} else if value, ok := node.(*ast.ValueSpec); ok && value.Names[0].IsExported() && len(value.Values) == 1 {
				names = append(names, stackName(value.Values[0]))
			}
			return true
		})
	}
	return names
}

// privateUses lists what a file uses of Keelson that a distribution could not. The stacks' own YAML and shared code are fine.
func privateUses(file *ast.File, public []string) (uses []string) {
	for _, spec := range file.Imports {
		path := strings.Trim(spec.Path.Value, `"`)
		allowed := path == module+"manifests" || path == module+"pkg/internal/stacks/addon" || path == stackPackage && spec.Name == nil
		if strings.HasPrefix(path, module) && !allowed {
			uses = append(uses, path)
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		if name := stackName(node); name != "" && !slices.Contains(public, name) {
			uses = append(uses, "stack."+name)
		}
		return true
	})
	return uses
}

// The stock stacks cannot import package cli, because cli imports them. They import the package that cli's types are aliases of.
func TestStockStacksUseOnlyThePublicAPI(t *testing.T) {
	public := publicNames(t)
	for path, file := range parseFiles(t, "../*/*.go") {
		if slices.Contains([]string{"chartobjects", "engine", "helm", "source", "volumehelper"}, file.Name.Name) {
			continue // these are not stacks
		} else if uses := privateUses(file, public); len(uses) > 0 {
			t.Errorf("%s uses what package cli does not export: %s", path, strings.Join(uses, ", "))
		}
	}

	const render = module + "pkg/internal/plan/render"
	cheat, err := parser.ParseFile(token.NewFileSet(), "", `package cheat; import ("`+render+`"; "`+stackPackage+`"); var _, _ = stack.Call, stack.Context{}`, 0)
	must(t, err)
	if diff := cmp.Diff([]string{render, "stack.Call"}, privateUses(cheat, public)); diff != "" {
		t.Errorf("the check misses a private use:\n%s", diff)
	}
}
