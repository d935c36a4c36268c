package health

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/platform/doctest"
)

const (
	intro = "`keelson status`, `check` and `diagnose` give each problem a code, a message and mostly a fix. Match on the code, which never changes;\n" +
		"the words may. `-o json`, the metrics and the journal's field `KEELSON_PROBLEM` have the codes.\n"
	families = "\n## Codes that hold a name\n\n| code | meaning |\n| --- | --- |\n" +
		"| `source-KIND` | Not all of this server's `stacks`, `manifests`, `charts` or `cloud` config are in use. |\n" +
		"| `operator-NAME` | The operator's controller of that name fails. |\n" +
		"| `stacks`, `volumes`, or another controller's name | The stack engine, or that controller beside it, fails. |\n" +
		"| a host's state, such as `unreachable` or `foreign` | `keelson fleet` cannot work with that host. |\n"
)

func TestGeneratedPage(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "codes.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	text, seen := intro, map[string]bool{}
	for _, declaration := range file.Decls {
		group, _ := declaration.(*ast.GenDecl)
		if group == nil || group.Tok != token.CONST {
			continue
		}
		text += "\n## " + strings.TrimSuffix(group.Doc.Text(), ".\n") + "\n\n| code | meaning |\n| --- | --- |\n"
		for _, spec := range group.Specs {
			value := spec.(*ast.ValueSpec)
			code, meaning := strings.Trim(value.Values[0].(*ast.BasicLit).Value, `"`), strings.TrimSpace(value.Comment.Text())
			if seen[code] || meaning == "" {
				t.Errorf("%s is declared twice, or has no description", code)
			}
			seen[code], text = true, text+"| `"+code+"` | "+meaning+" |\n"
		}
	}
	doctest.Page(t, "problems", "Problem codes", "pkg/internal/model/health/codes.go", text+families)
}
