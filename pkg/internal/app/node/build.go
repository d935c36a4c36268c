package node

import (
	"log/slog"

	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// Which binary runs the node.

// settleBuild comes once the host is known to be a node. It hands over to the committed build if that is another one, and
// otherwise goes on from the installed copy of this one.
func settleBuild(options Options, planned *inputs.Planned, log *slog.Logger) error {
	in := planned.Inputs
	if options.OnTrial {
		return nil
	} else if in.Record.Created {
		if handOver, err := upgrade.Stage(in.Layout, in.Build.Info, in.Build.Payload, log); handOver {
			return &StagedError{in.Layout}
		} else if err != nil {
			return err
		}
	}
	// With SELinux, a copy may be run only once it has its label. The next start does so.
	if launcher.Committed(in.Layout) != "" || planned.Desired.Input.SELinux() || payload.IsSelf(launcher.Path(in.Layout, in.Build.Info.Build)) {
		return nil
	}
	// The record comes first, or the next start would take the copy for another program's data.
	if err := planned.SaveIdentity(nodestate.NewLive(in.Layout, in.Record), log); err != nil {
		return err
	}
	runInstalledCopy(options, in.Layout, true, log)
	return nil
}

// runInstalledCopy replaces this process with the installed copy of its binary. The components run from that file, so the
// supervisor then shares its pages with them. It returns if this is that copy, or if it cannot be done.
func runInstalledCopy(options Options, l layout.Layout, checked bool, log *slog.Logger) {
	id := options.Build.Info.Build
	if payload.IsSelf(launcher.Path(l, id)) {
		return
	}
	// The start-up graph installs it too, and reports a failure.
	if options.Build.Payload.InstallSelf(l.VersionDir(id)) == nil {
		log.Warn("the supervisor shares no memory with the components", "error", options.RunInstalled(launcher.Path(l, id), checked))
	}
}

// StagedError is how Run says that another build is committed, and that this one is now its candidate.
// The caller hands over to that build's launcher.
type StagedError struct {
	Layout layout.Layout
}

func (*StagedError) Error() string { return "this build has yet to be tried by the committed one" }
