// Command program says which of its packages have been initialized.
package main

import (
	"fmt"

	_ "keelson.dev/keelson/pkg/internal/app/multicall/skipinit"
	"keelson.dev/keelson/pkg/internal/app/multicall/skipinit/table/testdata/program/one"
	two "keelson.dev/keelson/pkg/internal/app/multicall/skipinit/table/testdata/program/two.v2"
)

func main() { fmt.Print(one.Ran, two.Ran) }
