package fleet

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/fleet/event"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
)

const written = "# Written by `keelson fleet apply`, which replaces it.\n"

func (f *Fleet) render(h *host) {
	// So that a kubeconfig works from where the fleet is run.
	public := ""
	if isServer(h) && h.conn.Host != h.address {
		public = h.conn.Host
	}
	h.config = append([]byte(written), h.Config.File(h.name, h.address, public, f.events.HoldsSecret)...)
}

// inputs is a digest of all that the node reads.
func (h *host) inputs() string {
	all := slices.Clone(h.config)
	for _, file := range h.uploads {
		all = fmt.Appendf(all, "%q %s\n", file.Target, file.checksum)
	}
	return digest(all)
}

func configDiffers(h *host) bool { return endLine(h.found["config"]) != string(h.config) }

func needsReload(h *host) bool {
	return configDiffers(h) || h.notes.Loaded != h.inputs() || len(h.changedUploads()) > 0 && !h.fresh
}

// diff is a unified one, without the value of any line that is marked as secret.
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

func (f *Fleet) writeConfig(ctx context.Context, h *host) error {
	if !configDiffers(h) {
		return nil
	}
	t := f.task(h, "write the config")
	t.Diff = diff(endLine(h.found["config"]), string(h.config))
	h.found["config"] = string(h.config)
	return t.change(func(*task) error { return f.order(h, "put_config").of(h.config).run(ctx) })
}

// tryConfig has a build on the host, "keelson" or "coming", judge the host and the config that it is to get.
func (f *Fleet) tryConfig(ctx context.Context, h *host, program string) (health.Problems, error) {
	server := ""
	if others := f.where(isServer, func(other *host) bool { return other != h }); !isMember(h) && h != f.founder() && len(others) > 0 {
		server = nodeAPI(others[0])
	}
	var result struct{ Problems health.Problems }
	err := h.ask("trial", program, string(h.Role), server).from(bytes.NewReader(h.config)).decode(ctx, &result)
	if exitCode(err) == 2 {
		return nil, &fault{"its build refuses the config", outputOf(err), "correct config in the description"}
	}
	// The token is made when the host's turn comes, and without one the node takes itself for a founder.
	return slices.DeleteFunc(result.Problems, func(p health.Problem) bool { return p.Code == codeJoin || p.Code == codeOldCluster && server != "" }), err
}

// configure writes nothing on a host that runs: it gets its config when it is its turn to reload, so a bad one reaches only the first.
func (f *Fleet) configure(ctx context.Context) error {
	return f.each(f.where(isOwed), func(h *host) error {
		if isMember(h) && (isRunning(h) || !configDiffers(h)) {
			return nil
		} else if isMember(h) && lacksBuild(h) {
			if _, err := f.tryConfig(ctx, h, "keelson"); err != nil {
				return nil // it may have keys of the coming build, and then waits for that
			}
		}
		return f.writeConfig(ctx, h)
	})
}

// reload takes servers one at a time. The agents follow in batches, with no drain, since containers run on.
func (f *Fleet) reload(ctx context.Context) error {
	if err := inBatches(f.where(isOwed, isMember, isServer, needsReload), 1, func(h *host) error {
		return steps(func() error { return f.awaitSpare(ctx, h) }, func() error { return f.reloadHost(ctx, h, true) })
	}); err != nil {
		return err
	}
	return inBatches(f.where(isOwed, isMember, isAgent, needsReload), f.file.Upgrade.Batch, func(h *host) error { return f.reloadHost(ctx, h, !f.NoWait) })
}

func (f *Fleet) reloadHost(ctx context.Context, h *host, wait bool) error {
	if err := f.writeConfig(ctx, h); err != nil {
		return err
	}
	h.fresh = true
	return f.task(h, "reload").change(func(t *task) error {
		before := h.status
		if err := f.order(h, "reload").run(ctx); err != nil {
			return err
		}
		refused := func(p health.Problem) bool { return p.Code == "reload-failed" || p.Code == "config-taken-back" }
		if err := f.await(ctx, t, h, func(s health.Status) bool { return !wait || s.Healthy || slices.ContainsFunc(s.Problems, refused) }); err != nil {
			return err
		} else if i := slices.IndexFunc(h.status.Problems, refused); i >= 0 {
			return &fault{"the node has not taken the config", h.status.Problems[i].Message, "correct the description, and apply again"}
		} else if wait {
			t.Message = "nothing had to restart"
			if names := h.status.RestartedSince(before); len(names) > 0 {
				t.Message = "restarted " + strings.Join(names, ", ")
			}
		}
		return f.note(ctx, h, func(n *notes) { n.Loaded = h.inputs() })
	})
}

func endpoint(h *host, port uint16) string {
	address, _ := netip.ParseAddr(h.address) // validate has read it
	return netip.AddrPortFrom(address, port).String()
}

func nodeAPI(server *host) string { return "https://" + endpoint(server, layout.NodeAPIPort) }

// pointer is the drop-in that names a server to a node. The first server gets one too, so that it never starts a cluster again, even if it is wiped.
func pointer(server *host, withToken bool) []byte {
	text := fmt.Appendf(nil, "%sspec:\n  server: %q\n", written, nodeAPI(server))
	if withToken {
		text = append(text, "  tokenFile: /etc/keelson/fleet-token\n"...)
	}
	return text
}

// point sees that a node names a server that stays, and reports whether it had to.
func (f *Fleet) point(ctx context.Context, h *host) (bool, error) {
	servers := f.where(isMember, isServer, func(other *host) bool { return other != h && !other.Reset })
	if len(servers) == 0 || slices.ContainsFunc(servers, func(s *host) bool { return string(pointer(s, false)) == endLine(h.found["pointer"]) }) {
		return false, nil
	}
	content := pointer(servers[0], false)
	h.found["pointer"] = string(content)
	return true, f.task(h, "name "+servers[0].label+" as its server").change(func(*task) error { return f.order(h, "put_pointer").of(content).run(ctx) })
}
