// Package yamltree is the only reader of the YAML and JSON that users write. It returns a tree in which every value has its exact text
// and its line, and can give the values the types that kubectl and Helm would. It does no I/O, and its errors never quote a value.
package yamltree

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Place is where a value came from: a file, with or without a line, a variable or a flag. The zero Place means a default value.
type Place struct {
	Source string
	Line   int
}

// OnLine is another line of the same source.
func (p Place) OnLine(line int) Place { return Place{p.Source, line} }

func (p Place) String() string {
	if p.Source == "" {
		return "default"
	}
	source := p.Source
	// A line break in a file's name would otherwise split a message, or end a comment.
	if quoted := strconv.Quote(source); quoted != `"`+source+`"` {
		source = quoted
	}
	if p.Line == 0 {
		return source
	}
	return source + ":" + strconv.Itoa(p.Line)
}

// Faultf returns a fault at this place.
func (p Place) Faultf(format string, args ...any) *Fault {
	return &Fault{p, fmt.Sprintf(format, args...)}
}

// Fault says what is wrong at a place, and how to fix it.
type Fault struct {
	At      Place
	Message string
}

func (f Fault) Error() string { return f.At.String() + ": " + f.Message }

// Kind is the shape of a value.
type Kind int

// The kinds of values.
const (
	Null Kind = iota
	Scalar
	List
	Mapping
)

func (k Kind) String() string {
	return [...]string{Null: "nothing", Scalar: "a single value", List: "a list", Mapping: "a mapping"}[k]
}

// Node is a value. An alias is the same Node as its anchor, so copy a Node before changing it.
type Node struct {
	Kind Kind
	At   Place
	// Text is a scalar as it was written, whatever type YAML would give it.
	Text  string
	Items []*Node
	// Pairs include repeated keys and merge keys.
	Pairs []Pair
	// Glued marks an item of a [ ] list that follows an unquoted item and a comma with no space. The user may have meant the two items
	// as one value.
	Glued bool

	style yaml.Style
	tag   string
}

// Pair is an entry of a mapping.
type Pair struct {
	Name  string
	At    Place
	Value *Node

	key *Node
}

func (p Pair) merges() bool { return p.key.tag == "!!merge" }

// OneLine is Text without the line breaks that end a block scalar.
func (n *Node) OneLine() string {
	if n.style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		return strings.TrimRight(n.Text, "\n")
	}
	return n.Text
}

// Unset reports whether the value is null or empty text.
func (n *Node) Unset() bool { return n.Kind == Null || n.Kind == Scalar && n.OneLine() == "" }

// Entries returns a mapping's pairs with merge keys resolved. The mapping's own keys win, and then the keys that were merged first.
// For a repeated key, it returns the first pair and adds a fault.
func (n *Node) Entries() (entries []Pair, faults []Fault) {
	var merged []Pair
	seen := map[string]Place{}
	for _, p := range n.Pairs {
		if first, repeated := seen[p.Name]; repeated {
			faults = append(faults, *repeatedKey(p, first))
		} else if seen[p.Name] = p.At; !p.merges() {
			entries = append(entries, p)
		} else {
			for _, source := range p.Value.mergeSources() {
				more, wrong := source.Entries()
				merged, faults = append(merged, more...), append(faults, wrong...)
			}
		}
	}
	for _, p := range merged {
		if _, taken := seen[p.Name]; !taken {
			seen[p.Name], entries = p.At, append(entries, p)
		}
	}
	return entries, faults
}

func (n *Node) mergeSources() []*Node {
	if n.Kind == List {
		return n.Items
	}
	return []*Node{n}
}

// repeatedKey returns the fault for a repeated key. It hides the text after '=', because a misplaced argument can be read as a key,
// and faults must not quote values.
func repeatedKey(p Pair, first Place) *Fault {
	name, _, _ := strings.Cut(p.Name, "=")
	return p.At.Faultf("key %.60q is repeated from line %d; keep one of them", name, first.Line)
}
