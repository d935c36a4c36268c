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

// host is a host of the description, with what this run knows of it. Only one goroutine works on a host at a time.
type host struct {
	spec.Host
	label    string
	selected bool
	// conn is nil if the host is not connected. lost then holds the cause.
	conn connection
	lost error
	// foreign is set if the host belongs to another fleet or cluster.
	foreign bool
	unlock  func()

	arch string
	// reachedAt is the host's end of the SSH connection. ahead is how far the host's clock is ahead of this computer's.
	reachedAt string
	ahead     time.Duration
	// facts holds the output of the shell function facts.
	facts map[string]string
	// name and address are those of the host's current or future node.
	name, address string
	record        *record
	notes         notes
	status        health.Status
	// runs is the host's current build. wants is the build that it should have, once that is known.
	runs, wants build

	config  []byte
	uploads []*upload
	// stagedSizes holds, by name, how much of each staged file an earlier run has left.
	stagedSizes map[string]int64
	// installed holds the target paths that this run has put in place.
	installed map[string]bool
	packages  []string
	// workPending is set if this run has work to do on the host, and retaint if that may include its taints. hooked is set once
	// the "before apply" hooks have run.
	workPending, retaint, hooked bool

	// These two are set for a host that does not answer. resolved holds the addresses that its name resolves to on this
	// computer. stillRuns is set if the cluster reports its node as running.
	resolved  []string
	stillRuns bool
}

// record holds the fields of a node's record that every build writes.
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

// build describes a keelson binary. The exported fields come from `keelson version`.
type build struct {
	Version, Build, Kubernetes, Platform string

	checksum string
	// path is the local copy of the binary. It is empty if the host downloads the binary.
	path string
}

const notesVersion = 1

// notes are what a run stores on a host for the next run. A note that marks work as begun is written before the work. A note
// that lets the next run skip work is written after it.
type notes struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	// Loaded is a digest of the config and files that the node has read. Finished is the desiredDigest of the last complete apply.
	Loaded   string `json:"loaded,omitempty"`
	Finished string `json:"finished,omitempty"`
	// Checksum is the checksum of the binary whose id is Build.
	Build    string `json:"build,omitempty"`
	Checksum string `json:"checksum,omitempty"`
	// Files holds the checksum and stamp of each large file, by its path.
	Files map[string]string `json:"files,omitempty"`
	// Nodes is set on servers. It names each host's node, for the time when that host no longer answers.
	Nodes map[string]string `json:"nodes,omitempty"`
	// Upgrading and Cordoned mark an upgrade and a drain that have begun and not ended.
	Upgrading bool `json:"upgrading,omitempty"`
	Cordoned  bool `json:"cordoned,omitempty"`
	// Restored is the checksum of the snapshot that this server was started from.
	Restored string `json:"restored,omitempty"`
}

// note changes a host's notes.
func (f *Fleet) note(ctx context.Context, h *host, change func(*notes)) error {
	before := h.notes
	h.notes.Version, h.notes.Cluster = notesVersion, f.spec.Name
	if change(&h.notes); reflect.DeepEqual(h.notes, before) || h.conn == nil {
		return nil
	}
	content, err := json.Marshal(h.notes)
	if err != nil {
		return err
	}
	return f.mutate(h, "put_notes").withContent(append(content, '\n')).run(ctx)
}

// These functions are conditions for Fleet.where.

func isServer(h *host) bool   { return h.Role == clusterinfo.Server }
func isAgent(h *host) bool    { return h.Role == clusterinfo.Agent }
func isSelected(h *host) bool { return h.selected }
func hasWork(h *host) bool    { return h.workPending }
func isRunning(h *host) bool  { return h.status.Phase != health.Stopped }
func isHealthy(h *host) bool  { return h.status.Healthy }
func hasBinary(h *host) bool  { return h.runs.Build != "" }
func isCordoned(h *host) bool { return h.notes.Cordoned }

func hasProblem(h *host, code health.Code) bool {
	return slices.ContainsFunc(h.status.Problems, func(p health.Problem) bool { return p.Code == code })
}

// isKept reports whether this run is to reconcile the host, and isLeaving whether it is to reset the host.
func isKept(h *host) bool    { return h.selected && !h.Reset }
func isLeaving(h *host) bool { return h.selected && h.Reset }

// isMember reports whether the host has started a cluster, or has been admitted to one.
func isMember(h *host) bool {
	return h.record != nil && !h.record.Removed && (h.record.Join.CA == "" || h.record.Join.Enrolled)
}

func not(condition func(*host) bool) func(*host) bool {
	return func(h *host) bool { return !condition(h) }
}

func (h *host) dataDir() string { return h.Config.Spec().DataDir }

// key identifies a host of the description, even if the host does not answer.
func (h *host) key() string { return fmt.Sprintf("%s:%d", h.SSH.Address, h.SSH.Port) }
