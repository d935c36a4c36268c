package config

import (
	"fmt"
	"strings"

	"github.com/goccy/go-yaml/scanner"
	"github.com/goccy/go-yaml/token"
	"go.yaml.in/yaml/v3"
)

// The parser recurses for each level and each key, and copies every key above a value into that value. These
// limits are checked on the tokens, before it runs.
const (
	maxTokens  = 10_000
	maxDepth   = 16
	maxKeySize = 512
)

// scan returns the tokens of the text's one document, without comments and markers.
func scan(text string, at place) (token.Tokens, *fault) {
	// The scanner cannot be stopped half-way. Giving it ever longer beginnings finds a file that is over a
	// limit before the whole of it has been turned into tokens.
	for size := 32 << 10; ; size *= 2 {
		var s scanner.Scanner
		s.Init(text[:min(size, len(text))])
		// One call scans to the end, or to the first error, which it also returns as an invalid token.
		all, _ := s.Scan()
		var tokens token.Tokens
		for _, tk := range all {
			if tk.Type != token.CommentType {
				tokens.Add(tk)
			}
		}
		if f := checkLimits(tokens, at); f != nil {
			return nil, f
		}
		if size < len(text) {
			continue
		}
		if f := checkEscapes(text, at); f != nil {
			return nil, f
		}
		return oneDocument(tokens, at)
	}
}

func checkLimits(tokens token.Tokens, at place) *fault {
	var (
		flow    int   // open brackets
		columns []int // where each open block collection starts
	)
	open := func(column int) {
		if flow > 0 {
			return
		}
		for len(columns) > 0 && columns[len(columns)-1] >= column {
			columns = columns[:len(columns)-1]
		}
		columns = append(columns, column)
	}
	for i, tk := range tokens {
		here := at.onLine(tk.Position.Line)
		switch tk.Type {
		case token.SequenceStartType, token.MappingStartType:
			flow++
		case token.SequenceEndType, token.MappingEndType:
			flow = max(flow-1, 0)
		case token.SequenceEntryType, token.MappingKeyType:
			open(tk.Position.Column)
		case token.MappingValueType:
			if tk.Prev == nil {
				break
			}
			if len(tk.Prev.Value) > maxKeySize {
				return faultAt(here, "a key is longer than %d bytes; check that this is the right file", maxKeySize)
			}
			open(tk.Prev.Position.Column)
		}
		if flow+len(columns) > maxDepth {
			return faultAt(here, "nested more than %d levels deep; check the brackets and the indentation", maxDepth)
		}
		if i == maxTokens {
			return faultAt(here, "more than %d keys, values and punctuation marks; check that this is the right file", maxTokens)
		}
	}
	return nil
}

// oneDocument finds the document itself, because the parser drops all that follows two "---" in a row.
func oneDocument(tokens token.Tokens, at place) (token.Tokens, *fault) {
	var (
		body      token.Tokens
		ended     bool
		directive int // the line of the last %YAML
	)
	for _, tk := range tokens {
		here := at.onLine(tk.Position.Line)
		switch {
		case tk.Type == token.InvalidType:
			return nil, syntaxFault(here, tk.Error)
		case tk.Type == token.DocumentHeaderType, tk.Type == token.DocumentEndType:
			ended = len(body) > 0
		case tk.Type == token.DirectiveType && len(body) == 0 && tk.Next != nil && tk.Next.Value == "YAML":
			directive = here.line
		case here.line == directive:
		case ended:
			return nil, faultAt(here, "a second YAML document starts here; join it to the first, or move it to a drop-in")
		default:
			body = append(body, tk)
		}
	}
	return body, nil
}

// checkEscapes asks a second parser, because this scanner reads "\users" as some character, without a word.
func checkEscapes(text string, at place) *fault {
	if !strings.Contains(text, `\`) {
		return nil
	}
	err := yaml.Unmarshal([]byte(text), new(yaml.Node)) // into a Node, aliases are not expanded
	if err == nil || !strings.Contains(err.Error(), "did not find expected hex") {
		return nil
	}
	line := 1 // the one line that its messages do not name
	_, _ = fmt.Sscanf(err.Error(), "yaml: line %d:", &line)
	return faultAt(at.onLine(line), `\x, \u or \U in double quotes lacks its hexadecimal digits; write \\ for a backslash, or use single quotes`)
}

func syntaxFault(at place, cause string) *fault {
	// What the library puts after a colon is a piece of the input, which may be secret.
	cause, _, _ = strings.Cut(cause, ": ")
	return faultAt(at, "not valid YAML: %s; check the indentation, the space after ':' and the quotes here and just above", cause)
}
