package promises

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// apidiff would not do: it does not look into the internal types that the public ones are aliases of.

func goAPI(t *testing.T, patterns ...string) (lines []string) {
	for line := range strings.Lines(run(t, exec.Command("go", append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, patterns...)...))) {
		path, export, _ := strings.Cut(strings.TrimSpace(line), " ")
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(export) }).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		lines = append(lines, describe(pkg)...)
	}
	for _, line := range lines {
		if strings.Contains(line, "/internal/") {
			t.Errorf("a user cannot name this type: %s", line)
		}
	}
	return lines
}

// describe has a line for each thing that a program can depend on, written so that a compatible change only adds lines.
func describe(pkg *types.Package) (lines []string) {
	label := pkg.Name()
	if _, provider, is := strings.Cut(pkg.Path(), "/apis/capi/"); is {
		label = provider // the config's package is v1 too
	}
	// A type goes by its public name, so that it can move.
	public := map[string]string{}
	for _, name := range pkg.Scope().Names() {
		if named, ok := types.Unalias(pkg.Scope().Lookup(name).Type()).(*types.Named); ok && token.IsExported(name) {
			if _, isType := pkg.Scope().Lookup(name).(*types.TypeName); isType {
				public[named.Obj().Pkg().Path()+"."+named.Obj().Name()] = name
			}
		}
	}
	var show func(types.Type) string
	show = func(t types.Type) string {
		if signature, ok := t.(*types.Signature); ok {
			list := func(tuple *types.Tuple) string {
				var each []string
				for v := range tuple.Variables() {
					each = append(each, show(v.Type()))
				}
				return "(" + strings.Join(each, ", ") + ")"
			}
			text := "func"
			for parameter := range signature.TypeParams().TypeParams() {
				text += "[" + show(parameter.Constraint()) + "]"
			}
			if text += list(signature.Params()); signature.Variadic() {
				text += "..."
			}
			return text + " " + list(signature.Results())
		}
		return regexp.MustCompile(`[\w./-]+\.\w+`).ReplaceAllStringFunc(types.TypeString(t, nil), func(name string) string {
			if short, ok := public[name]; ok {
				return short
			}
			return strings.TrimPrefix(name, pkg.Path()+".")
		})
	}
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		add := func(format string, args ...any) {
			lines = append(lines, strings.TrimSpace("go "+label+"."+name+fmt.Sprintf(format, args...)))
		}
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			add(" const %s = %s", show(object.Type()), object.Val())
		case *types.TypeName:
			t := types.Unalias(object.Type())
			switch shape := t.Underlying().(type) {
			case *types.Struct:
				add(" struct")
				for i := range shape.NumFields() {
					if field := shape.Field(i); field.Exported() {
						add(".%s %s %s", field.Name(), show(field.Type()), shape.Tag(i))
					}
				}
			case *types.Interface:
				// One line, since a new method breaks those who implement it.
				var methods []string
				for method := range shape.Methods() {
					methods = append(methods, method.Name()+" "+show(method.Type()))
				}
				add(" interface{%s}", strings.Join(methods, "; "))
			default:
				add(" type %s", show(shape))
			}
			if types.Comparable(t) {
				add(" is comparable")
			}
			for receiver, methods := range map[string]*types.MethodSet{"value": types.NewMethodSet(t), "pointer": types.NewMethodSet(types.NewPointer(t))} {
				for method := range methods.Methods() {
					if method.Obj().Exported() && !types.IsInterface(t) {
						add(".%s %s, on a %s", method.Obj().Name(), show(method.Type()), receiver)
					}
				}
			}
		default:
			add(" %s", show(object.Type()))
		}
	}
	return lines
}

func TestWhichChangesBreakAProgram(t *testing.T) {
	const source = `package p
		type S struct{ A int }
		func (S) M(x int) {}
		type I interface{ M() }
		const C = 1
		func F(a ...string) {}`
	api := func(source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "p.go", source, 0)
		if err != nil {
			t.Fatal(err)
		}
		pkg, err := new(types.Config).Check("example.com/p", files, []*ast.File{file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return describe(pkg)
	}
	for change, breaks := range map[[2]string]bool{
		{"A int", "A int; B bool"}: false, {"x int", "y int"}: false, {"(S)", "(s S)"}: false, {"const C", "func G() {}; const C"}: false,
		{"A int", "A int64"}: true, {"A int", "a int"}: true, {"A int", "A int; b []int"}: true, {"A int", "A int `json:\"b\"`"}: true,
		{"(S)", "(*S)"}: true, {"M() }", "M(); N() }"}: true, {"C = 1", "C = 2"}: true, {"...string", "[]string"}: true, {"func F", "func G"}: true,
	} {
		if lost := without(api(source), api(strings.Replace(source, change[0], change[1], 1))); len(lost) > 0 != breaks {
			t.Errorf("%q to %q loses %q", change[0], change[1], lost)
		}
	}
}
