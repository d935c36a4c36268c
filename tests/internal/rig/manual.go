package rig

import (
	"regexp"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

// Block is a fenced block of a page of the manual.
type Block struct{ Language, Text string }

// Blocks returns a page's fenced blocks.
func Blocks(page []byte) (blocks []Block) {
	_ = ast.Walk(goldmark.DefaultParser().Parse(text.NewReader(page)), func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if block, is := node.(*ast.FencedCodeBlock); is && entering {
			blocks = append(blocks, Block{string(block.Language(page)), string(block.Lines().Value(page))})
		}
		return ast.WalkContinue, nil
	})
	return blocks
}

// Typed is a command of a console block, with the output that the manual shows for it.
type Typed struct {
	Host, Command string
	Output        []string
}

// Commands splits a console block at its prompts, such as "host1# " and "laptop$ ". A command goes on after a backslash, and to the
// end of a here-document.
func (b Block) Commands() (all []Typed) {
	prompt := regexp.MustCompile(`^(\w+)[#$] (.*)`)
	for line := range strings.Lines(b.Text) {
		line = strings.TrimSuffix(line, "\n")
		if match := prompt.FindStringSubmatch(line); match != nil {
			all = append(all, Typed{Host: match[1], Command: match[2]})
		} else if last := &all[len(all)-1]; strings.HasSuffix(last.Command, `\`) || strings.Contains(last.Command, "<<EOF") && !strings.HasSuffix(last.Command, "\nEOF") {
			last.Command += "\n" + line
		} else if strings.TrimSpace(line) != "" {
			last.Output = append(last.Output, line)
		}
	}
	return all
}

// Shown compares output with the lines that the manual shows. It returns the real line for each, or false.
//
// A line that is only "…" stands for any lines, and "…" within a line for any text. Spacing does not count. Ids, times and sizes
// differ from run to run, so a word with a digit matches any word. Single digits, hosts' names and addresses must match exactly.
func Shown(want []string, output string) (lines []string, ok bool) {
	token := regexp.MustCompile(`…|\s+|\d+\.\d+\.\d+\.\d+|host\d|[\d.]+ ?(?:ms|s|m|h|d|[KM]i?B)\b|v\d[\w.+-]*|[a-zA-Z]*\d[a-zA-Z\d]*|.`)
	pattern := `\A`
	for _, line := range want {
		if strings.TrimSpace(line) == "…" {
			pattern += `((?s:.*?))`
			continue
		}
		pattern += `(?m:^)\s*(` + token.ReplaceAllStringFunc(strings.TrimSpace(line), func(word string) string {
			switch {
			case word == "…":
				return `.*`
			case strings.TrimSpace(word) == "":
				return `[ \t]+`
			case strings.HasPrefix(word, "host") || strings.Count(word, ".") == 3 && word[0] != 'v' || !strings.ContainsAny(word, "0123456789"):
				return regexp.QuoteMeta(word)
			case len(word) == 1:
				return word
			}
			return `[\w.+-]+?(?: [KM]i?B| s)?`
		}) + `)[ \t]*(?:\n|\z)`
	}
	match := regexp.MustCompile(pattern + `\s*\z`).FindStringSubmatch(output)
	if match == nil {
		return nil, false
	}
	return match[1:], true
}
