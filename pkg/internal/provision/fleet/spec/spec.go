// Package spec owns the file that describes a fleet: it reads one, and writes one from addresses or from k0sctl's. It touches no host.
package spec

import (
	"cmp"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

// Kind is that of the file.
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

// Binary says where the keelson file comes from: File, URL or neither.
type Binary struct {
	At, File, URL string
	// SHA256 is by architecture.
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

// Host is one host, with all that it shares with the others.
type Host struct {
	// At is its file and line.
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

// Label is how a host is called in output.
func (h Host) Label() string { return cmp.Or(h.Name, h.SSH.Address) }

// Upload is a file for a host, or a directory or pattern of them.
type Upload struct {
	At string
	// Source is a local path, and URL an address that the host downloads from. With neither, the file has Content.
	Source, URL, Content string
	// SHA256 may be empty.
	SHA256 string
	// Target ends in a slash if a local file is to keep its name. Mode is in octal, without leading zeros; if it is empty, the source's applies.
	Target, Owner, Mode string
}

// IsPattern reports whether a source that does not exist may stand for others.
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
