package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// Setting is one value and where it came from.
type Setting struct {
	// Key is the path under spec. An entry of a mapping has a key such as "nodeLabels.<name>".
	Key string `json:"key"`
	// Value is a string, a []string, a stack or a chart. A mapping's own key appears, with an empty map, only if it has no entries.
	Value any `json:"value"`
	// Source is as [Loaded.Origin] gives it.
	Source string `json:"source"`
	// Hidden is set for a secret that has a value, which is then empty, and for a chart whose values are left out.
	Hidden bool `json:"hidden,omitempty"`

	// path is Key, split into its levels. The user's names may contain dots.
	path []string
}

// Origin says where the value of a key such as "kubeconfig.mode" or "nodeLabels.zone" came from: "default",
// a file and line, a variable or a flag.
func (l *Loaded) Origin(key string) string {
	return l.origins[key].String()
}

// Settings lists every key, and every label, with its value and source.
func (l *Loaded) Settings() []Setting {
	var settings []Setting
	for _, k := range keyTable(Names{}) {
		add := func(value any, entry ...string) {
			path := append(strings.Split(k.name, "."), entry...)
			key := strings.Join(path, ".")
			settings = append(settings, Setting{Key: key, Value: value, Source: l.Origin(key), Hidden: k.secret && l.Given(key), path: path})
		}
		if k.secret {
			add("")
			continue
		}
		switch field := k.field(&l.Spec).(type) {
		case *string, **bool, *int:
			add(l.text(k))
		case *[]string:
			add(append([]string{}, *field...))
		case *v1.FileMode:
			// Without a copy there is no mode, and a file that gave one would be refused.
			mode := ""
			if l.Spec.Kubeconfig.Path != "" {
				mode = fmt.Sprintf("%04o", uint32(*field))
			}
			add(mode)
		case *map[string]string:
			addEach(*field, add)
		case *map[string]v1.Stack:
			addEach(*field, add)
		case *map[string]v1.Chart:
			addEach(*field, add)
		}
	}
	for i, s := range settings {
		if chart, _ := s.Value.(v1.Chart); chart.Values != nil {
			chart.Values = nil
			settings[i].Value, settings[i].Hidden = chart, true
		}
	}
	return settings
}

func addEach[T any](entries map[string]T, add func(value any, entry ...string)) {
	if len(entries) == 0 {
		add(map[string]string{})
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		add(entries[name], name)
	}
}

// YAML renders a complete configuration file that loads to the same Spec but for its secrets, with
// each value's source in a comment.
func (l *Loaded) YAML() []byte { return yamlOf(l.Settings()) }

func yamlOf(settings []Setting) []byte {
	out := fmt.Appendf(nil, "apiVersion: %s\nkind: %s\nspec:\n", v1.APIVersion, v1.Kind)
	var open []string
	for _, s := range settings {
		sections, name := s.path[:len(s.path)-1], s.path[len(s.path)-1]
		indent := "  "
		for i, section := range sections {
			if i >= len(open) || !slices.Equal(open[:i+1], sections[:i+1]) {
				out = fmt.Appendf(out, "%s%s:\n", indent, section)
			}
			indent += "  "
		}
		open = sections
		var (
			inline string
			items  []string
		)
		switch value := s.Value.(type) {
		case string:
			inline = " " + yamlScalar(value)
		case []string:
			if items = value; len(items) == 0 {
				inline = " []"
			}
		default:
			text, _ := json.Marshal(value) // it was made of YAML's values
			inline = " " + asYAML(string(text))
		}
		if s.Hidden {
			s.Source += ", not shown"
		}
		if s.Source != "" {
			inline += " # " + s.Source
		}
		out = fmt.Appendf(out, "%s%s:%s\n", indent, yamlScalar(name), inline)
		for _, text := range items {
			out = fmt.Appendf(out, "%s  - %s\n", indent, yamlScalar(text))
		}
	}
	return out
}

// asYAML escapes the characters that JSON takes as they are, and YAML does not.
func asYAML(jsonText string) string {
	var out strings.Builder
	for _, r := range jsonText {
		if 0x7f <= r && r <= 0x9f || r == 0xfeff || r == 0xfffe || r == 0xffff {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// yamlScalar quotes all that some YAML reader might take for anything but this text. Go's escapes are YAML's too.
func yamlScalar(text string) string {
	lower := strings.ToLower(text)
	plain := only(text, letters+strings.ToUpper(letters)+digits+"/._-") && only(lower[:1], letters+"/") &&
		!slices.Contains([]string{"null", "true", "false", "yes", "no", "on", "off", "y", "n"}, lower)
	if plain {
		return text
	}
	return strconv.Quote(text)
}
