package promises

import (
	"go/ast"
	"os"
	"testing"

	"golang.org/x/tools/go/packages"
)

// Go turns any string literal into a health.Code without a word, and such a code would be missing from the manual.
func TestEveryProblemCodeIsDeclared(t *testing.T) {
	if os.Getenv("KEELSON_TEST_BUILD") == "" {
		t.Skip("SKIPPED: `make test-api` runs this")
	}
	const health = "keelson.dev/keelson/pkg/internal/model/health"
	all, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedTypesInfo | packages.NeedSyntax}, "keelson.dev/keelson/pkg/internal/...")
	if err != nil || packages.PrintErrors(all) > 0 {
		t.Fatal("cannot load the packages: ", err)
	}
	declared := 0
	for _, p := range all {
		for expression, is := range p.TypesInfo.Types {
			if literal, ok := expression.(*ast.BasicLit); !ok || literal.Value == `""` || is.Type.String() != health+".Code" {
				continue
			} else if p.PkgPath == health {
				declared++
			} else {
				t.Errorf("%s: declare the code %s in package health, and use its constant", p.Fset.Position(literal.Pos()), literal.Value)
			}
		}
	}
	if declared == 0 {
		t.Error("not even the declared codes were found")
	}
}
