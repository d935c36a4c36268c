package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

const (
	maxFaultsShown = 50
	maxQuoted      = 80
)

// Error lists the faults of a configuration, one a line, each with its place, its cause and its fix. It never
// holds the value of an extra argument or of an unknown variable, which may be secret.
type Error struct {
	faults []fault
	rest   *Loaded
}

// Faults returns all faults.
func (e *Error) Faults() []yamltree.Fault { return e.faults }

// Error implements error.
func (e *Error) Error() string {
	var lines []string
	for i, f := range e.faults {
		if i == maxFaultsShown {
			lines = append(lines, fmt.Sprintf("%s: %d more faults from here on are not shown", f.At, len(e.faults)-i))
			break
		}
		lines = append(lines, f.Error())
	}
	return strings.Join(lines, "\n")
}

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

// Rest returns the config from an error of Load, if its only faults are in extraArgs or in containerd's drop-ins. Otherwise it
// returns nil.
func Rest(err error) *Loaded {
	if refused, is := errors.AsType[*Error](err); is {
		return refused.rest
	}
	return nil
}
