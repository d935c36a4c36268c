package spec

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const maxExpanded = 1 << 20

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	secretName   = regexp.MustCompile(`(?i)PASS|SECRET|TOKEN|KEY|CREDENTIAL`)
	pathName     = regexp.MustCompile(`(?i)_(FILE|PATH|DIR)$`)
)

// isSecret decides by the variable's name. A very short value is never hidden, since it would match in every message.
func isSecret(name, value string) bool {
	return len(value) >= 4 && secretName.MatchString(name) && !pathName.MatchString(name)
}

// expand replaces ${NAME} and ${NAME:-default}, once. "$${" is "${", and any other '$' is itself.
func expand(text string, lookup func(name string) (string, bool)) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "${")
		if !found {
			return out.String() + text, nil
		} else if out.WriteString(before); strings.HasSuffix(before, "$") {
			out.WriteByte('{')
			text = rest
			continue
		}
		inside, after, closed := strings.Cut(rest, "}")
		name, fallback, hasFallback := strings.Cut(inside, ":-")
		if !closed || !variableName.MatchString(name) {
			return "", errors.New(`has a "${" that starts neither ${NAME} nor ${NAME:-default}; write "$${" to keep it as it is`)
		}
		value, set := lookup(name)
		if !set && !hasFallback {
			return "", fmt.Errorf("needs the variable %s, which is not set; set it, or write ${%[1]s:-default}", name)
		} else if value == "" {
			value = fallback
		}
		if out.WriteString(value); out.Len() > maxExpanded {
			return "", fmt.Errorf("is longer than %d MiB with its variables; put it into a file", maxExpanded>>20)
		}
		text = after
	}
}

// escape is the inverse of expand.
func escape(text string) string { return strings.ReplaceAll(text, "${", "$${") }
