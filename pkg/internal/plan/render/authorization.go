package render

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// The routes of a server's node API that its API server calls as authorization webhooks. DenyRoute refuses everything. MemberRoute
// refuses the nodes that the cluster does not know.
const (
	DenyRoute   = "/v1/deny"
	MemberRoute = "/v1/member"
)

// OwnsAuthorization returns false if the user's arguments configure authorization, because the API server accepts only one source of
// that config. Removed nodes are then not locked out.
func (in Input) OwnsAuthorization() bool {
	return !in.hasAPIServerArg("--authorization-")
}

func (in Input) authorizationDir() string {
	return filepath.Join(in.Layout.K8sConfigDir, "authorization")
}

func (in Input) authorizationPath() string {
	return filepath.Join(in.authorizationDir(), "config.yaml")
}

func (in Input) authorizerKubeconfigPath(route string) string {
	return filepath.Join(in.authorizationDir(), filepath.Base(route)+".conf")
}

// namesAnyOf returns CEL expressions. At least one of them is true if a request comes from a node with one of the keys.
func namesAnyOf(keyIDs []string) (expressions []string) {
	const perExpression = 1000 // a CEL expression is limited to 100,000 characters
	for ids := range slices.Chunk(keyIDs, perExpression) {
		var groups []string
		for _, id := range ids {
			groups = append(groups, strconv.Quote(clusterinfo.IdentityGroup(id)))
		}
		expressions = append(expressions, "has(request.groups) && request.groups.exists(g, g in ["+strings.Join(groups, ", ")+"])")
	}
	return expressions
}

// authorization renders the authorization config, with the tombstones of removed nodes before all other authorizers. The API server
// matches the tombstones itself, and denies a match even if the webhook is down; the webhook only supplies the reason. So a live
// node's requests never depend on the supervisor, except in the first seconds after the node joins a restored cluster.
func (in Input) authorization() (File, error) {
	config := apiserverv1.AuthorizationConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "AuthorizationConfiguration"},
	}
	for i, removed := range namesAnyOf(in.View.Tombstones) {
		config.Authorizers = append(config.Authorizers, in.webhook(fmt.Sprintf("removed-nodes-%d", i+1), DenyRoute, removed))
	}
	if in.View.Epoch != 0 {
		stranger := []string{fmt.Sprintf("has(request.groups) && request.groups.exists(g, g.startsWith(%q))", clusterinfo.IdentityPrefix)}
		for _, member := range namesAnyOf(append([]string{in.Key.ID}, in.View.Members...)) {
			stranger = append(stranger, "!("+member+")")
		}
		config.Authorizers = append(config.Authorizers, in.webhook("unknown-nodes", MemberRoute, stranger...))
	}
	config.Authorizers = append(config.Authorizers,
		apiserverv1.AuthorizerConfiguration{Type: "Node", Name: "node"}, apiserverv1.AuthorizerConfiguration{Type: "RBAC", Name: "rbac"})
	content, err := yaml.Marshal(config)
	return File{Path: in.authorizationPath(), Mode: 0o600, Content: content}, err
}

// webhook asks the node API about the requests for which all the conditions hold.
func (in Input) webhook(name, route string, conditions ...string) apiserverv1.AuthorizerConfiguration {
	const second = 1e9
	webhook := &apiserverv1.WebhookConfiguration{
		Timeout: metav1.Duration{Duration: 3 * second}, FailurePolicy: apiserverv1.FailurePolicyDeny,
		AuthorizedTTL: metav1.Duration{Duration: second}, UnauthorizedTTL: metav1.Duration{Duration: 300 * second},
		SubjectAccessReviewVersion: "v1", MatchConditionSubjectAccessReviewVersion: "v1",
		ConnectionInfo: apiserverv1.WebhookConnectionInfo{
			Type: apiserverv1.AuthorizationWebhookConnectionInfoTypeKubeConfigFile, KubeConfigFile: new(in.authorizerKubeconfigPath(route)),
		},
	}
	for _, condition := range conditions {
		webhook.MatchConditions = append(webhook.MatchConditions, apiserverv1.WebhookMatchCondition{Expression: condition})
	}
	return apiserverv1.AuthorizerConfiguration{Type: string(apiserverv1.TypeWebhook), Name: name, Webhook: webhook}
}

func (in Input) authorizerKubeconfig(route string) func() (File, error) {
	const name = "node-api"
	return func() (File, error) {
		content, err := clientcmd.Write(clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{name: {
				Server: layout.URL(in.LocalAPI(), layout.NodeAPIPort) + route, TLSServerName: clusterinfo.NodeAPIName, CertificateAuthority: in.Layout.PKI("ca.crt"),
			}},
			Contexts: map[string]*clientcmdapi.Context{name: {Cluster: name}}, CurrentContext: name,
		})
		return File{Path: in.authorizerKubeconfigPath(route), Mode: 0o600, Content: content}, err
	}
}
