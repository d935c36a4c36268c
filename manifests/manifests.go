// Package manifests holds the YAML of several stacks, the load balancer's admission policy, and the files of the profile cis. Each has
// a folder. A stack's Go package parses its objects and sets the values that depend on the cluster.
package manifests

import "embed"

// FS holds the folders. Their names and contents are no promise, and change from release to release.
//
//go:embed cilium cis control-plane-metrics coredns helm-charts kube-vip load-balancer node-settings
var FS embed.FS
