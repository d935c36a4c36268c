package render

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/override"
)

// flags are a component's default arguments, by name without dashes.
type flags map[string]string

// with returns the command line. The defaults come first, sorted by name and without those that the user sets. The user's arguments
// follow in their own order.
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

// Value returns the last value that a command line gives a flag. A flag without a value is "true".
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

// LocalAPI is the address at which a server reaches its own API server and node API.
func (in Input) LocalAPI() netip.Addr {
	if in.Node.Bound {
		return in.Node.Address()
	}
	return netip.MustParseAddr(loopback)
}

func localURL(port int) string { return "https://" + layout.Local(port) }

// OwnAPI is the URL at which a server reaches its own API server.
func (in Input) OwnAPI() string { return layout.URL(in.LocalAPI(), layout.APIPort) }

// MetricsAddress is where the controller manager, the scheduler and kube-proxy serve their metrics.
func (in Input) MetricsAddress() netip.Addr {
	if in.HasStack(component.MetricsStack) {
		return in.Node.Address()
	}
	return netip.MustParseAddr(loopback)
}
