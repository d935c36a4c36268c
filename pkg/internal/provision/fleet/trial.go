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
	// codeOldCluster is the problem of a wiped server that would start a second cluster.
	codeOldCluster = "old-cluster"
	// codeSource is the prefix of the problems of manifests and charts.
	codeSource = "source-"
)

// tryConfig runs `keelson check` on the host as if the new config and files were in place. It replaces no file. build is
// "keelson" for the installed binary, or "coming" for the delivered binary.
func (f *Fleet) tryConfig(ctx context.Context, h *host, build string) (health.Problems, error) {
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
	err := h.query(words...).withEnv(h.proxies()).withInput(&contents).decode(ctx, &result)
	if exitCode(err) == 2 {
		return nil, &fault{"its build refuses the config", outputOf(err), "correct config or files in the description"}
	}
	// For a node, a faulty manifest is only a warning. The fleet still refuses to upload one.
	for i, p := range result.Problems {
		if strings.HasPrefix(string(p.Code), codeSource) && slices.ContainsFunc(files, func(u *upload) bool { return strings.Contains(p.Message, u.Target) }) {
			result.Problems[i].Severity = health.Error
		}
	}
	// The host gets its token only just before it joins. Until then the check assumes that the host would start a cluster.
	return slices.DeleteFunc(result.Problems, func(p health.Problem) bool { return p.Code == codeJoin || p.Code == codeOldCluster && server != "" }), err
}
