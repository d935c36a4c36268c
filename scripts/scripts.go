// Package scripts owns the shell scripts that the product hands out, and embeds them unchanged.
package scripts

import _ "embed" // for go:embed

//go:embed install.sh
var install string

// Install returns the script that installs Keelson on a host. Servers offer it at /install.sh.
func Install() string { return install }
