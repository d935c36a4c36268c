package runner

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

const maxAnswerSize = 8 << 20

// Probe is the component.Prober of a running node.
type Probe struct {
	// HTTP has the node's credentials.
	HTTP *http.Client
	CRI  *cri.Runtime
	// Member is nil on an agent.
	Member *etcd.Member
	View   func() clusterinfo.View
}

// Get implements component.Prober.
func (p Probe) Get(ctx context.Context, url string) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, nil, err
	}
	response, err := p.HTTP.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerSize))
	return response.StatusCode, body, err
}

// Answers implements component.Prober.
func (p Probe) Answers(ctx context.Context, url string) error {
	status, body, err := p.Get(ctx, url)
	if err != nil || status == http.StatusOK {
		return err
	}
	// Kubernetes lists every check, and marks those that fail.
	var failing []string
	for line := range strings.Lines(string(body)) {
		if check, ok := strings.CutPrefix(line, "[-]"); ok {
			failing = append(failing, strings.Fields(check + " ?")[0])
		}
	}
	return fmt.Errorf("%s answers %s", url, strings.TrimSuffix(http.StatusText(status)+": "+strings.Join(failing, ", "), ": "))
}

// Dial implements component.Prober.
func (Probe) Dial(ctx context.Context, address netip.Addr, port uint16) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(address, port).String())
	if err != nil {
		return err
	}
	return conn.Close()
}

// Runtime implements component.Prober.
func (p Probe) Runtime(ctx context.Context) error { return p.CRI.Check(ctx) }

// Etcd implements component.Prober.
func (p Probe) Etcd(ctx context.Context) error { return p.Member.Check(ctx) }

// Servers implements component.Prober.
func (p Probe) Servers() (addresses []netip.Addr) {
	for _, server := range p.View().Servers {
		addresses = append(addresses, server.Address)
	}
	return addresses
}
