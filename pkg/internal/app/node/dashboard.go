package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/ops/dashboard"
	"keelson.dev/keelson/pkg/internal/security/audit"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

// serveDashboard serves it until the run is halted. The node works without it.
func serveDashboard(ctx context.Context, r *run, _ *supervise.Progress) error {
	r.shared.board.Note(health.Problem{Code: health.CodeDashboard, Severity: health.Warning, Fix: "correct the dashboard's keys in the config, and run `keelson reload`"},
		"cannot serve the dashboard", startDashboard(ctx, r))
	return nil
}

func startDashboard(ctx context.Context, r *run) error {
	in, build, given := r.in, r.shared.build, r.in.Spec.Dashboard
	if given.Address == config.DashboardOff || !r.desired.Input.Operator() {
		return nil
	}
	certFile, keyFile := cmp.Or(given.CertFile, in.Layout.PKI(component.Dashboard+".crt")), cmp.Or(given.KeyFile, in.Layout.PKI(component.Dashboard+".key"))
	certificate := func() (*tls.Certificate, error) { return readKeyPair(certFile, keyFile) }
	if _, err := certificate(); err != nil {
		return err
	}
	host := ""
	if in.Record.Bound {
		host = in.Record.Address.String()
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(given.Address, net.JoinHostPort(host, strconv.Itoa(layout.DefaultDashboardPort))))
	if err != nil {
		return err
	}
	at := listener.Addr().(*net.TCPAddr).AddrPort()
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(in.Record.Address, at.Port())
	}
	r.dashboard.Store(&health.Dashboard{URL: layout.URL(at.Addr().Unmap(), int(at.Port())), Certificate: certFile})
	server := &dashboard.Server{
		Product: build.Name, Node: in.Record.NodeName, Version: build.Info.Version, BinDir: in.Layout.SharedBinDir, NodeShell: r.desired.Input.NodeShell(),
		Certificate: certificate, Store: r.clients.cluster.Store, Operations: build.Operations, Usage: &r.shared.usage,
		Credentials: func(s store.SignIn) (*rest.Config, error) { return credentialsOf(r, s) },
		Look:        func(ctx context.Context) dashboard.Look { return lookForDashboard(ctx, r) },
		Audit: func(ctx context.Context) audit.Report {
			return audit.Run(ctx, in.Record.NodeName, build.Checks, audit.Env{
				Layout: in.Layout.NodeLayout, Server: true, Clientset: r.clients.api, Process: audit.Processes(ctx, in.Layout, r.shared.runtime),
			})
		},
		Libraries: func() ([]byte, error) { return build.PayloadFile(dashboard.LibrariesFile) },
		Trail:     supervise.LogPath(in.Layout.LogDir, component.Dashboard+"-audit"),
	}
	r.lasting.Go(func() { server.Serve(r.life, listener) })
	r.lasting.Go(func() { r.shared.usage.Follow(r.life, r.clients.api.Discovery().RESTClient()) })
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
func credentialsOf(r *run, s store.SignIn) (*rest.Config, error) {
	user := pki.Identity{Authority: pki.ClusterCA, CommonName: s.User, Groups: s.Groups, Client: true}
	pair, err := r.desired.Input.Secrets.On(pki.Terms{Lifetime: time.Until(s.Expires) + time.Minute}).Ensure(user, pki.KeyPair{}, time.Now())
	return &rest.Config{
		Host: r.clients.cluster.Config.Host, Proxy: http.ProxyURL(nil),
		TLSClientConfig: rest.TLSClientConfig{CAData: r.desired.Input.CA, CertData: pair.Cert, KeyData: pair.Key},
	}, err
}

func lookForDashboard(ctx context.Context, r *run) dashboard.Look {
	look := dashboard.Look{
		Status: r.shared.status(ctx), Certificates: nodestate.Certificates(r.in.Layout),
		Snapshot: r.latestSnapshot(),
	}
	look.Own = r.ownReport(look.Status)
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	records, _ := r.clients.stacks.Records(ctx) // the API server's failure shows as its own
	look.Stacks = engine.Listed(records)
	return look
}
