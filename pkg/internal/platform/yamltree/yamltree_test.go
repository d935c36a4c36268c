package yamltree

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"

	emitter "go.yaml.in/yaml/v3"
	kubectl "sigs.k8s.io/yaml"
)

func read(text string) (any, *Fault) {
	root, fault := ParseOne("f.yaml", []byte(text), Options{MaxSize: 1 << 20, MaxValues: 20_000})
	if fault != nil {
		return nil, fault
	}
	return root.Typed(true)
}

func randomText(r *rand.Rand) (text string) {
	pieces := []string{"a", "word", " ", "  ", "\t", "\n", "\n", "\n\n\n\n\n\n\n\n\n", " \n", "\t\n", "\n\t", "\n ", "#", " #", ": ", ":", "- ", "? ", ",", "[", "}", "'", `"`, `\`,
		"|", ">", "&a", "*a", "!", "%", "<<", "---", "...", "```", "é", "🚢", "\u00a0", "0.0.0.0:1", "007", "yes"}
	for range r.IntN(7) {
		text += pieces[r.IntN(len(pieces))]
	}
	return text
}

// randomValue returns a value, and the same with a style for each part.
func randomValue(r *rand.Rand, depth int) (any, *emitter.Node) {
	style := []emitter.Style{0, 0, 0, emitter.FlowStyle}[r.IntN(4)]
	switch kind := r.IntN(4); {
	case depth == 0 || kind == 0 && depth < 3:
		fields, n := map[string]any{}, &emitter.Node{Kind: emitter.MappingNode, Style: style}
		for i := range 1 + r.IntN(3) {
			value, child := randomValue(r, depth+1)
			fields[fmt.Sprint("k", i)] = value
			n.Content = append(n.Content, &emitter.Node{Kind: emitter.ScalarNode, Value: fmt.Sprint("k", i)}, child)
		}
		return fields, n
	case kind == 1 && depth < 3:
		items, n := []any{}, &emitter.Node{Kind: emitter.SequenceNode, Style: style}
		for range r.IntN(3) {
			value, child := randomValue(r, depth+1)
			items, n.Content = append(items, value), append(n.Content, child)
		}
		return items, n
	}
	text := randomText(r)
	styles := []emitter.Style{0, emitter.LiteralStyle, emitter.LiteralStyle, emitter.FoldedStyle, emitter.SingleQuotedStyle, emitter.DoubleQuotedStyle}
	return text, &emitter.Node{Kind: emitter.ScalarNode, Tag: "!!str", Value: text, Style: styles[r.IntN(len(styles))]}
}

func TestWhatAnEmitterWritesIsReadBack(t *testing.T) {
	const seeds = 6000
	indicator, seen, misspelt := regexp.MustCompile(`(?m)[:-] ([|>])(\d?)([+-]?)$`), map[string]bool{}, 0
	for seed := range uint64(seeds) {
		r := rand.New(rand.NewPCG(seed, 1))
		want, tree := randomValue(r, 0)
		var out bytes.Buffer
		encoder := emitter.NewEncoder(&out)
		encoder.SetIndent(2 + 2*r.IntN(2))
		if err := encoder.Encode(tree); err != nil {
			t.Fatal(err)
		}
		text := out.String()
		// The emitter writes a few texts wrongly. Then kubectl's reader says what the file means.
		var theirs any
		if err := kubectl.Unmarshal(out.Bytes(), &theirs); err != nil {
			misspelt++
			continue
		} else if !reflect.DeepEqual(theirs, want) {
			want, misspelt = theirs, misspelt+1
		}
		for _, found := range indicator.FindAllStringSubmatch(text, -1) {
			seen[found[1]+strings.Repeat("N", len(found[2]))+found[3]] = true
		}
		variants := []string{text, strings.ReplaceAll(text, "\n", "\r\n"), "\ufeff---\n" + text + "...\n"}
		if !strings.HasSuffix(text, "\n\n") {
			variants = append(variants, strings.TrimSuffix(text, "\n"))
		}
		for _, saved := range variants {
			if got, fault := read(saved); fault != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: %q\n got: %q, %v\nwant: %q", seed, saved, got, fault, want)
			}
		}
	}
	if len(seen) != 12 || misspelt > seeds/5 {
		t.Errorf("the blocks had only the indicators %v, and the emitter got %d files wrong", seen, misspelt)
	}
}

// An emitter quotes these, and people do not.
func TestTextAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]string{
		"a: |\n  b = \n  c  \n":            `{"a":"b = \nc  \n"}`,
		"a: >+\n  b \n\n":                  `{"a":"b \n\n"}`,
		"a: |\n  b {\n  \tc\n  }":          `{"a":"b {\n\tc\n}\n"}`,
		"{a: [b=0.0.0.0:1, http://c/d?e]}": `{"a":["b=0.0.0.0:1","http://c/d?e"]}`,
		`{"a": "\ud83d\udea2\/"}`:          `{"a":"🚢/"}`,
	} {
		value, fault := read(text)
		if got, _ := json.Marshal(value); fault != nil || string(got) != want {
			t.Errorf("%q: got %s, %v", text, got, fault)
		}
	}
}

// These are not YAML, though some readers take them.
func TestLooseSpellingsGetTheirFix(t *testing.T) {
	for text, want := range map[string]string{
		"a: [-f, -]": "a lone dash", `a: "b"#c`: "a comment needs a space", `a: "it\'s"`: "remove the backslash",
		"\ufeff---\nb: 1": "byte-order mark", "a: {\n  // why\n  \"b\": 1}": "JSON has no comments",
	} {
		if _, fault := read("first: 1\n" + text); fault == nil || fault.At.Line < 2 || !strings.Contains(fault.Message, want) {
			t.Errorf("%q: got %v", text, fault)
		}
	}
}

func TestValuesAreTypedAsKubectlTypesThem(t *testing.T) {
	pieces := strings.Fields("0 0 1 7 9 12345678901 . . - + _ e E x o b F : y n on No true null ~ 2024-03-04 T10:00:00Z")
	for seed := range uint64(20_000) {
		r, word := rand.New(rand.NewPCG(seed, 2)), ""
		for range 1 + r.IntN(4) {
			word += pieces[r.IntN(len(pieces))]
		}
		text := fmt.Sprintf([]string{"a: %s\n", "a: '%s'\n", "%s: a\n", "b: &b\n  a: %s\n  c: 1\nd: {c: 2, <<: *b}\n"}[r.IntN(4)], word)
		if regexp.MustCompile(`^-[0_]+:`).MatchString(text) {
			continue // this key keeps its sign here
		}
		var got, want any
		err := kubectl.Unmarshal([]byte(text), &want)
		value, fault := read(text)
		asJSON, _ := json.Marshal(value)
		if json.Unmarshal(asJSON, &got) != nil || err == nil && (fault != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("%q: got %s, %v; kubectl has %v", text, asJSON, fault, want)
		}
	}
}

func TestAValueKeepsItsMeaningWhenItIsWrittenAgain(t *testing.T) {
	for seed := range uint64(2000) {
		text, err := json.Marshal(randomText(rand.New(rand.NewPCG(seed, 3))))
		if err != nil {
			t.Fatal(err)
		}
		root, fault := ParseOne("f.yaml", fmt.Appendf(nil, "a: [%s, 007, '007', yes, !!str no, ~, {b: 1.10}]", text), Options{MaxSize: 1 << 20, MaxValues: 100})
		if fault != nil {
			t.Fatal(fault)
		}
		want, _ := root.Typed(true)
		if got, fault := read(root.Flow()); fault != nil || !reflect.DeepEqual(got, want) || strings.Contains(root.Flow(), "\n") {
			t.Fatalf("seed %d: %s: got %q, %v", seed, root.Flow(), got, fault)
		}
	}
}
