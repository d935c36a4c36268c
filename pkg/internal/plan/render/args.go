package render

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/override"
)

// flags are a component's default arguments, by name without dashes.
type flags map[string]string

// with returns the command line: the defaults in name order, less those that the user sets, and then
// the user's in their own order.
func (f flags) with(extra []string) []string {
	defaults := maps.Clone(f)
	for _, arg := range extra {
		maps.DeleteFunc(defaults, func(name, _ string) bool { return override.Displaces("--"+strings.TrimLeft(arg, "-"), "--"+name) })
	}
	var args []string
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		args = append(args, "--"+name+"="+defaults[name])
	}
	return append(args, extra...)
}

// Value returns the last value that a command line gives a flag. One that stands alone is "true".
func Value(args []string, name string) (value string, given bool) {
	for _, arg := range args {
		if rest, has := strings.CutPrefix(arg, "--"+name+"="); has {
			value, given = rest, true
		} else if arg == "--"+name {
			value, given = "true", true
		}
	}
	return value, given
}

const loopback = "127.0.0.1"

// localAPI is the address at which a server reaches its own API server and node API.
func (in Input) localAPI() netip.Addr {
	if in.Node.Bound {
		return in.Node.Address()
	}
	return netip.MustParseAddr(loopback)
}

// Local is the address of a port on the node's loopback link.
func Local(port int) string { return loopback + ":" + strconv.Itoa(port) }

func localURL(port int) string { return "https://" + Local(port) }

// URL is the HTTPS address of a port of a node.
func URL(addr netip.Addr, port int) string {
	return fmt.Sprintf("https://%s", netip.AddrPortFrom(addr, uint16(port)))
}
