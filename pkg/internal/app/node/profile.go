package node

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/operator"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/ops/nodeshell"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
)

// What a profile asks of a node beyond its plan.

// choices answers what the config and the build alone decide.
func (s *Survey) choices() render.Input {
	return render.Input{Config: s.spec, Registries: s.Config.Registries, Stacks: s.build.Stacks, Profiles: s.build.Profiles}
}

func (s *Survey) checkProfile() {
	refuse := func(fix, format string, args ...any) {
		s.Problems = append(s.Problems, health.Problem{Code: nodestate.CodeProfile, Severity: health.Error, Message: fmt.Sprintf(format, args...), Fix: fix})
	}
	chosen, known := profile.Find(s.build.Profiles, s.spec.Profile)
	if !known {
		refuse("install the cluster's own file, with the line that `keelson token create --print-install` prints on a server",
			"the cluster has the profile %s, which is not in this build", s.spec.Profile)
	}
	if chosen.RequiresSELinux && s.spec.SELinux != nil && !*s.spec.SELinux {
		refuse("take that out, or choose another profile", "the profile %s requires SELinux, and selinux is false (%s)", chosen.Name, s.Config.Origin("selinux"))
	}
	if chosen.RequiresOperator && !s.choices().Operator() {
		refuse("take that out, or choose another profile", "the profile %s requires the operator, and operator is false (%s)", chosen.Name, s.Config.Origin("operator"))
	}
	if chosen.RequiresSELinux && s.spec.RuntimeEndpoint != "" {
		s.warn("own-runtime", "see that its config has enable_selinux = true", "the profile "+chosen.Name+" requires SELinux, and containerd is your own")
	}
	if weakened := profile.Weakened(chosen, s.spec); len(weakened) > 0 {
		s.warn("profile-weakened", "take them out, unless that is meant; `keelson audit` shows the effect",
			fmt.Sprintf("these arguments override what the profile %s relies on: %s", chosen.Name, strings.Join(weakened, ", ")))
	}
}

func (p *pass) setSysctls(context.Context, *supervise.Progress) error { return p.Target.SetSysctls() }

// addEtcdUser comes before the files, some of which are that user's.
func (p *prepared) addEtcdUser(ctx context.Context) error {
	if user := p.Target.Processes[component.Etcd].User; user != "" {
		return sysuser.Ensure(ctx, user, facts.Find(p.facts.Path, "useradd"))
	}
	return nil
}

// runEtcd gives etcd's data to the user that it is to run as. That cannot be done under a running one.
func (p *pass) runEtcd(ctx context.Context, spec supervise.Spec) error {
	children, _ := supervise.Children(p.Layout.ChildrenDir)
	if running := children[component.Etcd]; running.PID == 0 || running.Spec.User != spec.User {
		if err := p.children.Stop(ctx, component.Etcd); err != nil {
			return err
		}
		if err := sysuser.Give(p.Layout.EtcdDataDir, spec.User); err != nil {
			return fmt.Errorf("give etcd its data: %w", err)
		}
	}
	return p.children.Ensure(ctx, spec)
}

// awaitServingCertificate waits until logs and exec can work.
func (p *pass) awaitServingCertificate(ctx context.Context, progress *supervise.Progress) error {
	if !p.input.Profile().KubeletServerTLSBootstrap {
		return nil
	}
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}} // nothing is sent
	return progress.Await(ctx, "the kubelet to get its serving certificate", bounded(func(ctx context.Context) error {
		conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(p.record.Address, layout.KubeletPort).String())
		if err != nil {
			return fmt.Errorf("see `keelson kubectl get csr` on a server; without the operator, approve it there: %w", err)
		}
		return conn.Close()
	}))
}

// operate runs the operator for as long as the pass is the node's.
func (p *pass) operate(ctx context.Context) {
	(&operator.Operator{
		Node: p.record.NodeName, API: p.clients.api, Registry: p.clients.roster.Registry,
		DisableDefaultTokens: p.input.Profile().DisableDefaultTokens, Upgrades: upgrade.Loop(p.clients.roster), Shells: nodeshell.Reap(p.clients.api), Logf: p.logf,
		Report: func(job string, err error) {
			p.note(health.Problem{Code: "operator-" + job, Severity: health.Warning}, "the operator cannot look after "+job, err)
		},
	}).Run(ctx)
}

func (p *pass) startOperator(context.Context, *supervise.Progress) error {
	if p.input.Operator() {
		p.lasting.Go(func() { p.operate(p.life) })
	}
	return nil
}

// dropRequestedCertificate is for a kubelet whose requests nobody may approve. It prefers a certificate that it was once granted to the
// supervisor's, and would serve with that until it has expired.
func (p *pass) dropRequestedCertificate() error {
	if !p.input.HasExternalAddresses() {
		return nil
	}
	ends := func(path string) (end time.Time) {
		content, _ := os.ReadFile(path) // then there is no certificate
		if certificate, err := pki.ParseCertificate(content); err == nil {
			end = certificate.NotAfter
		}
		return end
	}
	requested := filepath.Join(p.Layout.KubeletDir, "pki", "kubelet-server-current.pem")
	if end := ends(requested); !end.IsZero() && end.Before(ends(p.Layout.PKI("kubelet.crt"))) {
		return os.Remove(requested)
	}
	return nil
}
