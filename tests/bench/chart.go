package main

import (
	"bytes"
	"fmt"
	"html"
	"os"
)

// drawChart has a pair of bars for each of the headline figures, each pair on its own scale.
func drawChart(path string, ours, baseline *figures) error {
	const left, longest, pitch = 250, 320, 50
	names := []string{firstAnswer, afterCut, serverMemory, agentMemory, toCarry}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="13">`+"\n", pitch*len(names)+14)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="white"/>`)
	for row, name := range names {
		top := 12 + row*pitch
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, top+23, html.EscapeString(name))
		for i, column := range []*figures{ours, baseline} {
			value := column.median(name)
			length := longest * value / max(ours.median(name), baseline.median(name))
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="17" fill="%s"/>`, left, top+i*19, length, []string{"#1f6feb", "#9aa4af"}[i])
			fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%.3g %s</text>`+"\n", left+length+6, top+i*19+13, value, html.EscapeString(column.title))
		}
	}
	fmt.Fprintln(&svg, "</svg>")
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
