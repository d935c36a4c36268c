package fleet

import (
	"bytes"
	"context"
	_ "embed" // for trial.sh
	"fmt"
	"io"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/health"
)

//go:embed trial.sh
var trialScript string

const (
	// codeJoin is the problem of a node that lacks a server or a token.
	codeJoin = "join-settings"
	// codeOldCluster is that of a wiped server which would start a second cluster.
	codeOldCluster = "old-cluster"
	// codeSource starts those of manifests and charts.
	codeSource = "source-"
)

// try has a build on the host, "keelson" or "coming", judge the host together with all that the node is to read. No file is replaced.
func (f *Fleet) try(ctx context.Context, h *host, build string) (health.Problems, error) {
	server := ""
	if others := f.where(isServer, func(other *host) bool { return other != h }); !isMember(h) && h != f.founder() && len(others) > 0 {
		server = nodeAPI(others[0])
	}
	var contents bytes.Buffer
	words, files := []string{"trial", trialScript, build, string(h.Role), server}, append(h.changed(setting, manifest), h.configFile())
	for _, file := range files {
		if err := f.sources.open(file, func(content *io.SectionReader) error {
			words = append(words, file.Target, file.Mode, fmt.Sprint(content.Size()), forCurl(file.URL))
			_, err := contents.ReadFrom(content)
			return err
		}); err != nil {
			return nil, err
		}
	}
	var result struct{ Problems health.Problems }
	err := h.ask(words...).with(h.proxies()).from(&contents).decode(ctx, &result)
	if exitCode(err) == 2 {
		return nil, &fault{"its build refuses the config", outputOf(err), "correct config or files in the description"}
	}
	// A node starts without a manifest that it cannot read. But none that is faulty is handed to it.
	for i, p := range result.Problems {
		if strings.HasPrefix(p.Code, codeSource) && slices.ContainsFunc(files, func(u *upload) bool { return strings.Contains(p.Message, u.Target) }) {
			result.Problems[i].Severity = health.Error
		}
	}
	// The token is made when the host's turn comes, and without one the node takes itself for a founder.
	return slices.DeleteFunc(result.Problems, func(p health.Problem) bool { return p.Code == codeJoin || p.Code == codeOldCluster && server != "" }), err
}
