package yamltree

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"

	"keelson.dev/keelson/pkg/internal/platform/textfile"
)

const maxDepth = 100

// Options are the rules for one kind of file. The limits apply with every alias expanded.
type Options struct {
	// MaxSize is in bytes, and a whole number of MiB. MaxValues counts keys too.
	MaxSize, MaxValues int
	// AnyTag accepts tags such as !env and ignores them, as kubectl and Helm do.
	AnyTag bool
}

// Parse returns the documents of a file that are not empty.
func Parse(source string, data []byte, options Options) (documents []*Node, fault *Fault) {
	b := builder{Options: options, at: Place{Source: source}, anchors: map[*yaml.Node]anchor{}, damaged: !utf8.Valid(data)}
	if len(data) > options.MaxSize {
		return nil, b.at.Faultf("it is larger than %d MiB; split it, or check that this is the right file", options.MaxSize>>20)
	}
	text := textfile.Decode(data)
	// Add a final line break, as kubectl and Helm do. That changes the value of a block scalar at the end of the file.
	if last, _ := utf8.DecodeLastRuneInString(text); !strings.ContainsRune("\n\r\u0085\u2028\u2029", last) {
		text += "\n"
	}
	roots, err := b.load(text)
	if stopped, is := errors.AsType[*yaml.LoadError](err); is && b.used.depth > maxDepth {
		b.charge(b.at.OnLine(stopped.Mark.Line), b.used)
	} else if err != nil {
		return nil, syntaxFault(b.at, text, err)
	}
	for _, root := range roots {
		if n := b.build(root, 1); n.Kind != Null {
			documents = append(documents, n)
		}
	}
	if b.fault != nil {
		return nil, b.fault
	}
	return documents, nil
}

// ParseOne is Parse for a file of at most one document. An empty file gives a null.
func ParseOne(source string, data []byte, options Options) (*Node, *Fault) {
	switch documents, fault := Parse(source, data, options); {
	case fault != nil:
		return nil, fault
	case len(documents) == 0:
		return &Node{At: Place{Source: source}}, nil
	case len(documents) > 1:
		return nil, documents[1].At.Faultf("a second YAML document starts here; join it to the first, or move it to a file of its own")
	default:
		return documents[0], nil
	}
}

// builder turns the library's nodes into ours. It stops at the first fault.
type builder struct {
	Options
	at Place
	// damaged is set if U+FFFD may stand for bytes that were not text.
	damaged bool
	anchors map[*yaml.Node]anchor
	used    weight
	fault   *Fault
}

// weight is what a value counts against the limits.
type weight struct{ size, values, depth int }

type anchor struct {
	node *Node
	weight
}

func (b *builder) load(text string) (roots []*yaml.Node, err error) {
	if json.Valid([]byte(text)) {
		return []*yaml.Node{jsonNodes(text, b.MaxValues)}, nil
	}
	limit := loaderlimits.DepthFunc(func(depth int, _ *yaml.DepthContext) error {
		if b.used.depth = depth; depth > maxDepth {
			return errors.New("too deep")
		}
		return nil
	})
	loader, err := yaml.NewLoader(strings.NewReader(text), yaml.WithPlugin(loaderlimits.New(limit)))
	for err == nil {
		var document yaml.Node
		if err = loader.Load(&document); err == nil {
			roots = append(roots, document.Content...)
		}
	}
	if errors.Is(err, io.EOF) {
		return roots, nil
	}
	return nil, err
}

func (b *builder) fail(at Place, format string, args ...any) {
	if b.fault == nil {
		b.fault = at.Faultf(format, args...)
	}
}

func (b *builder) charge(at Place, w weight) {
	switch b.used = (weight{b.used.size + w.size, b.used.values + w.values, max(b.used.depth, w.depth)}); {
	case w.depth > maxDepth:
		b.fail(at, "nested more than %d levels deep; check the brackets, indentation and aliases", maxDepth)
	case b.used.values > b.MaxValues:
		b.fail(at, "more than %d keys and values, with aliases written out; split the file, or check that it is the right one", b.MaxValues)
	case b.used.size > b.MaxSize:
		b.fail(at, "aliases make the file larger than %d MiB; use fewer of them", b.MaxSize>>20)
	}
}

func (b *builder) build(source *yaml.Node, depth int) *Node {
	n := &Node{At: b.at.OnLine(source.Line), Text: source.Value, style: source.Style, tag: source.Tag}
	if source.Kind == yaml.AliasNode {
		target, finished := b.anchors[source.Alias]
		if !finished {
			b.fail(n.At, "an alias is inside its own anchor; write the value out")
			return n
		}
		b.charge(n.At, weight{target.size, target.values, depth + target.depth})
		return target.node
	}
	before := b.used
	b.used.depth = 0
	if b.charge(n.At, weight{len(n.Text), 1, depth}); b.fault != nil {
		return n
	}
	if !b.AnyTag && n.style&yaml.TaggedStyle != 0 && !slices.Contains(strings.Fields("!!null !!str !!int !!float !!bool !!seq !!map !!merge"), n.tag) {
		b.fail(n.At, "this YAML tag is not supported; remove it, or put quotes around a value that starts with '!'")
	}
	switch {
	case source.Kind == yaml.SequenceNode:
		n.Kind = List
		for i, item := range source.Content {
			if n.Items = append(n.Items, b.build(item, depth+1)); i > 0 && glued(source.Content[i-1], item) {
				n.Items[i].Glued = true
			}
		}
	case source.Kind == yaml.MappingNode:
		n.Kind = Mapping
		for pair := range slices.Chunk(source.Content, 2) {
			n.Pairs = append(n.Pairs, b.pair(pair[0], pair[1], depth+1))
		}
	case b.damaged && strings.ContainsRune(n.Text, utf8.RuneError):
		b.fail(n.At, "a key or value is not text in UTF-8; save the file in that encoding")
	case n.tag != "!!null":
		n.Kind = Scalar
	}
	if source.Anchor != "" {
		b.anchors[source] = anchor{n, weight{b.used.size - before.size, b.used.values - before.values, b.used.depth - depth}}
	}
	b.used.depth = max(b.used.depth, before.depth)
	return n
}

func glued(before, item *yaml.Node) bool {
	plain := func(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Style == 0 }
	return plain(before) && plain(item) && item.Line == before.Line && item.Column == before.Column+utf8.RuneCountInString(before.Value)+1
}

func (b *builder) pair(keySource, valueSource *yaml.Node, depth int) Pair {
	key, at := b.build(keySource, depth), b.at.OnLine(keySource.Line)
	switch {
	case key.Kind == List || key.Kind == Mapping:
		b.fail(at, "a key is %s; fill in {{ templates }}, or put quotes around them", key.Kind)
	case key.style == 0 && strings.HasPrefix(key.Text, "\u00a0"):
		b.fail(at, noBreakSpace)
	case key.style == 0 && strings.HasPrefix(key.Text, "//") && strings.HasSuffix(key.Text, `"`):
		b.fail(at, jsonComment)
	case key.style == 0 && strings.HasPrefix(key.Text, "\ufeff"):
		b.fail(at, strayMark)
	}
	p := Pair{Name: key.OneLine(), At: at, Value: b.build(valueSource, depth), key: key}
	if p.merges() && slices.ContainsFunc(p.Value.mergeSources(), func(n *Node) bool { return n.Kind != Mapping }) {
		b.fail(at, `"<<" can merge only mappings; give it an alias of one`)
	}
	return p
}
