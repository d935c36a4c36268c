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

// Metadata describes an installed build: its versions, and how the node was upgraded to it.
type Metadata struct {
	Format int `json:"format"`
	version.Info
	// Previous is the id of the build that a rollback goes to, if there is one.
	Previous string `json:"previous,omitempty"`
	// Held is the id of the earlier build that runs everything except the control plane until the upgrade is committed.
	Held string `json:"held,omitempty"`
	// Committing is the stage that a commit in progress has reached. CommitFailed says why the last commit was undone. CommitOrder is
	// the id of the cluster's upgrade request that asked for the commit, if any did.
	Committing   CommitStage `json:"committing,omitempty"`
	CommitFailed string      `json:"commitFailed,omitempty"`
	CommitOrder  string      `json:"commitOrder,omitempty"`
}

// CommitStage is a stage of a commit. etcd is upgraded last, because it changes its files irreversibly.
type CommitStage string

// The stages, in their order.
const (
	AllButEtcd CommitStage = "all-but-etcd"
	WithEtcd   CommitStage = "with-etcd"
)

func metadataPath(l layout.Layout, id string) string {
	return filepath.Join(l.VersionDir(id), "build.json")
}

// MetadataOf returns a build's metadata. If the metadata is missing or invalid, only the build's id is set.
func MetadataOf(l layout.Layout, id string) Metadata {
	var note Metadata
	content, err := os.ReadFile(metadataPath(l, id))
	if err != nil || json.Unmarshal(content, &note) != nil || note.Build != id || !payload.IsID(cmp.Or(note.Held, id)) || !payload.IsID(cmp.Or(note.Previous, id)) {
		return Metadata{Info: version.Info{Build: id}}
	}
	return note
}

// Current returns the committed build's metadata.
func Current(l layout.Layout) Metadata { return MetadataOf(l, Committed(l)) }

// Base is the build that runs etcd, containerd and the kubelet.
func Base(l layout.Layout) version.Info {
	note := Current(l)
	return MetadataOf(l, cmp.Or(note.Held, note.Build)).Info
}

// MetadataFor returns the metadata that a build has, or would have if it were committed.
func MetadataFor(l layout.Layout, build version.Info, role clusterinfo.Role) Metadata {
	note := Current(l)
	if note.Build == build.Build {
		note.Info = build
		return note
	}
	next, base := Metadata{Info: build, Previous: note.Build}, Base(l)
	// A later minor version of Kubernetes or etcd writes data that the earlier version cannot read.
	rises := func(from, to string) bool { return from != "" && clusterinfo.Minor(to) > clusterinfo.Minor(from) }
	if role == clusterinfo.Server && (rises(base.Kubernetes, build.Kubernetes) || rises(base.Etcd, build.Etcd)) {
		next.Held = base.Build
	}
	if note.Previous == build.Build {
		next.Previous = next.Held
	}
	return next
}

// Save writes the metadata, unless it is already stored.
func (n Metadata) Save(l layout.Layout) error {
	if n.Format = noteFormat; MetadataOf(l, n.Build) == n {
		return nil
	}
	content, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(metadataPath(l, n.Build), append(content, '\n'), 0o644)
}

// Release lets the committed build run everything from its next start. After that, a rollback is impossible.
func Release(l layout.Layout) error {
	return Metadata{Info: Current(l).Info}.Save(l)
}

// BeginCommit makes the node try to run without the earlier build that Held names.
func BeginCommit(l layout.Layout, order string) error {
	note := Current(l)
	note.Committing, note.CommitFailed, note.CommitOrder = AllButEtcd, "", order
	return note.Save(l)
}

// AdvanceCommit moves a commit to its next stage, or completes it. Call it when the current stage works.
func AdvanceCommit(l layout.Layout) error {
	note := Current(l)
	if note.Committing == WithEtcd {
		return Release(l)
	}
	note.Committing = WithEtcd
	return note.Save(l)
}

// AbandonCommit undoes a commit in progress, so that the build that Held names runs again.
func AbandonCommit(l layout.Layout, why string) error {
	note := Current(l)
	note.Committing, note.CommitFailed = "", why
	return note.Save(l)
}
