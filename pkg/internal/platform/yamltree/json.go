package yamltree

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

// jsonNodes reads valid JSON with a JSON parser, as kubectl does, because a YAML parser refuses some JSON, such as an emoji written as
// two \u escapes. It stops after the first value beyond the limit.
func jsonNodes(text string, limit int) *yaml.Node {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	line, counted := 1, int64(0)
	var next func() *yaml.Node
	next = func() *yaml.Node {
		token, _ := decoder.Token() // the text is valid
		line, counted, limit = line+strings.Count(text[counted:decoder.InputOffset()], "\n"), decoder.InputOffset(), limit-1
		n := &yaml.Node{Kind: yaml.ScalarNode, Line: line, Value: fmt.Sprint(token)}
		switch token := token.(type) {
		case nil:
			n.Tag, n.Value = "!!null", "null"
		case string:
			n.Style = yaml.DoubleQuotedStyle
		case json.Delim:
			if n.Kind, n.Value = yaml.SequenceNode, ""; token == '{' {
				n.Kind = yaml.MappingNode
			}
			for decoder.More() && (limit >= 0 || len(n.Content)%2 == 1) {
				n.Content = append(n.Content, next())
			}
			if limit >= 0 {
				_, _ = decoder.Token() // the closing bracket
			}
		}
		return n
	}
	return next()
}
