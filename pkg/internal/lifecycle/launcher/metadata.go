package launcher

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

const noteFormat = 1

// Metadata is what an installed build says of itself, and of how it came to the node.
type Metadata struct {
	Format int `json:"format"`
	version.Info
	// Previous is the id of the build that a rollback goes to, if there is one.
	Previous string `json:"previous,omitempty"`
	// Held is the id of the build that runs all but the control plane, until the upgrade is committed.
	Held string `json:"held,omitempty"`
	// Committing is how far a commit has come that is on trial. CommitFailed says why the last one was taken back, and
	// CommitOrder is the id of the cluster's order that asked for it, if one did.
	Committing   CommitStage `json:"committing,omitempty"`
	CommitFailed string      `json:"commitFailed,omitempty"`
	CommitOrder  string      `json:"commitOrder,omitempty"`
}

// CommitStage is a stage of a commit. etcd moves last, because it changes its files for good.
type CommitStage string

// The stages, in their order.
const (
	AllButEtcd CommitStage = "all-but-etcd"
	WithEtcd   CommitStage = "with-etcd"
)

func notePath(l layout.Layout, id string) string {
	return filepath.Join(l.VersionDir(id), "build.json")
}

// MetadataOf returns a build's note. Without one, only the id is known.
func MetadataOf(l layout.Layout, id string) Metadata {
	var note Metadata
	content, err := os.ReadFile(notePath(l, id))
	if err != nil || json.Unmarshal(content, &note) != nil || note.Build != id || !payload.IsID(cmp.Or(note.Held, id)) || !payload.IsID(cmp.Or(note.Previous, id)) {
		return Metadata{Info: version.Info{Build: id}}
	}
	return note
}

// Current is the committed build's note.
func Current(l layout.Layout) Metadata { return MetadataOf(l, Committed(l)) }

// Base is the build that runs etcd, containerd and the kubelet.
func Base(l layout.Layout) version.Info {
	note := Current(l)
	return MetadataOf(l, cmp.Or(note.Held, note.Build)).Info
}

// MetadataFor returns the note that a build has, or would have if it were committed.
func MetadataFor(l layout.Layout, build version.Info, role clusterinfo.Role) Metadata {
	note := Current(l)
	if note.Build == build.Build {
		note.Info = build
		return note
	}
	next, base := Metadata{Info: build, Previous: note.Build}, Base(l)
	// A later minor version of either writes what the earlier one cannot read.
	rises := func(from, to string) bool { return from != "" && clusterinfo.Minor(to) > clusterinfo.Minor(from) }
	if role == clusterinfo.Server && (rises(base.Kubernetes, build.Kubernetes) || rises(base.Etcd, build.Etcd)) {
		next.Held = base.Build
	}
	if note.Previous == build.Build {
		next.Previous = next.Held
	}
	return next
}

// Save stores the note, if it differs from the stored one.
func (n Metadata) Save(l layout.Layout) error {
	if n.Format = noteFormat; MetadataOf(l, n.Build) == n {
		return nil
	}
	content, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(notePath(l, n.Build), append(content, '\n'), 0o644)
}

// Release lets the committed build run everything from its next start. There is then no way back.
func Release(l layout.Layout) error {
	return Metadata{Info: Current(l).Info}.Save(l)
}

// BeginCommit has the node try to run without the held build.
func BeginCommit(l layout.Layout, order string) error {
	note := Current(l)
	note.Committing, note.CommitFailed, note.CommitOrder = AllButEtcd, "", order
	return note.Save(l)
}

// AdvanceCommit comes when a stage works.
func AdvanceCommit(l layout.Layout) error {
	note := Current(l)
	if note.Committing == WithEtcd {
		return Release(l)
	}
	note.Committing = WithEtcd
	return note.Save(l)
}

// AbandonCommit brings the held build back.
func AbandonCommit(l layout.Layout, why string) error {
	note := Current(l)
	note.Committing, note.CommitFailed = "", why
	return note.Save(l)
}
