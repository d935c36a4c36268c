package config

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// Remarks are what a converter has to say about its source. They hold no secret.
type Remarks struct{ notes, decisions []fault }

// Note records a difference that needs no action.
func (r *Remarks) Note(at yamltree.Place, format string, args ...any) {
	r.notes = append(r.notes, *at.Faultf(format, args...))
}

// Decide records a part of the source whose meaning the result does not keep. A person must decide on it.
func (r *Remarks) Decide(at yamltree.Place, format string, args ...any) {
	r.decisions = append(r.decisions, *at.Faultf(format, args...))
}

// Converted is another program's config, translated into Keelson's format.
type Converted struct {
	// YAML is valid. It starts with the decisions as comments, and holds the secrets that were carried over.
	YAML             []byte
	Notes, Decisions []string
}

// With returns the result of a conversion.
func (r *Remarks) With(content []byte) *Converted {
	lines := func(all []fault) (texts []string) {
		sortByLine(all)
		for _, f := range all {
			texts = append(texts, strings.Join(strings.Fields(strings.Map(printable, f.Error())), " "))
		}
		return distinct(texts)
	}
	c := &Converted{Notes: lines(r.notes), Decisions: lines(r.decisions)}
	for _, decision := range c.Decisions {
		c.YAML = fmt.Appendf(c.YAML, "# To decide: %s\n", decision)
	}
	c.YAML = append(c.YAML, content...)
	return c
}

// Report writes the remarks, and returns an error if a person has something to decide.
func (c *Converted) Report(to io.Writer) error {
	for _, note := range c.Notes {
		fmt.Fprintln(to, "note:", note)
	}
	for _, decision := range c.Decisions {
		fmt.Fprintln(to, "to decide:", decision)
	}
	if len(c.Decisions) > 0 {
		return fmt.Errorf("the result is valid, but does not mean all that the source does; settle what is to decide (%d), which its first lines list too", len(c.Decisions))
	}
	return nil
}

// printable keeps a comment to one line that every YAML reader takes.
func printable(r rune) rune {
	if strconv.IsPrint(r) {
		return r
	}
	return ' '
}
