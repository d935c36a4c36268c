package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/balancer"
	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/layout"
)

// FilesOfView are the files that follow the cluster's membership. Their readers notice a change by
// themselves, so the node rewrites them while it runs and restarts nothing.
func (in Input) FilesOfView() ([]File, error) {
	backends, err := in.backends()
	if err != nil || !in.isServer() {
		return []File{backends}, err
	}
	authorization, err := in.authorization()
	return []File{backends, authorization}, err
}

func (in Input) backendsPath() string { return filepath.Join(in.Layout.K8sConfigDir, "balancer.json") }

// BalancerPort is where the balancer listens.
func (in Input) BalancerPort() int { return cmp.Or(in.Config.BalancerPort, layout.DefaultBalancerPort) }

func (in Input) balancer() Process {
	at := in.Layout.PKI
	return Process{Name: Balancer, Path: in.program(Balancer), Env: in.env(), Args: flags{
		"listen": Local(in.BalancerPort()), "backends": in.backendsPath(),
		"ca": at("ca.crt"), "cert": at(Balancer + ".crt"), "key": at(Balancer + ".key"),
	}.with(nil)}
}

func (in Input) backends() (File, error) {
	list := balancer.Backends{Version: balancer.Format, Servers: []string{}}
	if in.isServer() {
		list.Prefer = netip.AddrPortFrom(in.localAPI(), layout.APIPort).String()
	}
	for _, server := range in.View.Servers {
		if server.Name != in.Node.Name {
			list.Servers = append(list.Servers, netip.AddrPortFrom(server.Address, layout.APIPort).String())
		}
	}
	content, err := json.MarshalIndent(list, "", "  ")
	return File{Path: in.backendsPath(), Mode: 0o600, Content: append(content, '\n')}, err
}

// DenyRoute is where a server's node API refuses whatever the API server asks it about.
const DenyRoute = "/v1/deny"

// OwnsAuthorization is false if the user's arguments configure authorization, which the API server
// takes from one source only. Removed nodes are then not locked out.
func (in Input) OwnsAuthorization() bool {
	return !in.hasAPIServerArg("--authorization-")
}

func (in Input) hasAPIServerArg(prefix string) bool {
	return slices.ContainsFunc(in.Config.APIServer.ExtraArgs, func(arg string) bool { return strings.HasPrefix(arg, prefix) })
}

func (in Input) authorizationDir() string {
	return filepath.Join(in.Layout.K8sConfigDir, "authorization")
}

func (in Input) authorizationPath() string {
	return filepath.Join(in.authorizationDir(), "config.yaml")
}

func (in Input) authorizerKubeconfigPath() string {
	return filepath.Join(in.authorizationDir(), "deny.conf")
}

// authorization puts the tombstones ahead of Node and RBAC. The API server decides by itself whom they
// match, and denies those even if the webhook is away, which only supplies the reason. So no request of a
// live node depends on the supervisor.
func (in Input) authorization() (File, error) {
	const (
		perExpression = 1000 // CEL takes 100,000 characters
		second        = 1e9
	)
	config := apiserverv1.AuthorizationConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "AuthorizationConfiguration"},
	}
	for ids := range slices.Chunk(in.View.Tombstones, perExpression) {
		var groups []string
		for _, id := range ids {
			groups = append(groups, strconv.Quote(cluster.IdentityGroup(id)))
		}
		config.Authorizers = append(config.Authorizers, apiserverv1.AuthorizerConfiguration{
			Type: string(apiserverv1.TypeWebhook), Name: fmt.Sprintf("removed-nodes-%d", len(config.Authorizers)+1),
			Webhook: &apiserverv1.WebhookConfiguration{
				Timeout: metav1.Duration{Duration: 3 * second}, FailurePolicy: apiserverv1.FailurePolicyDeny,
				AuthorizedTTL: metav1.Duration{Duration: second}, UnauthorizedTTL: metav1.Duration{Duration: 300 * second},
				SubjectAccessReviewVersion: "v1", MatchConditionSubjectAccessReviewVersion: "v1",
				ConnectionInfo: apiserverv1.WebhookConnectionInfo{
					Type: apiserverv1.AuthorizationWebhookConnectionInfoTypeKubeConfigFile, KubeConfigFile: new(in.authorizerKubeconfigPath()),
				},
				MatchConditions: []apiserverv1.WebhookMatchCondition{{
					Expression: "has(request.groups) && request.groups.exists(g, g in [" + strings.Join(groups, ", ") + "])",
				}},
			},
		})
	}
	config.Authorizers = append(config.Authorizers,
		apiserverv1.AuthorizerConfiguration{Type: "Node", Name: "node"}, apiserverv1.AuthorizerConfiguration{Type: "RBAC", Name: "rbac"})
	content, err := yaml.Marshal(config)
	return File{Path: in.authorizationPath(), Mode: 0o600, Content: content}, err
}

func (in Input) authorizerKubeconfig() (File, error) {
	const name = "node-api"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: URL(in.localAPI(), layout.NodeAPIPort) + DenyRoute, TLSServerName: cluster.NodeAPIName, CertificateAuthority: in.Layout.PKI("ca.crt"),
		}},
		Contexts: map[string]*clientcmdapi.Context{name: {Cluster: name}}, CurrentContext: name,
	})
	return File{Path: in.authorizerKubeconfigPath(), Mode: 0o600, Content: content}, err
}
