package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"runtime/debug"
	"strconv"
	"time"

	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/ops/dashboard"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/security/audit"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

// serveDashboard does so for as long as the pass is the node's. The node works without it.
func (p *pass) serveDashboard(ctx context.Context, _ *supervise.Progress) (err error) {
	given := p.spec.Dashboard
	defer func() {
		p.note(health.Problem{Code: "dashboard", Severity: health.Warning, Fix: "correct the dashboard's keys in the config, and run `keelson reload`"}, "cannot serve the dashboard", err)
		err = nil
	}()
	if given.Address == config.DashboardOff || !p.input.Operator() {
		return nil
	}
	certFile, keyFile := cmp.Or(given.CertFile, p.Layout.PKI(component.Dashboard+".crt")), cmp.Or(given.KeyFile, p.Layout.PKI(component.Dashboard+".key"))
	certificate := func() (*tls.Certificate, error) { return readKeyPair(certFile, keyFile) }
	if _, err := certificate(); err != nil {
		return err
	}
	operations, err := operation.Collect([]operation.ToolSet{snapshotTools{p}})
	if err != nil {
		return err
	}
	host := ""
	if p.record.Bound {
		host = p.record.Address.String()
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(given.Address, net.JoinHostPort(host, strconv.Itoa(layout.DefaultDashboardPort))))
	if err != nil {
		return err
	}
	at := listener.Addr().(*net.TCPAddr).AddrPort()
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(p.record.Address, at.Port())
	}
	p.dashboard.Store(&health.Dashboard{URL: layout.URL(at.Addr().Unmap(), int(at.Port())), Certificate: certFile})

	server := &dashboard.Server{
		Product: p.build.Name, Node: p.record.NodeName, Version: p.build.Info.Version, BinDir: p.Layout.SharedBinDir, NodeShell: p.input.NodeShell(),
		Certificate: certificate, Registry: p.clients.roster.Registry, Credentials: p.credentialsOf,
		Operations: append(operations, p.build.Operations...), Look: p.lookForDashboard, Audit: p.audit, Usage: &p.usage,
		Libraries: func() ([]byte, error) { return p.build.payloadFile(dashboard.LibrariesFile) },
		Trail:     supervise.LogPath(p.Layout.LogDir, component.Dashboard+"-audit"),
	}
	p.lasting.Go(func() { server.Serve(p.life, listener) })
	p.lasting.Go(func() { p.usage.Follow(p.life, p.clients.api.Discovery().RESTClient()) })
	return nil
}

func readKeyPair(certFile, keyFile string) (*tls.Certificate, error) {
	var texts [2]string
	for i, path := range []string{certFile, keyFile} {
		var err error
		if texts[i], err = config.ReadText(path); err != nil {
			return nil, err
		}
	}
	pair, err := tls.X509KeyPair([]byte(texts[0]), []byte(texts[1]))
	if err != nil {
		return nil, fmt.Errorf("%s and %s are no certificate and key in PEM: %w", certFile, keyFile, err)
	}
	return &pair, nil
}

// credentialsOf gives a signed-in user a certificate, which never leaves this process.
func (p *pass) credentialsOf(s store.SignIn) (*rest.Config, error) {
	user := pki.Identity{Authority: pki.ClusterCA, CommonName: s.User, Groups: s.Groups, Client: true}
	pair, err := p.input.Secrets.On(pki.Terms{Lifetime: time.Until(s.Expires) + time.Minute}).Ensure(user, pki.KeyPair{}, time.Now())
	return &rest.Config{
		Host: p.clients.roster.Config.Host, Proxy: http.ProxyURL(nil),
		TLSClientConfig: rest.TLSClientConfig{CAData: p.input.CA, CertData: pair.Cert, KeyData: pair.Key},
	}, err
}

func (p *pass) lookForDashboard(ctx context.Context) dashboard.Look {
	look := dashboard.Look{
		Status: p.look(ctx), Certificates: nodestate.Certificates(p.Layout),
		Snapshot: backup.NewShelf(p.Layout, p.spec.Snapshots).Latest(p.record.NodeName, backup.Scheduled, backup.Manual, backup.Upgrade),
	}
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	records, _ := p.clients.stacks.Records(ctx) // the API server's failure shows as its own
	look.Stacks = engine.Listed(records)
	return look
}

func (p *pass) audit(ctx context.Context) audit.Report {
	return audit.Run(ctx, p.record.NodeName, p.build.Checks, audit.Env{
		Layout: p.Layout.NodeLayout, Server: true, Clientset: p.clients.api, Process: audit.Processes(ctx, p.Layout, p.runtime),
	})
}

// snapshotTools is what the dashboard has in place of `keelson snapshot`, which needs the server's own disk.
type snapshotTools struct{ p *pass }

func (snapshotTools) Name() string { return "snapshot" }

func (t snapshotTools) Register(r *operation.Registrar) {
	p := t.p
	operation.Add(r, "save", "save a snapshot of the cluster's data on this server", operation.Operate,
		func(ctx context.Context, env operation.Env, _ struct{}) (result operation.Result, err error) {
			defer debug.FreeOSMemory()
			fmt.Fprintln(env.Out, "Saving a snapshot on", p.record.NodeName)
			saved, err := backup.NewShelf(p.Layout, p.spec.Snapshots).Add(ctx, Backups(p.Layout, p.stored(), p.build.Info, p.logf), backup.Manual)
			for _, entry := range saved {
				fmt.Fprintf(env.Out, "Saved %s (%.1f MiB)\n", entry.Location, float64(entry.Size)/(1<<20))
				result.Next = KeepTheKey(p.Layout)
			}
			return result, err
		})
}
