package yamltree

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	noBreakSpace = "the line has a no-break space, as text from a web page may; type a plain one"
	jsonComment  = "JSON has no comments, and YAML's start with #; remove the line"
	strayMark    = "the line starts with a byte-order mark, as in files that were joined; remove the mark"
)

// syntaxFault explains why the parser stopped. For common mistakes, inspecting the lines gives a better message than the parser's.
func syntaxFault(at Place, text string, err error) *Fault {
	stopped, located := errors.AsType[*yaml.LoadError](err)
	if !located {
		return at.Faultf("not valid YAML; check its brackets, quotes, anchors and tags")
	}
	lineEnd := regexp.MustCompile(`\r\n?|\n`)
	lines := lineEnd.Split(text, -1)
	line := min(stopped.Mark.Line, len(lines)-1)
	switch stopped.Stage {
	case yaml.ReaderStage:
		line = 1 + len(lineEnd.FindAllStringIndex(text[:min(stopped.Mark.Index, len(text))], -1))
		return at.OnLine(line).Faultf(`the line has a control character; save the file as text in UTF-8, or write an escape such as "\e" in double quotes`)
	case yaml.ComposerStage:
		return at.OnLine(line).Faultf(`an alias has no anchor above it; put quotes around a value that starts with '*', as in "*.example.com"`)
	}
	for _, slip := range [][2]string{
		{"^```", "a Markdown fence is not YAML; remove the line"},
		{`^\s*//`, jsonComment},
		{`[\[,:]\s*-[,\]}]`, `a lone dash in brackets needs quotes; write "-"`},
		{`["',\]}]#`, "a comment needs a space before its '#'; add one"},
		{`"[^"]*\\'`, `double quotes have no escape \'; remove the backslash`},
		{`^%YAML 1\.2`, "this directive is not supported; remove the line"},
		{`^\x{feff}`, strayMark},
		{`(^ *-?|:)\x{a0}`, noBreakSpace},
		{`^ *[a-zA-Z]+:[^\s/]\S*$`, "a key needs a space after its ':'; add one"},
	} {
		// The parser notices some of these only in the next line.
		for i := max(line-2, 0); i < line; i++ {
			if regexp.MustCompile(slip[0]).MatchString(lines[i]) {
				return at.OnLine(i+1).Faultf("%s", slip[1])
			}
		}
	}
	if line > 0 && strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t") {
		return at.OnLine(line).Faultf("the line is indented with a tab; indent with spaces")
	}
	// For an unclosed quote or a key without a colon, report the line where the scanner began, not the line where it gave up.
	if began := stopped.ContextMark.Line; stopped.Stage == yaml.ScannerStage && began > 0 && stopped.Mark.Column <= 1 {
		line = began
	}
	return at.OnLine(max(line, 1)).Faultf("not valid YAML: %s; check the indentation, the quotes and the space after ':', here and just above", stopped.Message)
}
