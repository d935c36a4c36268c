package main

import (
	"slices"
	"strings"
)

const publicAPI = "keelson.dev/keelson/pkg/cli"

// graphFormat makes `go list -deps` print one word for each package: its path, '=', and its imports with commas between them.
const graphFormat = `{{.ImportPath}}={{join .Imports ","}}`

// ownPackages returns the packages that a distribution's main package imports other than through the public API. Every
// process must initialize them, because main runs before the process knows which program it is.
func ownPackages(mainPackage string, graph []string) []string {
	imports := map[string][]string{}
	for _, entry := range graph {
		path, list, _ := strings.Cut(entry, "=")
		imports[path] = strings.FieldsFunc(list, func(c rune) bool { return c == ',' })
	}
	own := []string{mainPackage}
	for i := 0; i < len(own); i++ {
		for _, path := range imports[own[i]] {
			if path != publicAPI && !slices.Contains(own, path) {
				own = append(own, path)
			}
		}
	}
	return own
}
