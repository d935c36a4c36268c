package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// Setting is one value and where it came from.
type Setting struct {
	// Key is the path under spec. A label is "nodeLabels.<name>".
	Key string `json:"key"`
	// Value is a string or a []string. The key "nodeLabels" appears, with an empty map, only if there are none.
	Value any `json:"value"`
	// Source is as [Loaded.Origin] gives it.
	Source string `json:"source"`
	// Hidden is set for a secret that has a value. Value is then empty.
	Hidden bool `json:"hidden,omitempty"`
}

// Origin says where the value of a key such as "kubeconfig.mode" or "nodeLabels.zone" came from: "default",
// a file and line, a variable or a flag.
func (l *Loaded) Origin(key string) string {
	return l.origins[key].String()
}

// Settings lists every key, and every label, with its value and source.
func (l *Loaded) Settings() []Setting {
	var settings []Setting
	add := func(key string, value any) {
		settings = append(settings, Setting{Key: key, Value: value, Source: l.Origin(key)})
	}
	for _, k := range keyTable(nil, nil) {
		if k.secret {
			settings = append(settings, Setting{Key: k.name, Value: "", Source: l.Origin(k.name), Hidden: l.Given(k.name)})
			continue
		}
		switch field := k.field(&l.Spec).(type) {
		case *string, **bool:
			add(k.name, l.text(k))
		case *[]string:
			add(k.name, append([]string{}, *field...))
		case *v1.FileMode:
			// Without a copy there is no mode, and a file that gave one would be refused.
			mode := ""
			if l.Spec.Kubeconfig.Path != "" {
				mode = fmt.Sprintf("%04o", uint32(*field))
			}
			add(k.name, mode)
		case *map[string]string:
			if len(*field) == 0 {
				add(k.name, map[string]string{})
			}
			for _, name := range slices.Sorted(maps.Keys(*field)) {
				add(k.name+"."+name, (*field)[name])
			}
		}
	}
	return settings
}

// YAML renders a complete configuration file that loads to the same Spec but for its tokens, with
// each value's source in a comment.
func (l *Loaded) YAML() []byte { return yamlOf(l.Settings()) }

func yamlOf(settings []Setting) []byte {
	out := fmt.Appendf(nil, "apiVersion: %s\nkind: %s\nspec:\n", v1.APIVersion, v1.Kind)
	var open string
	for _, s := range settings {
		indent, name := "  ", s.Key
		if section, rest, nested := strings.Cut(s.Key, "."); nested {
			if section != open {
				out = fmt.Appendf(out, "  %s:\n", section)
			}
			open, indent, name = section, "    ", rest
		}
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
			inline = " {}"
		}
		if s.Hidden {
			s.Source += ", not shown"
		}
		out = fmt.Appendf(out, "%s%s:%s # %s\n", indent, yamlScalar(name), inline, s.Source)
		for _, text := range items {
			out = fmt.Appendf(out, "%s  - %s\n", indent, yamlScalar(text))
		}
	}
	return out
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
