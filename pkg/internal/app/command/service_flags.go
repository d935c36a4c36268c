package command

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/host/openrc"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// keepFlags saves the flags and environment variables of a node that was started by hand as a config drop-in, because the unit passes
// no flags.
func (a *app) keepFlags(l layout.Layout, role clusterinfo.Role) error {
	good, _ := trial.Open(l.LastGood).Recall()
	args, env := supervise.Invocation(l.Lock)
	var has *config.Loaded
	switch {
	case slices.Contains(env, launcher.UnitVariable+"=1"):
		return nil
	case len(args) >= 2 && clusterinfo.Role(args[1]).Valid():
		var err error
		if has, err = a.configOf(args[1:], env, fmt.Sprintf("/proc/%d/cwd", supervise.Holder(l.Lock))); err != nil {
			return fmt.Errorf("the running supervisor's config cannot be read, so its flags would be lost: %w", err)
		}
	case good != nil && !systemd.Enabled() && !openrc.Enabled():
		has = good.Config
	default:
		return nil
	}
	// The node knows its cluster by now, so do not store a join token that is no longer needed.
	has = has.WithoutJoinToken(role == clusterinfo.Server)

	variables, err := systemd.Environment(l)
	if err != nil {
		return err
	}
	sources := a.plainSources(role)
	sources.Env = variables
	sources.Path = has.Path
	ofUnit, err := config.Load(sources)
	if err != nil {
		ofUnit = new(config.Loaded) // the files may need the flags in order to be valid
	}
	path := cmp.Or(has.Path, ofUnit.Path, config.DefaultPath)
	if named := "KEELSON_CONFIG=" + has.Path; has.Path != "" && has.Path != config.DefaultPath && !slices.Contains(variables, named) {
		if err := systemd.AddVariable(l, "KEELSON_CONFIG", has.Path); err != nil {
			return err
		}
		a.progressf("The node runs with the config %s, which %s now names for the service.", has.Path, systemd.EnvironmentPath(l))
	}
	content, keys := has.DropIn(ofUnit)
	if content == nil {
		return nil
	}
	// The drop-in's name sorts last, because flags override all files.
	dropIn := filepath.Join(path+".d", "zz-flags-"+time.Now().UTC().Format("20060102-150405")+".yaml")
	if err := atomicfile.WriteFile(dropIn, append([]byte("# The flags and variables that the node had before `keelson service install`.\n"), content...), 0o600); err != nil {
		return err
	}
	a.progressf("The node runs with flags or variables for %s. They are now in %s, which wins over the other files.", strings.Join(keys, ", "), dropIn)
	return nil
}

// configOf loads the config as `keelson ARGS` would with the given environment and working directory.
func (a *app) configOf(args, env []string, dir string) (loaded *config.Loaded, err error) {
	role := clusterinfo.Role(args[0])
	parser := &cli.App{Flags: configFlagsOf(role), DisableSliceFlagSeparator: true, Writer: io.Discard, ErrWriter: io.Discard, Action: func(c *cli.Context) error {
		sources := a.sources(c, role)
		for _, variable := range env {
			if named, is := strings.CutPrefix(variable, "KEELSON_CONFIG="); is {
				sources.Path = cmp.Or(sources.Path, named)
			}
		}
		if home, err := os.Readlink(dir); err == nil && sources.Path != "" && !filepath.IsAbs(sources.Path) {
			sources.Path = filepath.Join(home, sources.Path)
		}
		sources.Env = env
		loaded, err = config.Load(sources)
		return err
	}}
	err = parser.Run(args)
	return loaded, err
}
