package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/ops/diagnose"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

func (a *app) diagnoseCommand() *cli.Command {
	return &cli.Command{
		Name: "diagnose", Usage: "look for known faults, and say how to fix them; exit 1 if one is an error",
		Flags:  nodeFlags(cmdutil.OutputFlag(), &cli.StringFlag{Name: "archive", Usage: "also write a support archive without secrets to this new `FILE`, as .tar.gz"}),
		Action: cmdutil.Interruptible(a.diagnose),
	}
}

func (a *app) diagnose(ctx context.Context, c *cli.Context) error {
	l, err := a.nodeLayout(c)
	if err := cmp.Or(err, needRoot("a diagnosis")); err != nil {
		return err
	}
	status, err := control.At(l).Status(ctx)
	if err != nil {
		return err
	}
	// Run preflight only on a stopped node. A running supervisor has already run those checks, with its own flags.
	loaded, configErr := config.Load(a.sources(c, cmp.Or(nodestate.Installed(l).Role, clusterinfo.Server)))
	if configErr != nil {
		status.Problems = append(status.Problems, health.Problem{Code: health.CodeConfig, Severity: health.Error, Message: configErr.Error(), Fix: "correct it; the next start fails on it"})
	} else if status.Phase == health.Stopped {
		loaded.Spec.DataDir = l.DataDir
		more, err := a.preflight(ctx, cmp.Or(nodestate.Installed(l).Role, clusterinfo.Server), loaded)
		if status.Problems = append(status.Problems, more...); err != nil {
			a.progressf("warning: the host could not be checked: %v", err)
		}
	}
	result := struct {
		Problems health.Problems `json:"problems"`
	}{diagnose.Find(l, status, time.Now())}
	if err := a.print(c, result, func() {
		for _, problem := range result.Problems {
			fmt.Fprintln(a.stdout, problem)
		}
		if len(result.Problems) == 0 {
			fmt.Fprintln(a.stdout, "No known fault was found.")
		}
	}); err != nil {
		return err
	}
	if path := c.String("archive"); c.IsSet("archive") {
		archive := a.gather(ctx, l)
		archive.AddJSON("diagnosis.json", result, nil)
		if archive.AddJSON("status.json", status, nil); loaded != nil {
			archive.AddConfig(loaded)
		}
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return fmt.Errorf("%w; name a new file", err)
		} else if err := errors.Join(archive.Write(out, "keelson-"+cmp.Or(nodestate.Installed(l).NodeName, "host")), out.Close()); err != nil {
			return errors.Join(err, os.Remove(path))
		}
		a.progressf("Wrote %s. It holds names, addresses and logs: read it before you pass it on.", path)
	}
	if len(result.Problems.Only(health.Error)) > 0 {
		return cmdutil.ErrExitCode{Code: 1}
	}
	return nil
}

func (a *app) preflight(ctx context.Context, role clusterinfo.Role, loaded *config.Loaded) (health.Problems, error) {
	build, err := a.build()
	if err != nil {
		return nil, err
	}
	defer build.Payload.Close()
	gathered, err := inputs.Preview(build, role, loaded)
	if err != nil {
		return nil, err
	}
	return gathered.Preflight(ctx), nil
}

func (a *app) gather(ctx context.Context, l layout.Layout) *diagnose.Archive {
	const lines = 2000
	archive := new(diagnose.Archive)
	facts, err := facts.Gather(l, "")
	facts.PullEnv = nil
	archive.AddJSON("host.json", facts, err)
	archive.AddJSON("node.json", nodestate.Installed(l), nil)
	archive.AddJSON("cluster.json", nodestate.LoadView(l).Public(), nil)
	archive.AddJSON("build.json", launcher.Current(l), nil)
	archive.AddJSON("certificates.json", nodestate.Certificates(l), nil)
	for _, name := range a.logNames() {
		var text strings.Builder
		if err := logOf(l, name).Print(ctx, &text, lines, false); err == nil || text.Len() > 0 {
			archive.Add("logs/"+name+".log", text.String(), err)
		}
	}
	tools := map[string]string{"containers": "crictl ps -a"}
	if nodestate.Installed(l).Role == clusterinfo.Server {
		const kubectl = "kubectl --request-timeout 10s "
		maps.Copy(tools, map[string]string{"nodes": kubectl + "get nodes -o wide", "pods": kubectl + "get pods -A -o wide", "warnings": kubectl + "events -A --types Warning"})
	}
	for name, line := range tools {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		words := strings.Fields(line)
		tool := exec.CommandContext(ctx, payload.Self, words[1:]...)
		tool.Args[0], tool.Env = words[0], []string{} // use this node, whatever the caller's environment says
		out, err := tool.CombinedOutput()
		cancel()
		archive.Add(name+".txt", string(out), err)
	}
	return archive
}
