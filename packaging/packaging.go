// Package packaging owns the files that fit Keelson to a host, and embeds unchanged those that it installs itself.
package packaging

import "embed"

//go:embed selinux/keelson.cil
var policy []byte

//go:embed systemd
var units embed.FS

// Policy returns the SELinux module, in CIL.
func Policy() []byte { return policy }

// Unit returns the systemd unit of this name.
func Unit(name string) ([]byte, error) { return units.ReadFile("systemd/" + name) }

//go:embed kube-bench/config.yaml
var kubeBench string

// KubeBenchConfig returns the config that tells kube-bench a node's paths.
func KubeBenchConfig() string { return kubeBench }

//go:embed openrc/keelson.sh
var openRC []byte

// OpenRCService returns the service for a host that runs OpenRC.
func OpenRCService() []byte { return openRC }
