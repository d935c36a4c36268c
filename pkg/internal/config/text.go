package config

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
)

const (
	// The scanner looks far ahead from each tab and '<', so a line full of them takes quadratic time.
	maxLookaheads = 256
	// So does a long run of blank lines at the end of a block scalar.
	maxBlankRun = 8
)

// cleanText gives the scanner what it handles well: UTF-8 without a byte-order mark, in lines that end in LF
// and have no trailing blanks. Line numbers do not change.
func cleanText(data []byte, at place) (string, []fault) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(toUTF8(data))

	var (
		clean          strings.Builder
		faults         []fault
		number, blanks int
	)
	for line := range strings.SplitSeq(text, "\n") {
		number++
		here := at.onLine(number)
		// Files that were joined by cat have a mark at the start of a later line.
		line = strings.TrimRight(strings.TrimLeft(line, "\ufeff"), " \t")
		content := strings.TrimLeftFunc(line, unicode.IsSpace)
		indent := line[:len(line)-len(content)]

		if content != "" {
			blanks = 0
		}
		switch {
		case strings.ContainsRune(line, 0):
			return "", []fault{{here, "holds a NUL byte, so this is not a text file; save it as UTF-8"}}
		case strings.Count(line, "\t")+strings.Count(line, "<") > maxLookaheads:
			return "", []fault{*faultAt(here, "the line holds more than %d tabs and '<'; remove them", maxLookaheads)}
		case content == "":
			line = ""
			if blanks++; blanks%maxBlankRun == 0 {
				line = "#"
			}
		case content[0] == '#':
			line = strings.Repeat(" ", len(indent)) + content
		case len(faults) > maxFaultsShown:
		case strings.HasPrefix(line, "```"):
			faults = append(faults, fault{here, "a Markdown fence is not YAML; remove the line"})
		case strings.Contains(indent, "\t"):
			faults = append(faults, *faultAt(here, "%s is indented with a tab; indent with spaces", lineSubject(content)))
		case strings.Trim(indent, " ") != "":
			faults = append(faults, *faultAt(here, "%s is indented with %+q; indent with plain spaces",
				lineSubject(content), []rune(strings.Trim(indent, " "))[0]))
		}
		clean.WriteString(line)
		clean.WriteByte('\n')
	}
	return clean.String(), faults
}

// lineSubject names a line by its key, and shows nothing else of it.
func lineSubject(content string) string {
	if name, _, found := strings.Cut(content, ":"); found && only(strings.ToLower(name), letters) {
		return "key " + quote(name)
	}
	return "the line"
}

// toUTF8 converts UTF-16 that has a byte-order mark. Other bytes that are not UTF-8 do no harm in a comment,
// and checkText refuses them in a value.
func toUTF8(data []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return string(data)
	}
	units := make([]uint16, 0, len(data)/2+1)
	for ; len(data) >= 2; data = data[2:] {
		units = append(units, order.Uint16(data))
	}
	if len(data) > 0 {
		units = append(units, unicode.ReplacementChar)
	}
	return string(utf16.Decode(units))
}
