// Package manifests holds the templates of the bundled stacks, one folder a stack.
package manifests

import "embed"

// FS holds the templates. Their names and contents are no promise, and change from release to release.
//
//go:embed coredns
var FS embed.FS
