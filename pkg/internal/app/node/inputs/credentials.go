package inputs

import (
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// The files on a host that hold credentials.

// DeleteJoinToken deletes the token that a node has joined with, if one of Keelson's own tools wrote its file.
func (in *Inputs) DeleteJoinToken() error {
	if !in.Record.Join.Enrolled || in.Spec.Server == "" {
		return nil
	}
	dir, origin := in.Layout.ConfDir, in.Config.Origin("tokenFile")
	namedBy := func(dropIn string) bool { return strings.Contains(origin, ".d/"+dropIn+":") }
	switch in.Spec.TokenFile {
	case filepath.Join(dir, "fleet-token"), layout.ClusterAPIToken:
	case filepath.Join(dir, "token"):
		// A user may have chosen the same path.
		if !namedBy("10-install.yaml") && !namedBy("10-sandbox.yaml") {
			return nil
		}
	default:
		return nil
	}
	return atomicfile.Remove(in.Spec.TokenFile)
}

// exposedCredentials warns of each file with a credential that any user of the host can read.
func exposedCredentials(in *Inputs) (problems health.Problems) {
	paths := in.Config.CredentialFiles()
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if facts.WorldReadable(path) {
			problems = append(problems, health.Problem{
				Code: health.CodeCredentialReadable, Severity: health.Warning, Message: path + " holds a credential, and every user of this host can read it",
				Fix: "run `chmod o-r " + path + "`, and change the credential if you do not trust them all",
			})
		}
	}
	return problems
}
