package config

import (
	"fmt"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/token"
)

const (
	maxFaultsShown = 50
	maxQuoted      = 80
)

// Error lists the faults of a configuration, one a line, each with its place, its cause and its fix. It never
// holds the value of an extra argument or of an unknown variable, which may be secret.
type Error struct {
	faults []fault
}

// Error implements error.
func (e *Error) Error() string {
	var lines []string
	for i, f := range e.faults {
		if i == maxFaultsShown {
			lines = append(lines, fmt.Sprintf("%s: %d more faults from here on are not shown", f.at, len(e.faults)-i))
			break
		}
		lines = append(lines, f.String())
	}
	return strings.Join(lines, "\n")
}

// place is a file with or without a line, a variable or a flag. The zero place is a default.
type place struct {
	source string
	line   int
}

func (p place) onLine(line int) place { return place{p.source, line} }

func (p place) String() string {
	if p.source == "" {
		return "default"
	}
	source := p.source
	// A line break in a file's name would otherwise split a message, or end a comment of Loaded.YAML.
	if quoted := strconv.Quote(source); quoted != `"`+source+`"` {
		source = quoted
	}
	if p.line == 0 {
		return source
	}
	return source + ":" + strconv.Itoa(p.line)
}

type fault struct {
	at      place
	message string
}

func faultAt(at place, format string, args ...any) *fault {
	return &fault{at, fmt.Sprintf(format, args...)}
}

func (f fault) String() string { return f.at.String() + ": " + f.message }

// quote makes the user's text fit for a message: on one line, short, without tokens, and with invisible characters shown.
func quote(text string) string {
	if text = token.Hide(text); len(text) > maxQuoted {
		text = strings.ToValidUTF8(text[:maxQuoted], "") + "..."
	}
	return strconv.Quote(text)
}

// quoteName is quote for a key. An argument in the wrong place can be read as a key, so all after '=' is hidden.
func quoteName(name string) string {
	if before, _, found := strings.Cut(name, "="); found {
		name = before + "=..."
	}
	return quote(name)
}
