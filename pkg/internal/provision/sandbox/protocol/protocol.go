// Package protocol is what package sandbox and its helper program say to each other. It touches nothing.
//
// A sandbox keeps the helper that it was made with, so a change here needs a new state format.
package protocol

import (
	"net/netip"

	"keelson.dev/keelson/pkg/internal/platform/process"
)

// The helper's first argument.
const (
	// VerbLaunch reads a Launch from its input, leaves that daemon running and prints a Launched.
	VerbLaunch = "launch"
	// VerbEnter takes an Enter and a command line as its arguments.
	VerbEnter = "enter"
)

// Path is where programs are looked for on a host.
const Path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Launch asks for a daemon: a host's init or a gateway. If it names neither, the daemon only holds a switch's namespace open.
type Launch struct {
	Cgroups []string `json:"cgroups"` // directories
	Log     string   `json:"log"`
	Host    *Host    `json:"host,omitempty"`
	Gateway *Gateway `json:"gateway,omitempty"`
}

// Launched describes a daemon that is ready.
type Launched struct {
	Process process.ID `json:"process"`
	APIPort int        `json:"apiPort,omitempty"`
}

// Host is what an init needs to build its root. Paths are the machine's and hold no symbolic link.
type Host struct {
	Name       string     `json:"name"`
	Address    netip.Addr `json:"address"`
	Nameserver netip.Addr `json:"nameserver,omitzero"`
	Minimal    bool       `json:"minimal"`
	Disk       string     `json:"disk"`
	Store      string     `json:"store"` // hidden from the host
	Executable string     `json:"executable,omitempty"`
	// Cgroups maps the mount point of each hierarchy to the directory that the host sees there.
	Cgroups map[string]string `json:"cgroups"`
}

// Gateway is what a gateway needs.
type Gateway struct {
	Switch   process.ID     `json:"switch"`
	APIPorts []int          `json:"apiPorts"` // tried in order; 0 is any free port
	API      netip.AddrPort `json:"api"`
}

// Enter asks for a command to run on a host.
type Enter struct {
	Init    process.ID `json:"init"`
	Cgroups []string   `json:"cgroups"`
	// Log, if set, detaches the command with its output appended to this file, and its pid is printed.
	Log string `json:"log,omitempty"`
}
