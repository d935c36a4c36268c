package node

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/preflight"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// What comes before the start-up graph, since the plan depends on it: joining, and an agent's certificates.

// askAgainAfter keeps a node that waits well within the node API's limits.
const askAgainAfter = 500 * time.Millisecond

// enter returns the node, ready for its first pass. It waits for as long as no server answers, the clock is wrong,
// or the node's address is missing.
func (s *supervisor) enter(ctx context.Context) (node *prepared, err error) {
	graph, err := supervise.NewGraph([]supervise.Step{{Name: "join", Run: func(ctx context.Context, progress *supervise.Progress) error {
		return progress.Await(ctx, "the cluster to answer, a right clock and the node's address", func(ctx context.Context) (err error) {
			select {
			case <-s.restarting:
				return retry.GiveUp(ErrRestart)
			case <-s.Reload:
				s.reloadOnEntering()
			case answer := <-s.reloads:
				answer <- s.reloadOnEntering()
			default:
			}
			if node, err = s.prepare(ctx, s.wanted); errors.Is(err, nodeapi.ErrUnavailable) || passes(err) {
				retry.Pause(ctx, askAgainAfter)
				return err
			} else if err != nil {
				return retry.GiveUp(err)
			}
			return nil
		})
	}}}, func(health.Step) {})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.entering = graph
	s.mu.Unlock()

	done := make(chan error)
	go func() { done <- graph.Run(ctx) }()
	tick := time.NewTicker(s.report.tickInterval())
	defer tick.Stop()
	for {
		select {
		case err := <-done:
			return node, cmp.Or(errors.Unwrap(err), err) // without the step's name
		case <-tick.C:
			s.report.tick(graph.Steps(), true)
		}
	}
}

func (s *supervisor) reloadOnEntering() Reloaded {
	s.report.logf("%s", reloadAsked().doing)
	loaded, err := s.reread()
	if err != nil {
		s.report.logf("warning: the old config stays: %v", err)
		return answerOf(nil, err)
	}
	defer s.setWanted(loaded)
	return answerOf(loaded.Changes(s.wanted), nil)
}

// passes reports whether a start has failed for something that may end by itself.
func passes(err error) bool {
	var problems health.Problems
	errors.As(err, &problems)
	return errors.Is(err, pki.ErrClock) || slices.ContainsFunc(problems, func(p health.Problem) bool {
		return slices.Contains([]string{preflight.CodeClock, nodestate.CodeAddressLost, codeCloned}, p.Code)
	})
}

// prepare joins the cluster if that is still to do, and returns a node that has passed preflight.
func (s *supervisor) prepare(ctx context.Context, wanted *config.Loaded) (*prepared, error) {
	loaded := s.memory.Config(wanted)
	survey, err := newSurvey(s.Build, s.Role, loaded, s.memory, nil)
	if err == nil && survey.outside {
		if err = s.join(ctx, survey); err == nil {
			survey, err = newSurvey(s.Build, s.Role, loaded, s.memory, nil)
		}
	}
	if err != nil {
		return nil, err
	} else if err := survey.checkNotCloned(ctx); err != nil {
		return nil, err
	}
	return survey.prepare(ctx)
}

// join writes nothing until the token is accepted and the host has passed preflight with the cluster's settings.
func (s *supervisor) join(ctx context.Context, blind *Survey) error {
	if i := slices.IndexFunc(blind.Problems, func(p health.Problem) bool { return p.Code == nodestate.CodeJoin }); i >= 0 {
		return blind.Problems[i : i+1]
	}
	given, err := blind.Config.Token()
	if err != nil {
		return err
	}
	visit, err := nodeapi.Approach(ctx, blind.spec.Server, *given, s.Role, blind.key)
	if err != nil {
		return err
	}
	survey, err := newSurvey(s.Build, s.Role, blind.Config, s.memory, visit)
	if err != nil {
		return err
	}
	if problems := append(survey.Preflight(ctx), checkSkew(s.Role, s.Build.Info.Kubernetes, visit.Kubernetes, visit.Managed)...); len(problems.Only(health.Error)) > 0 {
		return problems
	}
	l, record := survey.Layout, survey.record
	if err := nodestate.SaveIdentity(l, &record, survey.key); err != nil {
		return err
	}
	bundle, err := visit.Enroll(ctx, survey.key, record.NodeName, record.Addresses())
	if err != nil {
		return err
	}
	if bundle != nil {
		// Any that are here are from a join that was cut short, perhaps of another cluster.
		if err := errors.Join(os.RemoveAll(l.SecretsDir), nodestate.SaveSecrets(l, bundle.Secrets)); err != nil {
			return err
		}
		for name, content := range bundle.Shared {
			if _, err := nodestate.SaveShared(l, name, content); err != nil {
				return err
			}
		}
	}
	if err := nodestate.SaveView(l, visit.View); err != nil {
		return err
	}
	// A manager has only just written the files of the servers that it makes.
	if s.Role == clusterinfo.Server && !visit.Managed {
		if err := survey.noteBrought(); err != nil {
			return err
		}
	}
	record.Join.Enrolled, record.Epoch = true, visit.View.Epoch
	s.report.logf("joined the cluster at %s, as %s", blind.spec.Server, s.Role.WithArticle())
	return record.Save(l)
}

// checkSkew holds a new node to upstream's policy: a kubelet may be three minor versions behind, and never ahead.
// A server may be one ahead only where a manager is replacing them all.
func checkSkew(role clusterinfo.Role, own, theirs string, managed bool) health.Problems {
	here, hereErr := utilversion.ParseGeneric(own)
	there, thereErr := utilversion.ParseGeneric(theirs)
	if hereErr != nil || thereErr != nil {
		return nil
	}
	if behind := int(there.Minor()) - int(here.Minor()); behind == 0 || role == clusterinfo.Agent && behind > 0 && behind <= 3 || role == clusterinfo.Server && behind == -1 && managed {
		return nil
	}
	return health.Problems{{
		Code: "version-skew", Severity: health.Error, Message: fmt.Sprintf("this file has Kubernetes %s, and the cluster runs %s", own, theirs),
		Fix: "install the cluster's own file, with the line that `keelson token create --print-install` prints on a server",
	}}
}

// nodeAPI returns a client of the other servers, as the node remembers them at each request.
func (s *Survey) nodeAPI(ca *x509.Certificate) (*nodeapi.Client, error) {
	client, err := nodeapi.NewClient(ca, s.key, func() []string {
		var urls []string
		for _, server := range nodestate.LoadView(s.Layout).Servers {
			if server.Name != s.record.NodeName {
				urls = append(urls, layout.URL(server.Address, layout.NodeAPIPort))
			}
		}
		// On a restored server that has data, the config may still name a server of the former cluster.
		if s.spec.Server != "" && !slices.Contains(urls, s.spec.Server) && (s.view.Branch == 0 || !s.record.Created) {
			urls = append(urls, s.spec.Server)
		}
		return urls
	})
	if err == nil && s.isServer() {
		client.InEpoch(s.record.Epoch)
	} else if err == nil {
		client.InEpoch(s.view.Epoch)
	}
	return client, err
}

// signer returns the function by which an agent gets a certificate.
func (s *Survey) signer(ctx context.Context) func([]byte) ([]byte, error) {
	// The cluster signs only for addresses that it knows of. If no server answers, one wait is enough.
	connect := sync.OnceValues(func() (*nodeapi.Client, error) {
		client, err := s.nodeAPI(s.record.CA())
		if err == nil {
			_, err = client.FollowAnywhere(ctx, s.record.Addresses(), s.view)
		}
		return client, err
	})
	return func(request []byte) ([]byte, error) {
		client, err := connect()
		if err != nil {
			return nil, err
		}
		defer client.Close()
		return client.Sign(ctx, request)
	}
}
