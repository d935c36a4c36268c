package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/platform/doctest"
)

func TestGeneratedPageOfPorts(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "ports.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	text := "`keelson check` finds a port that is taken, and prints the rules that your firewall needs. NodePorts use 30000 to 32767 by default.\n" +
		"Cilium also needs 4240/TCP between nodes.\n"
	for _, declaration := range file.Decls {
		group := declaration.(*ast.GenDecl)
		text += "\n## " + strings.TrimSuffix(group.Doc.Text(), ".\n") + "\n\n| port | protocol | on which nodes | for | used by |\n| --- | --- | --- | --- | --- |\n"
		for _, spec := range group.Specs {
			port := spec.(*ast.ValueSpec)
			cells := strings.Split(strings.TrimSpace(port.Comment.Text()), "; ")
			if len(cells) != 4 {
				t.Errorf("the comment of %s must have four parts", port.Names[0])
			}
			text += "| " + port.Values[0].(*ast.BasicLit).Value + " | " + strings.Join(cells, " | ") + " |\n"
		}
	}
	doctest.Page(t, "ports", "Ports", "pkg/internal/model/layout/ports.go", text)
}
