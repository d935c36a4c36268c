// Package manifests holds the YAML of the stacks coredns, cilium and kube-vip, and the files of the profile cis. Each has
// a folder. A stack's Go package parses its objects and sets the values that depend on the cluster.
package manifests

import "embed"

// FS holds the folders. Their names and contents are no promise, and change from release to release.
//
//go:embed cilium cis coredns kube-vip
var FS embed.FS
