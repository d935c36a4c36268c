package config

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// Document reads a YAML file that is not a node's config, by the same rules and within the same limits.
type Document struct {
	// Expand, if it is set, is applied to the text of each value after parsing, so it cannot change the structure.
	// Its error continues a sentence that began with the key.
	Expand func(text string) (string, error)
	// Several lets the file hold more than one document. Read then calls its function for each document.
	Several bool

	l *loader
}

// Read parses a file and passes its top level to read. It returns all faults as an [*Error].
func (d *Document) Read(path string, read func(root Value)) error {
	data, err := readFile(path)
	if err != nil {
		return &Error{faults: []fault{*place{Source: path}.Faultf("cannot read the file: %s", explain(err))}}
	}
	return d.Parse(path, data, read)
}

// Parse is like Read, but takes the file's content.
func (d *Document) Parse(path string, data []byte, read func(root Value)) error {
	d.l = newLoader(Sources{})
	var (
		roots = make([]*node, 1)
		wrong *fault
	)
	if d.Several {
		roots, wrong = yamltree.Parse(path, data, Limits())
	} else {
		roots[0], wrong = yamltree.ParseOne(path, data, Limits())
	}
	if wrong != nil {
		return &Error{faults: []fault{*wrong}}
	}
	for _, root := range roots {
		read(Value{d, "", root.At, root})
	}
	if len(d.l.faults) == 0 {
		return nil
	}
	sortByLine(d.l.faults)
	// A shared section is read once for each host, so its faults repeat.
	return &Error{faults: distinct(d.l.faults)}
}

// Warnings returns the warnings of the latest Read.
func (d *Document) Warnings() []string { return distinct(d.l.Warnings) }

func distinct[T comparable](all []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(all, func(one T) bool {
		before := seen[one]
		seen[one] = true
		return before
	})
}

// Value is a value in a Document. The Value of a missing key is unset, and has the position of its mapping.
type Value struct {
	d    *Document
	name string
	at   place
	n    *node
}

// Name returns the value's key.
func (v Value) Name() string { return v.name }

// At returns the value's file and line, as text.
func (v Value) At() string { return v.at.String() }

// Place returns the value's file and line.
func (v Value) Place() yamltree.Place { return v.at }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.n != nil && v.n.Kind == yamltree.List }

// Unset reports whether the value is missing or empty.
func (v Value) Unset() bool { return v.n == nil || v.n.Unset() }

// IsMapping reports whether the value is a mapping.
func (v Value) IsMapping() bool { return v.n != nil && v.n.Kind == yamltree.Mapping }

// Fail records a fault, in a sentence that begins with the key.
func (v Value) Fail(format string, args ...any) {
	v.d.l.fail(v.at, "%s "+format, append([]any{cmp.Or(v.name, "the file")}, args...)...)
}

// Entries returns the values of a mapping whose keys are free.
func (v Value) Entries() (entries []Value) {
	if v.Unset() || v.n.Kind == yamltree.List && len(v.n.Items) == 0 {
		return nil
	} else if !v.IsMapping() {
		v.Fail(`holds %s; write "key: value" lines`, v.n.Kind)
		return nil
	}
	for _, p := range v.d.l.pairs(v.n) {
		entries = append(entries, Value{v.d, p.Name, p.At, p.Value})
	}
	return entries
}

// Fields returns a value for each of these keys, and refuses any other.
func (v Value) Fields(keys ...string) map[string]Value {
	fields := map[string]Value{}
	for _, name := range keys {
		fields[name] = Value{d: v.d, name: name, at: v.at}
	}
	for _, entry := range v.Entries() {
		if slices.Contains(keys, entry.name) {
			fields[entry.name] = entry
			continue
		}
		hint := "the keys here are: " + strings.Join(keys, ", ")
		if near := nearest(entry.name, keys); near != "" {
			hint = "did you mean " + strconv.Quote(near) + "?"
		}
		v.d.l.fail(entry.at, "unknown key %s; %s", quoteName(entry.name), hint)
	}
	return fields
}

// Get returns the value of one key of a mapping, and ignores the other keys.
func (v Value) Get(name string) Value {
	for _, entry := range v.Entries() {
		if entry.name == name {
			return entry
		}
	}
	return Value{d: v.d, name: name, at: v.at}
}

// Items returns the items of a list. A single value counts as a list of one item.
func (v Value) Items() (items []Value) {
	switch {
	case v.Unset():
	case v.n.Kind == yamltree.Scalar:
		return []Value{v}
	case v.n.Kind == yamltree.Mapping:
		v.Fail(`holds a mapping; write a list, with "- " before each item`)
	default:
		for _, n := range v.n.Items {
			if !n.Unset() {
				items = append(items, Value{v.d, v.name, n.At, n})
			}
		}
	}
	return items
}

// Literal returns text of any number of lines, without expansion.
func (v Value) Literal() string {
	switch {
	case v.n == nil || v.n.Kind == yamltree.Null:
		return ""
	case v.n.Kind != yamltree.Scalar:
		v.Fail("holds %s; write a single value, in quotes if it holds ': ' or starts with a bracket", v.n.Kind)
	case strings.ContainsRune(v.n.Text, 0):
		v.Fail("holds a NUL character; remove it")
	}
	return v.n.Text
}

// Lines returns text of any number of lines.
func (v Value) Lines() string {
	text := v.Literal()
	if v.d.Expand == nil {
		return text
	}
	text, err := v.d.Expand(text)
	if err != nil {
		v.Fail("%v", err)
	}
	return text
}

// Text returns one line.
func (v Value) Text() string {
	text := strings.TrimRight(v.Lines(), "\n")
	if err := checkText(text); err != nil {
		v.Fail("%v", err)
		return ""
	}
	return text
}

// Checked returns one line in the form that check gives it, or "" if check refuses it. The error of check continues a sentence
// that began with the key and value.
func (v Value) Checked(check func(text string) (string, error)) string {
	text := v.Text()
	if text == "" {
		return ""
	}
	value, err := check(text)
	if err != nil {
		v.Fail("%s %v", quote(text), err)
		return ""
	}
	return value
}

// Required is like Checked, but a missing value is a fault.
func (v Value) Required(example string, check func(text string) (string, error)) string {
	before := len(v.d.l.faults)
	text := v.Checked(check)
	if text == "" && len(v.d.l.faults) == before {
		v.Fail(`is missing; add it, as in "%s: %s"`, v.name, example)
	}
	return text
}

// Bool returns true or false, or else fallback.
func (v Value) Bool(fallback bool) bool {
	return cmp.Or(v.Checked(checkBool), strconv.FormatBool(fallback)) == "true"
}

// Int returns a number from 1 to most, or else fallback.
func (v Value) Int(fallback, most int) int {
	number, _ := strconv.Atoi(v.Checked(func(text string) (string, error) {
		if number, err := strconv.Atoi(text); err != nil || number < 1 || number > most {
			return "", errors.New("is out of range; write a number from 1 to " + strconv.Itoa(most))
		}
		return text, nil
	}))
	return cmp.Or(number, fallback)
}

// OneOf returns a check that accepts only these names.
func OneOf(noun string, names ...string) func(string) (string, error) { return checkOneOf(noun, names) }

// TimeWithin returns a check for a time between two limits. [Duration] reads the checked text.
func TimeWithin(least, most string) func(string) (string, error) { return checkDuration(least, most) }

// NodeName checks the name of a node.
func NodeName(text string) (string, error) { return checkNodeName(text) }

// Address checks an IP address that other nodes must be able to reach.
func Address(text string) (string, error) { return checkAddress(text) }

// FilePath checks the absolute path of a file on a node.
func FilePath(text string) (string, error) { return checkFilePath(text) }

// Mode checks file permissions in octal.
func Mode(text string) (string, error) { return checkMode(text) }
