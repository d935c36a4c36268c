package fleet

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

const (
	configPath      = "/etc/keelson/config.yaml.d/20-fleet.yaml"
	generatedHeader = "# Written by `keelson fleet apply`, which replaces it.\n"
)

func (f *Fleet) render(h *host) {
	// The address that was dialled goes into the API's certificate, so that a kubeconfig works from the user's computer.
	public := ""
	if isServer(h) && h.conn.Host() != h.address {
		public = h.conn.Host()
	}
	h.config = append([]byte(generatedHeader), h.Config.File(h.name, h.address, public, f.events.HoldsSecret)...)
}

// inputsDigest is a digest of the node's config and files.
func (h *host) inputsDigest() string {
	all := slices.Clone(h.config)
	for _, file := range h.uploads {
		all = fmt.Appendf(all, "%q %s\n", file.Target, file.checksum)
	}
	return digest(all)
}

func configDiffers(h *host) bool { return endLine(h.facts["config"]) != string(h.config) }

func (h *host) configFile() *upload {
	return &upload{Upload: spec.Upload{Target: configPath, Content: string(h.config), Mode: "600", Owner: "0:0"}, checksum: digest(h.config)}
}

// lacksInputs reports whether the host's config, or one of its files, is not in place.
func lacksInputs(h *host) bool { return configDiffers(h) || len(h.changedUploads()) > 0 }

func needsReload(h *host) bool { return lacksInputs(h) || h.notes.Loaded != h.inputsDigest() }

// diff returns a unified diff. It hides the value of each line that is marked as secret.
func diff(has, wants string) string {
	text, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: slices.Collect(strings.Lines(has)), B: slices.Collect(strings.Lines(wants)), Context: 2}) // to memory
	var shown strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasSuffix(line, config.SecretMark+"\n") {
			key, _, _ := strings.Cut(line, ": ")
			line = key + ": " + event.Hidden + "\n"
		}
		shown.WriteString(line)
	}
	return shown.String()
}

// writeConfig puts the config and all files in place, in one step.
func (f *Fleet) writeConfig(ctx context.Context, h *host) error {
	files := h.changedUploads()
	if f.DryRun {
		defer func() {
			for _, file := range files {
				h.installed[file.Target] = true
			}
		}()
	}
	if !configDiffers(h) {
		return f.place(ctx, h, files, false)
	} else if err := f.upload(ctx, h, files, false); err != nil {
		return err
	}
	t, config := f.task(h, "write the config"), h.configFile()
	t.Diff = diff(endLine(h.facts["config"]), string(h.config))
	h.facts["config"] = string(h.config)
	return t.change(func(t *task) error {
		return steps(func() error { return f.stage(ctx, t, h, config) }, func() error { return f.install(ctx, h, append(files, config)) })
	})
}

// configure writes the config of new and stopped hosts. A running node gets its config just before its own reload, so that a bad
// config reaches only the first node.
func (f *Fleet) configure(ctx context.Context) error {
	return f.each(f.where(hasWork, lacksInputs), func(h *host) error {
		if isMember(h) && isRunning(h) {
			return nil
		} else if isMember(h) && lacksBuild(h) {
			if _, err := f.tryConfig(ctx, h, "keelson"); err != nil {
				return nil // it may have keys of the coming build, and then waits for that
			}
		}
		return f.writeConfig(ctx, h)
	})
}

// reload reloads servers one at a time, and then agents in batches. It drains nothing, since containers keep running.
func (f *Fleet) reload(ctx context.Context) error {
	agents := f.where(hasWork, isMember, isAgent, needsReload)
	if err := inBatches(f.where(hasWork, isMember, isServer, needsReload), 1, func(h *host) error {
		return steps(func() error { return f.awaitRedundancy(ctx, h) }, func() error { return f.reloadHost(ctx, h, true) })
	}); err != nil {
		return err
	}
	return firstAlone(agents, f.spec.Upgrade.Batch, func(h *host) error { return f.reloadHost(ctx, h, !f.NoWait || h == agents[0]) })
}

func isRefusal(p health.Problem) bool {
	return p.Code == health.CodeReloadFailed || p.Code == health.CodeConfigTakenBack
}

// reloadHost gives a node its config and files, and takes them back if they break the node.
func (f *Fleet) reloadHost(ctx context.Context, h *host, wait bool) error {
	before := h.status
	err := steps(func() error { return f.writeConfig(ctx, h) }, func() error {
		return f.task(h, "reload").change(func(t *task) error {
			if err := f.mutate(h, "reload").run(ctx); err != nil {
				return err
			} else if wait {
				if err := f.awaitReload(ctx, t, h, before); err != nil {
					return err
				}
			}
			return f.confirmChange(ctx, h)
		})
	})
	// A node that was already unhealthy, and has accepted the change, keeps the change.
	if before.Healthy || slices.ContainsFunc(h.status.Problems, isRefusal) {
		return f.takeBack(ctx, h, before.Healthy, err)
	}
	return err
}

func (f *Fleet) awaitReload(ctx context.Context, t *task, h *host, before health.Status) error {
	const fix = "correct the description, and apply again"
	var (
		fewest  = map[string]int{}
		crashes *health.Component
	)
	if err := f.await(ctx, t, h, func(s health.Status) bool {
		// The node itself reverts a config that makes a component crash. It cannot revert a file that the config names.
		for _, c := range s.Components {
			if first, seen := fewest[c.Name]; !seen || c.Restarts < first {
				fewest[c.Name] = c.Restarts
			} else if before.Healthy && !c.Healthy && c.Cause == "" && c.Restarts >= first+3 {
				crashes = &c
			}
		}
		return s.Healthy || crashes != nil || slices.ContainsFunc(s.Problems, isRefusal)
	}); err != nil {
		return err
	} else if i := slices.IndexFunc(h.status.Problems, isRefusal); i >= 0 {
		return &fault{"the node has not taken the config", h.status.Problems[i].Message, fix}
	} else if crashes != nil {
		return &fault{crashes.Name + " keeps exiting", crashes.Detail, fix}
	}
	t.Message = "nothing had to restart"
	if names := h.status.RestartedSince(before); len(names) > 0 {
		t.Message = "restarted " + strings.Join(names, ", ")
	}
	return nil
}

func endpoint(h *host, port uint16) string {
	address, _ := netip.ParseAddr(h.address) // validate has read it
	return netip.AddrPortFrom(address, port).String()
}

func nodeAPI(server *host) string { return "https://" + endpoint(server, layout.NodeAPIPort) }

// joinConfig returns the drop-in that tells a node which server to join. The first server gets one too, so that it never starts
// a second cluster, even after a wipe.
func joinConfig(server *host, withToken bool) []byte {
	text := fmt.Appendf(nil, "%sspec:\n  server: %q\n", generatedHeader, nodeAPI(server))
	if withToken {
		text = append(text, "  tokenFile: /etc/keelson/fleet-token\n"...)
	}
	return text
}

// updateJoinServer makes the node's drop-in name a server that stays in the cluster. It reports whether that took a change.
func (f *Fleet) updateJoinServer(ctx context.Context, h *host) (bool, error) {
	servers := f.where(isMember, isServer, func(other *host) bool { return other != h && !other.Reset })
	if len(servers) == 0 || slices.ContainsFunc(servers, func(s *host) bool { return string(joinConfig(s, false)) == endLine(h.facts["pointer"]) }) {
		return false, nil
	}
	content := joinConfig(servers[0], false)
	h.facts["pointer"] = string(content)
	return true, f.task(h, "name "+servers[0].label+" as its server").change(func(*task) error { return f.mutate(h, "put_pointer").withContent(content).run(ctx) })
}
