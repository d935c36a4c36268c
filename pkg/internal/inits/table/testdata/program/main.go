// Command program says which of its packages have been initialized.
package main

import (
	"fmt"

	_ "keelson.dev/keelson/pkg/internal/inits"
	"keelson.dev/keelson/pkg/internal/inits/table/testdata/program/one"
	two "keelson.dev/keelson/pkg/internal/inits/table/testdata/program/two.v2"
)

func main() { fmt.Print(one.Ran, two.Ran) }
