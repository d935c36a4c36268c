// Package spec reads the description of a fleet. It also writes one, from addresses or from a k0sctl.yaml. It touches no host.
package spec

import (
	"cmp"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

// Kind is the value of the description's key "kind".
const Kind = "Fleet"

// File is a valid description.
type File struct {
	Name string
	// Version may be empty.
	Version            string
	Binary             Binary
	Offline, SmokeTest bool
	Concurrency        int
	Upgrade            Upgrade
	EtcHosts           EtcHosts
	Hosts              []Host
	// Secrets are the values that no output may show.
	Secrets  []string
	Warnings []string
}

// Binary says where the keelson binary comes from: File, URL or neither.
type Binary struct {
	At, File, URL string
	// SHA256 holds checksums by architecture.
	SHA256 map[string]string
}

// Source returns the path or URL for an architecture.
func (f *File) Source(arch string) string {
	return strings.NewReplacer("{version}", f.Version, "{arch}", arch).Replace(cmp.Or(f.Binary.File, f.Binary.URL))
}

// Upgrade says how agents are upgraded.
type Upgrade struct {
	Batch                     int
	Drain, DeleteEmptyDirData bool
	DrainTimeout              time.Duration
}

// EtcHosts is what every host has in /etc/hosts.
type EtcHosts struct {
	Nodes bool
	// Entries are addresses, by name.
	Entries map[string]string
}

// Host is one host, with the shared settings merged in.
type Host struct {
	// At is the host's file and line in the description.
	At string
	// Name and InternalAddress may be empty.
	Name, InternalAddress string
	Role                  clusterinfo.Role
	Reset                 bool
	SSH                   remote.Target
	Config                config.Embedded
	Packages              []string
	Files                 []Upload
	Hooks                 map[Moment][]string
	Environment           map[string]string
}

// Label is the host's name in output.
func (h Host) Label() string { return cmp.Or(h.Name, h.SSH.Address) }

// Upload is a file, a directory or a pattern of files to put on a host.
type Upload struct {
	At string
	// Source is a local path, and URL an address that the host downloads from. With neither, the file has Content.
	Source, URL, Content string
	// SHA256 may be empty.
	SHA256 string
	// Target ends in a slash if a local file is to keep its name. Mode is octal, without leading zeros. If Mode is empty, the
	// source's mode applies.
	Target, Owner, Mode string
}

// IsPattern reports whether a source is a glob pattern.
func IsPattern(source string) bool { return strings.ContainsAny(source, "*?[") }

// Moment is when a hook runs, such as "before apply".
type Moment string

// The actions that have hooks.
const (
	Apply     = "apply"
	Upgrading = "upgrade"
	Backup    = "backup"
	Reset     = "reset"
)

// Before is the moment before an action.
func Before(action string) Moment { return Moment("before " + action) }

// After is the moment after an action has succeeded.
func After(action string) Moment { return Moment("after " + action) }
