// Package gateway is a server's end of a command from another host. It finds out who calls, has RBAC decide, logs the call, and
// passes it on to its node.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote"
	"keelson.dev/keelson/pkg/internal/ops/remote/job"
	"keelson.dev/keelson/pkg/internal/ops/trail"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/tunnel"
)

const decisionTimeout = 10 * time.Second

// Gateway serves remote.TunnelRoute.
type Gateway struct {
	// Node is this server's name, and Own runs commands on it.
	Node string
	Own  http.Handler
	// Channel returns the channel that the agent with a key has opened to this server, or nil.
	Channel     func(keyID string) http.RoundTripper
	Certificate func() (*tls.Certificate, error)
	// Cluster returns nil until the server has its place in the cluster.
	Cluster func() *Cluster
	Plan    job.Planner
	// Trail is the path of the audit log.
	Trail string
}

// Cluster holds what the gateway needs from a running server.
type Cluster struct {
	CA *x509.Certificate
	// API is any API server, so that a server whose own is down can still be looked at.
	API      kubernetes.Interface
	Contents *store.Contents
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if conn := tunnel.Accept(w, r); conn != nil {
		httpserver.ServeConn(r.Context(), conn, http.HandlerFunc(g.answer), httpserver.Options{IdleTimeout: 30 * time.Second, TLS: &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.Certificate() },
			ClientAuth:     tls.RequestClientCert, MinVersion: tls.VersionTLS13,
		}})
	}
}

func refuse(status int, code health.Code, fix, format string, args ...any) error {
	return &remote.Refusal{Status: status, Problem: health.Problem{Code: code, Severity: health.Error, Message: fmt.Sprintf(format, args...), Fix: fix}}
}

func (g *Gateway) answer(w http.ResponseWriter, r *http.Request) {
	err := g.pass(w, r)
	if err == nil {
		return
	}
	// The node API limits how often a tunnel may be opened, and so how often a stranger may try.
	w.Header().Set("Connection", "close")
	if refusal, is := errors.AsType[*remote.Refusal](err); is {
		jsonroute.Reply(w, refusal.Status, refusal.Problem)
	} else {
		jsonroute.Refuse(w, http.StatusServiceUnavailable, health.CodeUnavailable, err.Error())
	}
}

// pass decides on every request anew, so that a right that is taken away also ends the commands that are being followed.
func (g *Gateway) pass(w http.ResponseWriter, r *http.Request) error {
	cluster := g.Cluster()
	if cluster == nil {
		return jsonroute.Starting()
	}
	ctx, cancel := context.WithTimeout(r.Context(), decisionTimeout)
	defer cancel()
	user, err := cluster.authenticate(ctx, r)
	if err != nil {
		return err
	}
	call, err := remote.CallOf(r)
	if err != nil {
		return refuse(http.StatusBadRequest, health.CodeBadRequest, "", "the call cannot be read: %v", err)
	}
	call.User = user.Username
	plan, err := g.decide(ctx, cluster, user, call)
	if err != nil {
		return err
	} else if plan.Help != "" {
		jsonroute.Reply(w, http.StatusOK, remote.Opened{Help: plan.Help})
		return nil
	}
	node, err := g.route(cluster.Contents, call, plan)
	if err != nil {
		return err
	}
	call.Node, r.Header = cmp.Or(call.Node, g.Node), http.Header{}
	if call.Put(r.Header); r.URL.Path != remote.OpenRoute {
		node.ServeHTTP(w, r)
		return nil
	} else if err := g.record(call, "command", plan); err != nil && plan.Tier != operation.Read {
		return refuse(http.StatusConflict, health.CodeUnavailable, "", "%v", err)
	}
	// Only the server says which of the caller's files a command uses. An agent is not trusted with that.
	node.ServeHTTP(&opening{w: w, answer: remote.Opened{Node: call.Node, Changes: plan.Tier != operation.Read, Files: plan.Files}}, r)
	return nil
}

func (g *Gateway) record(call remote.Call, action string, plan job.Plan) error {
	return trail.Record(g.Trail, trail.Entry{User: call.User, Node: fmt.Sprintf("%.253s", call.Node), Action: action, Target: plan.Summary})
}

// decide returns the plan of a call that the user may make.
func (g *Gateway) decide(ctx context.Context, cluster *Cluster, user authenticationv1.UserInfo, call remote.Call) (plan job.Plan, err error) {
	// The node API can also be reached without the API server, so the right to the tunnel is checked here too.
	if allowed, err := cluster.allows(ctx, user, right{Resource: "nodes", Subresource: "proxy", Name: remote.ProxyName(g.Node), Verb: "create"}); !allowed {
		return plan, cmp.Or[error](err, remote.NoRole())
	}
	if plan, err = g.Plan(call.Args); err != nil {
		return plan, refuse(http.StatusBadRequest, health.CodeBadRequest, "", "%v", err)
	} else if plan.Help != "" {
		return plan, nil
	}
	for i, needed := range operation.Rights(plan.Tool, plan.Tier, true) {
		if allowed, err := cluster.allows(ctx, user, needed); err != nil {
			return plan, err
		} else if !allowed {
			_ = g.record(call, "refused", plan) // it is refused in any case
			fix := fmt.Sprintf("that takes the verb %s on operations.keelson.dev named %s", needed.Verb, plan.Tool)
			if i > 0 {
				fix = "that is for a cluster administrator"
			}
			return plan, refuse(http.StatusForbidden, health.CodeForbidden, fix, "%s may not run `%s`", user.Username, plan.Summary)
		}
	}
	return plan, nil
}

// route returns the handler that reaches a call's node.
func (g *Gateway) route(contents *store.Contents, call remote.Call, plan job.Plan) (http.Handler, error) {
	elsewhere := refuse(http.StatusMisdirectedRequest, health.CodeNotConnected, "", "ask another server")
	node, known := contents.Nodes[call.Node]
	switch {
	case call.Node == "" && plan.NeedsNode:
		return nil, refuse(http.StatusBadRequest, health.CodeBadRequest, "name it with --node", "`%s` is about one node", plan.Summary)
	case call.Node == "" && plan.Avoid == g.Node && len(contents.View().Servers) > 1:
		return nil, elsewhere
	case call.Node == "" || call.Node == g.Node:
		return g.Own, nil
	case !known:
		return nil, refuse(http.StatusNotFound, health.CodeUnknownNode, "see `keelson node list`", "the cluster has no node named %.70q", call.Node)
	}
	if channel := g.Channel(node.KeyID); channel != nil && node.Role == clusterinfo.Agent {
		return job.Relay(channel, call), nil
	}
	return nil, elsewhere
}

// opening passes on a node's refusal to open a job, and replaces its consent with the server's own answer.
type opening struct {
	w       http.ResponseWriter
	answer  remote.Opened
	refused bool
}

func (o *opening) Header() http.Header { return http.Header{} }

func (o *opening) WriteHeader(status int) {
	if o.refused = status != http.StatusOK; o.refused {
		o.w.WriteHeader(max(status, http.StatusBadRequest))
	} else {
		jsonroute.Reply(o.w, status, o.answer)
	}
}

func (o *opening) Write(content []byte) (int, error) {
	if o.refused {
		return o.w.Write(content)
	}
	return len(content), nil
}
