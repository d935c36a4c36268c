// Package launcher decides which installed build runs a node. A broken build cannot undo itself, so a new
// one is only a candidate until the last committed one has started it and seen it succeed.
//
// Builds of any two releases meet here, so these stay as they are:
//   - BinDir/keelson links to the committed build. Committing is the rename of that link.
//   - versions/trial.json names the candidate and counts its attempts.
//   - versions/passed-over lists the ids of files that the node has moved on from. They give way to the committed build.
//   - versions/ID/build.json is a Note, which the build writes itself.
//   - saved-config/ID has the profile's files as the build had them when it was replaced.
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
	"slices"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

const (
	// Command is the hidden command that runs a Launcher.
	Command = "__launch"
	// TrialVariable is set, to the build's id, for a candidate.
	TrialVariable = "_KEELSON_TRIAL"

	trialFormat = 1
)

// Terms are what a trial was asked for with.
type Terms struct {
	NoSnapshot bool `json:"noSnapshot,omitempty"`
	// Order is the id of the cluster's order, if it has asked.
	Order string `json:"order,omitempty"`
}

type trial struct {
	Version   int    `json:"version"`
	Candidate string `json:"candidate"`
	Attempts  int    `json:"attempts"`
	Terms
	// Prepared is set once the committed build has saved what it would need to come back.
	Prepared bool `json:"prepared,omitempty"`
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
	return atomicfile.WriteFile(trialPath(l), append(content, '\n'), 0o644)
}

// Executable is the path of the committed build, which stays the same from one build to the next.
func Executable(l layout.Layout) string { return filepath.Join(l.BinDir, payload.Executable) }

// Path is that of an installed build.
func Path(l layout.Layout, id string) string {
	return filepath.Join(l.VersionDir(id), payload.Executable)
}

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
	target, err := filepath.Rel(l.BinDir, Path(l, id))
	if err != nil {
		return err
	}
	return atomicfile.Symlink(target, Executable(l))
}

// CanFallBack reports whether a build other than self is committed and intact.
func CanFallBack(l layout.Layout, self string) bool {
	id := Committed(l)
	return id != "" && id != self && Mend(l, id) == nil
}

// Mend checks an installed build's file, and repairs its programs.
func Mend(l layout.Layout, id string) error {
	file, err := payload.Open(Path(l, id))
	if err != nil {
		return err
	}
	defer file.Close()
	if file.ID() != id {
		return fmt.Errorf("%s is another build's file", Path(l, id))
	}
	return file.Install(l.VersionDir(id))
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

// Install puts a build beside the others, if there is room for it and for so many bytes more. It leaves nothing half made.
func Install(l layout.Layout, file *payload.File, more int64) error {
	dir := l.VersionDir(file.ID())
	if _, err := os.Stat(dir); err == nil {
		return file.Install(dir)
	} else if err := facts.NeedRoom(l.VersionsDir, file.InstalledSize()+more, "the new build"); err != nil {
		return err
	} else if err := file.Install(dir); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return nil
}

// Stage installs a build that was put in the committed one's place, and makes it the candidate.
func Stage(l layout.Layout, file *payload.File) error {
	if err := Install(l, file, 0); err != nil {
		return err
	} else if err := passOver(l, file.ID(), installedID(l)); err != nil {
		return err
	}
	return trial{Candidate: file.ID()}.write(l)
}

// Try makes an installed build the candidate, on request. Whatever starts the node may go on starting the old file.
func Try(l layout.Layout, id string, terms Terms) error {
	if err := passOver(l, id, installedID(l), Committed(l)); err != nil {
		return err
	}
	return trial{Candidate: id, Terms: terms}.write(l)
}

// Trial is how a candidate has fared that is not committed.
type Trial struct {
	// Candidate is empty if there is none.
	Candidate, Order string
	// Rejected says why it was given up, once it has been.
	Rejected string
}

// Pending reports whether it has yet to be decided.
func (t Trial) Pending() bool { return t.Candidate != "" && t.Rejected == "" }

// Latest returns the node's trial.
func Latest(l layout.Layout) Trial {
	if t, found := readTrial(l); found {
		return Trial{t.Candidate, t.Order, t.Rejected}
	}
	return Trial{}
}

// Problems warns of a candidate that was given up.
func Problems(l layout.Layout) health.Problems {
	t, found := readTrial(l)
	if !found || t.Rejected == "" {
		return nil
	}
	return health.Problems{{
		Code: health.CodeBuildRejected, Severity: health.Warning,
		Message: fmt.Sprintf("the build %s was tried and given up, because %s; the node runs the build %s", t.Candidate, t.Rejected, Committed(l)),
		Fix:     fmt.Sprintf("see `keelson logs`; `keelson upgrade` tries it again, and deleting %s ends this warning", trialPath(l)),
	}}
}

// finish ends a trial whose candidate is committed. Its file goes last, to show that this has been cut short.
func finish(l layout.Layout, previous string) error {
	return errors.Join(tidy(l, previous), atomicfile.Remove(trialPath(l)))
}

// FinishCommit does what a power cut just after a commit has left undone. Its caller holds the node's lock.
func FinishCommit(l layout.Layout) error {
	if t, _ := readTrial(l); t.Candidate == "" || t.Candidate != Committed(l) {
		return nil
	}
	return finish(l, "")
}

// tidy deletes the builds other than the committed one, those that it needs, and one more.
func tidy(l layout.Layout, also string) (err error) {
	note := Current(l)
	for _, dir := range []string{l.VersionsDir, l.SavedConfigDir} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() && !slices.Contains([]string{also, note.Build, note.Previous, note.Held}, entry.Name()) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
	}
	return err
}
