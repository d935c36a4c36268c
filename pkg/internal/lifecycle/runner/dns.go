package runner

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// LookAtDNS asks what a pod would, at the address that a pod would use. labels are those of the DNS server's pods.
func (r *Runner) LookAtDNS(ctx context.Context, labels map[string]string) (health.Component, error) {
	node := r.Desired.Input.Node
	err := resolves(ctx, node.DNS(), "kubernetes.default.svc."+node.ClusterDomain+".", node.APIServiceIP())
	container, lookErr := r.Runtime.SystemContainer(ctx, labels, nil)
	if err != nil && container.Crash != nil && !container.Running {
		err = container.Crash
	} else if err != nil && lookErr != nil {
		err = fmt.Errorf("%w; see `keelson kubectl -n kube-system describe pods -l k8s-app=kube-dns` on a server", err)
	}
	return health.Component{Container: container.ID, Restarts: container.Restarts}, err
}

func resolves(ctx context.Context, server netip.Addr, name string, want netip.Addr) (err error) {
	kind := dns.TypeAAAA
	if want.Is4() {
		kind = dns.TypeA
	}
	// A packet that is sent before kube-proxy has its rules is never answered, so the first wait is short.
	for _, patience := range []time.Duration{200 * time.Millisecond, time.Second, 3 * time.Second} {
		var answer *dns.Msg
		client := dns.Client{Timeout: patience}
		answer, _, err = client.ExchangeContext(ctx, new(dns.Msg).SetQuestion(name, kind), netip.AddrPortFrom(server, 53).String())
		if err != nil {
			continue
		}
		for _, record := range answer.Answer {
			if record.Header().Rrtype == kind && dns.Field(record, 1) == want.String() {
				return nil
			}
		}
		return fmt.Errorf("%s answers %s for %s", server, dns.RcodeToString[answer.Rcode], name)
	}
	return fmt.Errorf("%s does not answer: %w", server, err)
}
