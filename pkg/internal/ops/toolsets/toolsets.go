// Package toolsets holds the stock operations. They use nothing but what any other distribution's are given.
package toolsets

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"keelson.dev/keelson/pkg/internal/ops/operation"
)

type set struct {
	name     string
	register func(*operation.Registrar)
}

func (s set) Name() string                    { return s.name }
func (s set) Register(r *operation.Registrar) { s.register(r) }

// All lists the stock tool sets.
func All() []operation.ToolSet {
	return []operation.ToolSet{
		set{"cluster", func(r *operation.Registrar) {
			operation.Add(r, "health", "list what is wrong with the cluster, with each cause and fix", operation.Read, health)
			operation.Add(r, "events", "list the latest events", operation.Read, events)
		}},
		set{"pod", func(r *operation.Registrar) {
			operation.Add(r, "logs", "print the end of a container's log", operation.Read, logs)
		}},
		set{"node", func(r *operation.Registrar) {
			operation.Add(r, "cordon", "keep new pods off a node", operation.Operate, schedule(false))
			operation.Add(r, "uncordon", "let a node take pods again", operation.Operate, schedule(true))
			operation.Add(r, "drain", "cordon a node and evict its pods", operation.Destructive, drainNode)
		}},
	}
}

// table keeps each cell to its line. Anyone who can make an event chooses its text.
func table(out io.Writer, rows [][]string) error {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.Join(strings.FieldsFunc(cell, func(c rune) bool { return unicode.IsSpace(c) || unicode.IsControl(c) }), " ")
		}
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	return columns.Flush()
}
