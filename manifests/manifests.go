// Package manifests holds the templates of the bundled stacks and profiles, one folder each.
package manifests

import "embed"

// FS holds the templates. Their names and contents are no promise, and change from release to release.
//
//go:embed cis coredns
var FS embed.FS
