package fleet

import (
	"context"
	"encoding/json"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/fleet/remote"
	"keelson.dev/keelson/pkg/internal/fleet/spec"
	"keelson.dev/keelson/pkg/internal/health"
)

// host is one of the description's, with what this run knows of it. Only one goroutine works on it at a time.
type host struct {
	spec.Host
	label    string
	selected bool
	// conn is nil if there is none, and lost then says why.
	conn   *remote.Conn
	lost   error
	unlock func()

	arch string
	// reachedAt is the host's own address of the connection, and ahead is how far its clock is of this side's.
	reachedAt string
	ahead     time.Duration
	// found is what the function facts has printed.
	found map[string]string
	// name and address are those that its node has, or will have.
	name, address string
	record        *record
	notes         notes
	status        health.Status
	// runs is the build that it has, and wants the one that it is to have, once that is known.
	runs, wants build

	config   []byte
	uploads  []upload
	packages []string
	// owed is set if this run has work on it, and fresh once it has started the node.
	owed, fresh bool
}

// record is the part of a node's own that every build has.
type record struct {
	Role     cluster.Role
	NodeName string
	DataDir  string
	Address  string
	Removed  bool
	Join     struct {
		CA       string
		Enrolled bool
	}
}

// build is a keelson file. All but its checksum is what `keelson version` says.
type build struct {
	Version, Build, Kubernetes, Platform string

	checksum string
	// path is the local file, unless the host downloads it.
	path string
}

const notesVersion = 1

// notes are what a run leaves on a host for the next. Each is written before the work that it stands for, or after the work that it saves.
type notes struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	// Loaded is a digest of the config and files that the node has read, and Finished one of all that was last applied to its end.
	Loaded   string `json:"loaded,omitempty"`
	Finished string `json:"finished,omitempty"`
	// Checksum is that of the file of Build.
	Build    string `json:"build,omitempty"`
	Checksum string `json:"checksum,omitempty"`
	// Upgrading, Cordoned and Units stand for work that is begun: an upgrade, its drain, and a change to systemd's files.
	Upgrading bool `json:"upgrading,omitempty"`
	Cordoned  bool `json:"cordoned,omitempty"`
	Units     bool `json:"units,omitempty"`
	// Restored is the checksum of the snapshot that this server was started from.
	Restored string `json:"restored,omitempty"`
}

// note changes a host's notes.
func (f *Fleet) note(ctx context.Context, h *host, change func(*notes)) error {
	before := h.notes
	h.notes.Version, h.notes.Cluster = notesVersion, f.file.Name
	if change(&h.notes); h.notes == before {
		return nil
	}
	content, err := json.Marshal(h.notes)
	if err != nil {
		return err
	}
	return f.order(h, "put_notes").of(append(content, '\n')).run(ctx)
}

// The conditions of where.

func isServer(h *host) bool   { return h.Role == cluster.Server }
func isAgent(h *host) bool    { return h.Role == cluster.Agent }
func isSelected(h *host) bool { return h.selected }
func isOwed(h *host) bool     { return h.owed }
func isRunning(h *host) bool  { return h.status.Phase != health.Stopped }
func isHealthy(h *host) bool  { return h.status.Healthy }
func hasFile(h *host) bool    { return h.runs.Build != "" }

// isKept is true of a host that this run is to bring to its description, and isLeaving of one that it is to reset.
func isKept(h *host) bool    { return h.selected && !h.Reset }
func isLeaving(h *host) bool { return h.selected && h.Reset }

// isMember is true of a host that has started a cluster, or has been let into one.
func isMember(h *host) bool {
	return h.record != nil && !h.record.Removed && (h.record.Join.CA == "" || h.record.Join.Enrolled)
}

func not(condition func(*host) bool) func(*host) bool {
	return func(h *host) bool { return !condition(h) }
}

func (h *host) dataDir() string { return h.Config.Spec().DataDir }
