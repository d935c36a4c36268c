package render

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// flags are a component's default arguments, by name without dashes.
type flags map[string]string

// with returns the command line: the defaults in name order, less those that the user sets, and then
// the user's in their own order.
func (f flags) with(extra []string) []string {
	defaults := maps.Clone(f)
	for _, arg := range extra {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		// The API server adds up this flag's values, and whoever turns one plugin on does not mean to turn ours off.
		if name != "enable-admission-plugins" {
			delete(defaults, name)
		}
	}
	var args []string
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		args = append(args, "--"+name+"="+defaults[name])
	}
	return append(args, extra...)
}

const loopback = "127.0.0.1"

// Loopback is the address at which a node reaches its own components.
func Loopback() netip.Addr { return netip.MustParseAddr(loopback) }

// Local is the address of a port on the node's loopback link.
func Local(port int) string { return loopback + ":" + strconv.Itoa(port) }

func localURL(port int) string { return "https://" + Local(port) }

// URL is the HTTPS address of a port of a node.
func URL(addr netip.Addr, port int) string {
	return fmt.Sprintf("https://%s", netip.AddrPortFrom(addr, uint16(port)))
}
