// Command keelson-capi runs Keelson's bootstrap or control-plane provider for Cluster API.
package main

import (
	"os"

	"keelson.dev/keelson/pkg/capi"
)

func main() { os.Exit(capi.Run(os.Args)) }
