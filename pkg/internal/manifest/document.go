package manifest

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubejson "sigs.k8s.io/json"
	sigsyaml "sigs.k8s.io/yaml"
)

// MaxSize is that of a file, and of what its aliases make of it.
const MaxSize = 16 << 20

const maxDepth = 100

type reader struct {
	file   string
	strict bool
}

func (r reader) fault(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", r.file, line, fmt.Sprintf(format, args...))
}

// document is a mapping. Its nodes count their lines from its own start.
type document struct {
	linesBefore int
	root        *yaml.Node
	fields      map[string]any
}

// line is that of a node or, without one, of the document.
func (d document) line(node *yaml.Node) int {
	if node == nil {
		node = d.root
	}
	return d.linesBefore + max(node.Line, 1)
}

// documents leaves out the empty ones.
func (r reader) documents(data []byte) (documents []document, err error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s: it is larger than %d MiB; split it", r.file, MaxSize>>20)
	}
	if data, _, err = transform.Bytes(textunicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("%s: %w; save it as UTF-8", r.file, err)
	}
	var (
		text           strings.Builder
		number, before int
		budget         = MaxSize
	)
	finish := func() error {
		d, err := r.document(text.String(), before, &budget)
		if d.fields != nil {
			documents = append(documents, d)
		}
		text.Reset()
		before = number - 1
		return err
	}
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))) {
		number++
		// Files that were joined by cat have a mark at the start of a later line.
		line = strings.TrimLeft(line, "\ufeff")
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(c rune) bool { return unicode.IsControl(c) && !unicode.IsSpace(c) }) {
			return nil, r.fault(number, "the line is not text in UTF-8; save the file as that")
		}
		switch word := strings.TrimRight(line[:min(4, len(line))], " \t\n"); {
		case word == "---", word == "...":
			if err := finish(); err != nil {
				return nil, err
			}
			line = "   " + line[3:]
		case strings.HasPrefix(line, "%YAML "):
			line = "\n"
		case strings.HasPrefix(line, "```"):
			return nil, r.fault(number, "a Markdown fence is not YAML; remove the line")
		}
		text.WriteString(line)
	}
	err = finish()
	return documents, err
}

func (r reader) document(text string, linesBefore int, budget *int) (document, error) {
	d, asJSON := document{linesBefore: linesBefore, root: new(yaml.Node)}, []byte(text)
	isJSON := json.Valid(asJSON) // whose escapes YAML does not all know
	var top yaml.Node
	// Tabs on a line that has nothing else are no indentation.
	err := yaml.Unmarshal(asJSON, &top)
	if err != nil && !isJSON {
		if text = regexp.MustCompile(`(?m)^[ \t]+(#|$)`).ReplaceAllString(text, "$1"); yaml.Unmarshal([]byte(text), &top) != nil {
			return d, r.syntax(text, linesBefore, err)
		}
	}
	if len(top.Content) > 0 {
		d.root = top.Content[0]
	}
	if d.root.ShortTag() == "!!null" && (d.root.Kind != 0 || !isJSON) {
		return d, nil
	} else if d.root.Kind != 0 && d.root.Kind != yaml.MappingNode {
		return d, r.fault(d.line(nil), `this is not a mapping; write "key: value" lines, with "---" between objects`)
	}
	if node, problem := r.inspect(d.root, 1, budget); node != nil {
		return d, r.fault(d.line(node), "%s", problem)
	}
	// Kubernetes reads YAML 1.1, which the parser that knows the lines does not.
	if !isJSON {
		if asJSON, err = sigsyaml.YAMLToJSON([]byte(text)); err != nil {
			return d, r.syntax(text, linesBefore, err)
		}
	}
	if kubejson.UnmarshalCaseSensitivePreserveInts(asJSON, &d.fields) != nil {
		return d, r.fault(d.line(nil), "this is not a mapping that JSON can hold; check its brackets and numbers")
	}
	return d, nil
}

// inspect follows aliases, and stops when the budget is spent.
func (r reader) inspect(node *yaml.Node, depth int, budget *int) (wrong *yaml.Node, problem string) {
	if *budget -= len(node.Value) + 1; *budget < 0 {
		return node, fmt.Sprintf("aliases make the file larger than %d MiB; write the values out", MaxSize>>20)
	} else if depth > maxDepth {
		return node, fmt.Sprintf("nested more than %d levels deep; check the brackets, indentation and aliases", maxDepth)
	} else if node.Alias != nil {
		return r.inspect(node.Alias, depth+1, budget)
	}
	var seen map[string]bool
	if node.Kind == yaml.MappingNode {
		seen = map[string]bool{}
	}
	for i, next := range node.Content {
		if seen != nil && i%2 == 0 {
			if next.Kind == yaml.MappingNode || next.Kind == yaml.SequenceNode {
				return next, "a key is a mapping or a list; fill in {{ templates }}, or put quotes around them"
			} else if seen[next.Value] && r.strict {
				return next, fmt.Sprintf(`key %.60q is repeated; keep one of them, or put "---" between two objects`, next.Value)
			}
			seen[next.Value] = true
		}
		if wrong, problem = r.inspect(next, depth+1, budget); wrong != nil {
			return wrong, problem
		}
	}
	return nil, ""
}

// syntax leaves out what the libraries quote of the input, which may be secret.
func (r reader) syntax(text string, linesBefore int, err error) error {
	parts := regexp.MustCompile("^(?:\\w+: )?(?:line (\\d+): )?((?:[^`'\"\n:]|'.')*)").FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	// The parser notices these two only in the next line, and as something else.
	noBreak, lines := regexp.MustCompile(`(^ *-?|:)\x{a0}`), strings.Split(text, "\n")
	for i := max(line-2, 0); i < min(max(line, 1), len(lines)); i++ {
		if noBreak.MatchString(lines[i]) {
			return r.fault(linesBefore+i+1, "the line has a no-break space, as text from a web page may; type a plain one")
		} else if strings.HasPrefix(strings.TrimSpace(lines[i]), "//") {
			return r.fault(linesBefore+i+1, "JSON has no comments, and YAML's start with #; remove the line")
		}
	}
	return r.fault(linesBefore+max(line, 1), "not valid YAML: %s; check the quotes and the indentation, which takes spaces, here and nearby", strings.TrimSpace(parts[2]))
}
