package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// connection runs scripts on one host. It is a [*remote.Conn], except in tests.
type connection interface {
	Run(ctx context.Context, script remote.Script) error
	Host() string
}

// dialer opens connections, and closes them all at the end of a run.
type dialer interface {
	Dial(ctx context.Context, target remote.Target) (connection, error)
	Close()
}

type sshDialer struct{ *remote.Dialer }

func (d sshDialer) Dial(ctx context.Context, target remote.Target) (connection, error) {
	conn, err := d.Dialer.Dial(ctx, target)
	if err != nil {
		return nil, err // a nil *remote.Conn would make a connection that is not nil
	}
	return conn, nil
}

// host is one of the description's, with what this run knows of it. Only one goroutine works on it at a time.
type host struct {
	spec.Host
	label    string
	selected bool
	// conn is nil if there is none, and lost then says why.
	conn connection
	lost error
	// foreign is set if it has turned out to be of another fleet or cluster.
	foreign bool
	unlock  func()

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

	config  []byte
	uploads []*upload
	// stagedSizes holds, by name, how much of each staged file an earlier run has left.
	stagedSizes map[string]int64
	// installed has the targets that this run has put in place.
	installed map[string]bool
	packages  []string
	// owed is set if this run has work on it, retaint if its taints may be part of that, and hooked once its first hooks have run.
	owed, retaint, hooked bool

	// These are for a host that does not answer: the addresses that its name has here, and whether its node is seen to run.
	resolved  []string
	stillRuns bool
}

// record is the part of a node's own that every build has.
type record struct {
	Role     clusterinfo.Role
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
	// Files has the checksum and stamp of each large file, by its path.
	Files map[string]string `json:"files,omitempty"`
	// Nodes, on a server, has the name of each host's node, for when that host no longer answers.
	Nodes map[string]string `json:"nodes,omitempty"`
	// Upgrading and Cordoned stand for work that is begun: an upgrade, and a drain.
	Upgrading bool `json:"upgrading,omitempty"`
	Cordoned  bool `json:"cordoned,omitempty"`
	// Restored is the checksum of the snapshot that this server was started from.
	Restored string `json:"restored,omitempty"`
}

// note changes a host's notes.
func (f *Fleet) note(ctx context.Context, h *host, change func(*notes)) error {
	before := h.notes
	h.notes.Version, h.notes.Cluster = notesVersion, f.file.Name
	if change(&h.notes); reflect.DeepEqual(h.notes, before) || h.conn == nil {
		return nil
	}
	content, err := json.Marshal(h.notes)
	if err != nil {
		return err
	}
	return f.order(h, "put_notes").of(append(content, '\n')).run(ctx)
}

// The conditions of where.

func isServer(h *host) bool   { return h.Role == clusterinfo.Server }
func isAgent(h *host) bool    { return h.Role == clusterinfo.Agent }
func isSelected(h *host) bool { return h.selected }
func isOwed(h *host) bool     { return h.owed }
func isRunning(h *host) bool  { return h.status.Phase != health.Stopped }
func isHealthy(h *host) bool  { return h.status.Healthy }
func hasFile(h *host) bool    { return h.runs.Build != "" }
func isCordoned(h *host) bool { return h.notes.Cordoned }

func hasProblem(h *host, code string) bool {
	return slices.ContainsFunc(h.status.Problems, func(p health.Problem) bool { return p.Code == code })
}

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

// key tells a host from the others of the description, also when it does not answer.
func (h *host) key() string { return fmt.Sprintf("%s:%d", h.SSH.Address, h.SSH.Port) }
