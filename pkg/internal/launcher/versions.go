// Package launcher decides which installed build runs a node. A broken build cannot undo itself, so a new
// one is only a candidate until the last committed one has started it and seen it succeed.
//
// Builds of any two releases meet here, so these stay as they are:
//   - BinDir/keelson links to the committed build. Committing is the rename of that link.
//   - versions/trial.json names the candidate and counts its attempts.
//   - versions/passed-over holds the id of an installed file that the unit is not to try.
//   - `keelson __launch DATA_DIR ARGS...` tries the candidate with ARGS, which it does not parse, and then
//     becomes whichever build is committed, with the same ARGS and process id.
//   - A candidate gets TrialVariable and a NOTIFY_SOCKET. It takes no lock, changes no stored format,
//     and sends READY=1 when it deserves to be committed. EXTEND_TIMEOUT_USEC buys it time.
package launcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/payload"
)

const (
	// Command is the hidden command that runs a Launcher.
	Command = "__launch"
	// TrialVariable is set, to the build's id, for a candidate.
	TrialVariable = "_KEELSON_TRIAL"

	trialFormat = 1
)

type trial struct {
	Version   int    `json:"version"`
	Candidate string `json:"candidate"`
	Attempts  int    `json:"attempts"`
	// Rejected says why the candidate was given up, once it has been.
	Rejected string `json:"rejected,omitempty"`
}

func trialPath(l layout.Layout) string { return filepath.Join(l.VersionsDir, "trial.json") }

// readTrial finds no candidate in a file that it cannot use, which leaves the committed build in charge.
func readTrial(l layout.Layout) (t trial, found bool) {
	content, err := os.ReadFile(trialPath(l))
	found = err == nil && json.Unmarshal(content, &t) == nil && t.Version == trialFormat &&
		filepath.IsLocal(t.Candidate) && t.Candidate != Committed(l)
	return t, found
}

func (t trial) write(l layout.Layout) error {
	t.Version = trialFormat
	content, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return durable.WriteFile(trialPath(l), append(content, '\n'), 0o644)
}

// Executable is the path of the committed build, which stays the same from one build to the next.
func Executable(l layout.Layout) string { return filepath.Join(l.BinDir, payload.Executable) }

// Committed returns the id of the committed build, or "".
func Committed(l layout.Layout) string {
	target, err := os.Readlink(Executable(l))
	if err != nil {
		return ""
	}
	return filepath.Base(filepath.Dir(target))
}

// Commit makes an installed build the one that runs the node.
func Commit(l layout.Layout, id string) error {
	target, err := filepath.Rel(l.BinDir, filepath.Join(l.VersionDir(id), payload.Executable))
	if err != nil {
		return err
	}
	return durable.Symlink(target, Executable(l))
}

// CanFallBack reports whether a build other than self is committed and intact.
func CanFallBack(l layout.Layout, self string) bool {
	id := Committed(l)
	if id == "" || id == self {
		return false
	}
	file, err := payload.Open(Executable(l))
	if err != nil {
		return false
	}
	defer file.Close()
	// Installing a build over itself checks its file, and repairs its programs.
	return file.ID() == id && file.Install(l.VersionDir(id)) == nil
}

// Owed reports whether the build self must leave the start to a Launcher, because a trial is under way
// or has already gone against it.
func Owed(l layout.Layout, self string) bool {
	t, found := readTrial(l)
	if Committed(l) == self {
		return found && t.Rejected == ""
	}
	return found && t.Candidate == self && CanFallBack(l, self)
}

// Stage installs a build and makes it the candidate.
func Stage(l layout.Layout, file *payload.File) error {
	if err := file.Install(l.VersionDir(file.ID())); err != nil {
		return err
	}
	if err := passOver(l, file.ID()); err != nil {
		return err
	}
	return trial{Candidate: file.ID()}.write(l)
}

// Problems warns of a candidate that was given up.
func Problems(l layout.Layout) health.Problems {
	t, found := readTrial(l)
	if !found || t.Rejected == "" {
		return nil
	}
	return health.Problems{{
		Code: "build-rejected", Severity: health.Warning,
		Message: fmt.Sprintf("the build %s was tried and given up, because %s; the node runs the build %s", t.Candidate, t.Rejected, Committed(l)),
		Fix:     fmt.Sprintf("see `keelson logs`; delete %s to let it be tried again", trialPath(l)),
	}}
}

// tidy ends a trial that has succeeded. Of the builds, it keeps the committed one and the one before.
func tidy(l layout.Layout, previous string) error {
	if err := durable.Remove(trialPath(l)); err != nil {
		return err
	}
	entries, err := os.ReadDir(l.VersionsDir)
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && name != previous && name != Committed(l) {
			err = errors.Join(err, os.RemoveAll(l.VersionDir(name)))
		}
	}
	return err
}
