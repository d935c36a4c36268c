// Package launcher decides which installed build runs a node. A broken build cannot undo itself, so a new
// build is only a candidate until the last committed build has started it and seen it succeed.
//
// Builds of any two releases must work together here, so the following must not change:
//   - BinDir/keelson links to the committed build. Committing is the rename of that link.
//   - versions/trial.json names the candidate and counts its attempts.
//   - versions/passed-over lists the ids of outdated binaries. When started, they run the committed build instead.
//   - versions/ID/build.json holds the Metadata, which the build writes itself.
//   - saved-config/ID has the profile's files as the build had them when it was replaced.
//   - `keelson __launch DATA_DIR ARGS...` tries the candidate with ARGS, which it does not parse, and then
//     execs whichever build is committed, with the same ARGS and process id.
//   - A candidate gets TrialVariable and a NOTIFY_SOCKET. It takes no lock, changes no stored format,
//     and sends READY=1 when it can be committed. It sends EXTEND_TIMEOUT_USEC to get more time.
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

// Terms are the options that a trial was requested with.
type Terms struct {
	NoSnapshot bool `json:"noSnapshot,omitempty"`
	// Order is the id of the cluster's upgrade request, if the cluster asked for the trial.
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

// readTrial reads trial.json. An unusable file counts as having no candidate, so the committed build stays in charge.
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

// Path returns the path of an installed build's binary.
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

// Mend checks an installed build's binary, and repairs the programs that were installed from it.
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

// Owed reports whether the build self must leave the start to a Launcher, because a trial is under way or has already rejected self.
func Owed(l layout.Layout, self string) bool {
	t, found := readTrial(l)
	if Committed(l) == self {
		return found && t.Rejected == ""
	}
	return found && t.Candidate == self && CanFallBack(l, self)
}

// Install puts a build beside the other builds, if the disk has room for the build plus more bytes. A failed first install leaves
// nothing behind.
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

// Stage installs a binary that was put on the host to replace the committed build, and makes it the candidate.
func Stage(l layout.Layout, file *payload.File) error {
	if err := Install(l, file, 0); err != nil {
		return err
	} else if err := passOver(l, file.ID(), installedID(l)); err != nil {
		return err
	}
	return trial{Candidate: file.ID()}.write(l)
}

// Try makes an installed build the candidate, on request. It lists the old builds as outdated, because whatever starts the node may
// keep starting an old binary.
func Try(l layout.Layout, id string, terms Terms) error {
	if err := passOver(l, id, installedID(l), Committed(l)); err != nil {
		return err
	}
	return trial{Candidate: id, Terms: terms}.write(l)
}

// Trial is the state of a candidate that is not committed.
type Trial struct {
	// Candidate is empty if there is none.
	Candidate, Order string
	// Attempts counts the candidate's starts.
	Attempts int
	// Rejected says why the candidate was given up. It is empty until then.
	Rejected string
}

// Pending reports whether the trial is still undecided.
func (t Trial) Pending() bool { return t.Candidate != "" && t.Rejected == "" }

// Latest returns the node's trial.
func Latest(l layout.Layout) Trial {
	if t, found := readTrial(l); found {
		return Trial{t.Candidate, t.Order, t.Attempts, t.Rejected}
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

// finish ends a trial whose candidate is committed. It removes trial.json last, so that FinishCommit can detect an interruption.
func finish(l layout.Layout, previous string) error {
	return errors.Join(tidy(l, previous), atomicfile.Remove(trialPath(l)))
}

// FinishCommit completes a commit that a power cut interrupted. The caller must hold the node's lock.
func FinishCommit(l layout.Layout) error {
	if t, _ := readTrial(l); t.Candidate == "" || t.Candidate != Committed(l) {
		return nil
	}
	return finish(l, "")
}

// tidy deletes all builds except the committed build, the builds that its metadata names, and the build also.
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
