package fleet

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Report is the result of Status and Diagnose. Users rely on its JSON form.
type Report struct {
	Name string `json:"name"`
	// Healthy is set if all hosts are healthy, except those marked for reset.
	Healthy bool         `json:"healthy"`
	Hosts   []HostReport `json:"hosts"`
}

// HostReport is one host of a Report.
type HostReport struct {
	Host string           `json:"host"`
	Role clusterinfo.Role `json:"role"`
	// State is healthy, unhealthy, starting, reloading, stopped, removed, blank, unreachable or foreign.
	State   string `json:"state"`
	Reset   bool   `json:"reset,omitempty"`
	Node    string `json:"node,omitempty"`
	Address string `json:"address,omitempty"`
	Version string `json:"version,omitempty"`
	Build   string `json:"build,omitempty"`
	// Unfinished is set if an apply has begun work on the host and has not finished.
	Unfinished bool            `json:"unfinished,omitempty"`
	Problems   health.Problems `json:"problems"`
	Etcd       *health.Quorum  `json:"etcd,omitempty"`
}

// inspect gathers facts from the hosts that answer, and then runs more phases. It goes on without the other hosts.
func (f *Fleet) inspect(ctx context.Context, more ...phase) error {
	f.readOnly = true
	return f.run(ctx, func() string { return "" }, append([]phase{f.connect(never, false), {"detect", f.detect}, {"gather facts", f.gather}}, more...)...)
}

// dropForeign excludes the hosts of other fleets from the later phases. The report shows them as foreign.
func (f *Fleet) dropForeign(context.Context) error {
	hosts := f.where()
	for _, h := range hosts {
		h.lost = f.checkOwner(h)
	}
	for _, h := range hosts {
		if h.foreign = h.lost != nil; h.foreign {
			h.conn, h.record, h.status = nil, nil, health.Status{}
		}
	}
	return nil
}

// Status reports each node's health.
func (f *Fleet) Status(ctx context.Context) (Report, error) {
	err := f.inspect(ctx, phase{"validate", f.dropForeign})
	return f.report(), err
}

func (f *Fleet) report() Report {
	report := Report{Name: f.spec.Name, Healthy: true}
	for _, h := range f.hosts {
		if !h.selected {
			continue
		}
		entry := HostReport{
			Host: h.label, Role: h.Role, State: h.state(), Reset: h.Reset, Version: h.runs.Version, Build: h.runs.Build,
			Unfinished: h.notes.Version != 0 && h.notes.Finished == "", Problems: health.Problems{}, Etcd: h.status.Etcd,
		}
		var problems health.Problems
		if h.record != nil {
			entry.Node, entry.Address, problems = h.record.NodeName, h.record.Address, h.status.Problems
		} else if h.lost != nil {
			problems = health.Problems{{Code: health.Code(h.state()), Severity: health.Error, Message: h.lost.Error()}}
		}
		for _, c := range h.status.Components {
			if !c.Healthy && c.Cause == "" && h.status.Phase == health.Running {
				problems = append(problems, health.Problem{Code: health.CodeComponent, Severity: health.Error, Message: c.Name + ": " + c.Detail})
			}
		}
		for _, p := range problems {
			p.Message, p.Fix = f.events.Clean(p.Message), f.events.Clean(p.Fix)
			entry.Problems = append(entry.Problems, p)
		}
		report.Hosts, report.Healthy = append(report.Hosts, entry), report.Healthy && !h.foreign && (h.Reset || h.status.Healthy)
	}
	return report
}

// Diagnose runs `keelson diagnose` on each node. If dir is set, it also downloads their support archives into dir.
func (f *Fleet) Diagnose(ctx context.Context, dir string) (Report, error) {
	err := f.inspect(ctx, phase{"validate", f.dropForeign}, phase{"diagnose", func(ctx context.Context) error {
		return f.each(f.where(isSelected, hasBinary), func(h *host) error {
			if err := f.task(h, "diagnose").run(func(*task) error {
				var found struct{ Problems health.Problems }
				if err := h.query("keelson", "diagnose", "-o", "json").decode(ctx, &found); err != nil {
					return err
				}
				h.status.Problems, h.status.Components = found.Problems, nil
				if h.status.Healthy = h.status.Healthy && len(found.Problems.Only(health.Error)) == 0; dir == "" {
					return nil
				} else if err := os.MkdirAll(dir, 0o700); err != nil {
					return err
				}
				return h.fetchArchive(ctx, filepath.Join(dir, strings.ReplaceAll(h.label, ":", "_")))
			}); err != nil {
				// The report still covers the other hosts.
				h.status.Healthy = false
				h.status.Problems = append(h.status.Problems, health.Problem{Code: health.CodeDiagnose, Severity: health.Error, Message: err.Error()})
			}
			return nil
		})
	}})
	return f.report(), err
}

// fetchArchive downloads a support archive. It keeps an earlier archive, with its time added to its name.
func (h *host) fetchArchive(ctx context.Context, stem string) error {
	const extension = ".tar.gz"
	if earlier, err := os.Stat(stem + extension); err == nil {
		if err := os.Rename(stem+extension, stem+earlier.ModTime().UTC().Format("-20060102-150405.000")+extension); err != nil {
			return err
		}
	}
	return save(stem+extension, func(out io.Writer) error { return h.query("archive").stream(ctx, out) })
}

// Kubeconfig returns a kubeconfig that a server has signed. If api is empty, the kubeconfig names the floating address, or else
// the address at which this computer reaches that server.
func (f *Fleet) Kubeconfig(ctx context.Context, user string, groups []string, ttl, api string) (content string, err error) {
	err = f.inspect(ctx, phase{"validate", f.checkOwners}, phase{"kubeconfig", func(ctx context.Context) error {
		if err := f.needServer(); err != nil {
			return err
		}
		server := f.commandServer()
		if api == "" && server.Config.Spec().VIP.Address == "" && server.notes.Loaded != "" {
			api = "https://" + net.JoinHostPort(server.conn.Host(), strconv.Itoa(layout.APIPort))
		}
		words := []string{"keelson", "kubeconfig", "--ttl=" + ttl, "--api=" + api}
		for _, group := range groups {
			words = append(words, "--group="+group)
		}
		return f.task(server, "sign a kubeconfig").run(func(*task) (err error) {
			content, err = server.query(append(words, "--", user)...).text(ctx)
			return err
		})
	}})
	return content, err
}

// Supervisor is the component name by which Restart restarts a node's supervisor.
const Supervisor = "supervisor"

// Restart restarts a component on each node that runs it, one node at a time.
func (f *Fleet) Restart(ctx context.Context, component string) error {
	runsIt := func(h *host) bool {
		for _, c := range h.status.Components {
			if c.Name == component {
				return true
			}
		}
		return component == Supervisor
	}
	var hosts []*host
	return f.run(ctx, func() string {
		return fmt.Sprintf("%s is restarted on %s.", component, strings.Join(labels(hosts), ", "))
	},
		f.connect(isKept, true),
		phase{"detect", f.detect},
		phase{"lock", f.lock},
		phase{"gather facts", f.gather},
		phase{"validate", func(ctx context.Context) error {
			err := f.checkOwners(ctx)
			for _, h := range f.where(isKept, isMember, not(isRunning), func(*host) bool { return component != Supervisor }) {
				err = f.task(h, "restart "+component).fail(faultf("start it with `keelson fleet apply`, or leave it out with --limit", "its node is stopped"))
			}
			return err
		}},
		phase{"restart", func(ctx context.Context) error {
			if hosts = append(f.where(isKept, isMember, isServer, runsIt), f.where(isKept, isMember, isAgent, runsIt)...); len(hosts) == 0 {
				return f.task(nil, "find the component").fail(faultf("name supervisor, or one that `keelson status` lists on a host", "none of these hosts runs %q", component))
			}
			return inBatches(hosts, 1, func(h *host) error {
				return steps(func() error { return f.awaitRedundancy(ctx, h) }, func() error {
					return f.task(h, "restart "+component).change(func(t *task) error {
						if component != Supervisor {
							return f.mutate(h, "keelson", "__restart", component, "--timeout", f.Timeout.String()).run(ctx)
						}
						return steps(func() error { return f.mutate(h, "start_again", string(h.Role)).run(ctx) }, func() error { return f.await(ctx, t, h, healthy) })
					})
				})
			})
		}})
}
