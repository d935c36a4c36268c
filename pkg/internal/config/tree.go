package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// What all the aliases of one file may stand for.
const (
	maxAliasNodes = 2000
	maxAliasText  = 256 << 10
)

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mapNode
)

// node is a YAML value with its aliases resolved. A scalar is its text, whatever type YAML would give it.
type node struct {
	kind  nodeKind
	at    place
	text  string
	items []*node
	pairs []pair
	// glued marks an unquoted scalar right after a comma in [ ], which may be the rest of the one before.
	glued bool
	// quoted marks a scalar that no reader would take for a number.
	quoted bool
	// lineEnds is what a block scalar has after its text.
	lineEnds string
}

type pair struct {
	name  string
	at    place
	merge bool // the key is <<
	value *node
}

func (n *node) unset() bool {
	return n.kind == nullNode || (n.kind == scalarNode && n.text == "")
}

func (n *node) describe() string {
	return [...]string{nullNode: "nothing", scalarNode: "a single value", listNode: "a list", mapNode: "a mapping"}[n.kind]
}

// parse turns the bytes of a file or of a variable into a tree, or says why not.
func parse(data []byte, at place) (root *node, faults []fault) {
	// A bug in the library, met at a reload, must not end the node.
	defer func() {
		if recover() != nil {
			root, faults = nil, []fault{{at, "not valid YAML; check its brackets, quotes, anchors and tags"}}
		}
	}()
	text, faults := cleanText(data, at)
	if faults != nil {
		return nil, faults
	}
	tokens, f := scan(text, at)
	if f != nil {
		return nil, []fault{*f}
	}
	if len(tokens) == 0 {
		return &node{at: at}, nil
	}
	// Repeated keys are reported later, together with the other faults.
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		var located yaml.Error
		if errors.As(err, &located) && located.GetToken() != nil {
			here := at.onLine(located.GetToken().Position.Line)
			return nil, []fault{*cmp.Or(missingSpace(text, here), syntaxFault(here, located.GetMessage()))}
		}
		return nil, []fault{*syntaxFault(at.onLine(tokens[len(tokens)-1].Position.Line), "it ends too early")}
	}
	b := builder{at: at, anchors: map[string]*node{}}
	root = b.build(file.Docs[0].Body)
	return root, b.faults
}

// missingSpace recognises "key:value" on a line that the parser refused, for which its own words are no help.
func missingSpace(text string, at place) *fault {
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		if number++; number < at.line {
			continue
		}
		name, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		if only(strings.ToLower(name), letters) && rest != "" && rest[0] != ' ' && rest[0] != '\t' {
			return faultAt(at, "key %s needs a plain space after its ':'", quote(name))
		}
		break
	}
	return nil
}

// builder turns the library's syntax tree into nodes.
type builder struct {
	at                    place
	anchors               map[string]*node
	aliasNodes, aliasText int
	faults                []fault
}

func (b *builder) build(source ast.Node) *node {
	if source == nil {
		return &node{at: b.at}
	}
	tk := source.GetToken()
	n := &node{at: b.at.onLine(tk.Position.Line)}
	switch source := source.(type) {
	case *ast.NullNode:
		if tk.Type != token.ImplicitNullType {
			n.text = tk.Value
		}
	case *ast.MappingNode:
		n.kind = mapNode
		for _, entry := range source.Values {
			n.pairs = append(n.pairs, b.pair(entry))
		}
	case *ast.SequenceNode:
		n.kind = listNode
		for _, value := range source.Values {
			n.items = append(n.items, b.build(value))
		}
	case *ast.MappingKeyNode:
		return b.build(source.Value)
	case *ast.AnchorNode:
		// The name is known only after its value, so nothing can contain itself.
		n = b.build(source.Value)
		b.anchors[source.Name.GetToken().Value] = n
	case *ast.AliasNode:
		return b.alias(source.Value.GetToken().Value, n.at)
	case *ast.TagNode:
		return b.tagged(source, n.at)
	case *ast.LiteralNode:
		n.kind, n.text, n.quoted = scalarNode, strings.TrimRight(source.Value.Value, "\n"), true
		n.lineEnds = source.Value.Value[len(n.text):]
	case ast.ScalarNode:
		n.kind, n.text = scalarNode, tk.Value
		if n.quoted = tk.Indicator == token.QuotedScalarIndicator; n.quoted {
			break
		}
		n.glued = tk.Prev != nil && tk.Prev.Type == token.CollectEntryType && strings.HasPrefix(tk.Origin, tk.Value)
		// The scanner would drop it without a word.
		if strings.Contains(strings.TrimSpace(tk.Origin), "\t") {
			b.fail(n.at, "a key or value has a tab in it; remove the tab")
		}
	default:
		b.faults = append(b.faults, *syntaxFault(n.at, "expected a key or a value"))
	}
	return n
}

func (b *builder) pair(entry *ast.MappingValueNode) pair {
	name := b.build(entry.Key)
	at := b.at.onLine(entry.Key.GetToken().Position.Line)
	if name.kind == listNode || name.kind == mapNode {
		b.fail(at, "a key is %s; write a name", name.describe())
	}
	return pair{name: name.text, at: at, merge: entry.Key.IsMergeKey(), value: b.build(entry.Value)}
}

func (b *builder) tagged(source *ast.TagNode, at place) *node {
	n := *b.build(source.Value)
	switch tag := source.Start.Value; {
	case tag == "!!null":
		n.kind = nullNode
	case tag == "!!str" && (n.kind == nullNode || n.kind == scalarNode):
		n.kind, n.quoted = scalarNode, true
	case !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!seq", "!!map", "!!merge"}, tag):
		b.fail(at, "this YAML tag is not supported; remove it, or put quotes around a value that starts with '!'")
	}
	return &n
}

func (b *builder) alias(name string, at place) *node {
	target, found := b.anchors[name]
	switch {
	case !found:
		b.fail(at, `an alias has no anchor above it; put quotes around a value that starts with '*', as in "*.example.com"`)
	case b.overspent():
	case b.charge(target):
		return target
	default:
		b.fail(at, "aliases stand for more than %d values or %d KiB; write the values out", maxAliasNodes, maxAliasText>>10)
	}
	return &node{at: at}
}

// charge counts a tree against the budget of aliases, and reports whether it fits.
func (b *builder) charge(n *node) bool {
	b.aliasNodes++
	b.aliasText += len(n.text)
	for _, child := range n.items {
		if !b.charge(child) {
			return false
		}
	}
	for _, p := range n.pairs {
		b.aliasText += len(p.name)
		if !b.charge(p.value) {
			return false
		}
	}
	return !b.overspent()
}

func (b *builder) overspent() bool {
	return b.aliasNodes > maxAliasNodes || b.aliasText > maxAliasText
}

func (b *builder) fail(at place, format string, args ...any) {
	b.faults = append(b.faults, *faultAt(at, format, args...))
}
