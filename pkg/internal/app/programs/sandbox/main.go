// Command sandbox is keelson-sandbox, the helper that package sandbox runs. It is not meant to be run by hand.
package main

import (
	"fmt"
	"os"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/helper"
)

func main() {
	code, err := helper.Run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "keelson-sandbox:", err)
	}
	os.Exit(code)
}
