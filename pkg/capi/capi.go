// Package capi is the manager of Keelson's providers for Cluster API, for cmd/keelson-capi. The node's file does not link it.
package capi

import "keelson.dev/keelson/pkg/internal/app/capimanager"

// Run runs the manager with these arguments until a signal ends it, and returns the exit code.
func Run(args []string) int { return capimanager.Run(args) }
