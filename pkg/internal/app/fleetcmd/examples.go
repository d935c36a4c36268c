package fleetcmd

import _ "embed"

// Examples has a line for each example in the commands' help.
//
//go:embed examples.txt
var Examples string
