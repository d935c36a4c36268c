package node

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// How a node keeps its certificates fresh.

func (s *Survey) terms() pki.Terms {
	return pki.Terms{Lifetime: config.Duration(s.spec.Certificates.Lifetime), Rotate: s.rotating, Renewing: s.renewing}
}

// newSecrets makes those of a new cluster.
func (s *Survey) newSecrets() (*pki.Secrets, error) {
	own := s.spec.Certificates
	secrets, err := pki.NewSecrets(time.Now())
	if err != nil || own.CAFile == "" {
		return secrets, err
	}
	certificate, certErr := config.ReadText(own.CAFile)
	key, keyErr := config.ReadText(own.CAKeyFile)
	if err = errors.Join(certErr, keyErr); err == nil {
		hosts := []string{"localhost", "127.0.0.1", "kubernetes.default.svc", clusterinfo.NodeAPIName, s.record.NodeName}
		secrets, err = secrets.WithOwnCA(pki.KeyPair{Cert: []byte(certificate), Key: []byte(key)}, hosts)
	}
	return secrets, err
}

// checkOwnCA holds the user's CA to a new cluster's needs, or to the one that the cluster has.
func (s *Survey) checkOwnCA(stored *pki.Secrets) {
	path, origin := s.spec.Certificates.CAFile, s.Config.Origin("certificates.caFile")
	if path == "" || s.outside || len(s.Problems.Only(health.Error)) > 0 {
		return
	} else if stored == nil {
		if _, err := s.secrets(); err != nil {
			s.Problems = append(s.Problems, health.Problem{
				Code: "option", Severity: health.Error, Message: fmt.Sprintf("certificates.caFile and caKeyFile (%s): %v", origin, err), Fix: "give a CA's certificate and its key",
			})
		}
		return
	}
	text, err := config.ReadText(path)
	if chain, _ := cert.ParseCertsPEM([]byte(text)); err == nil && !slices.ContainsFunc(chain, stored.CA().Equal) {
		s.warn("own-ca", "take certificates.caFile and caKeyFile out", fmt.Sprintf("%s (%s) is not the cluster's CA, which was fixed at its first boot", path, origin))
	}
}

// renewalDue reports whether a new plan would have other certificates.
func (p *pass) renewalDue() bool {
	terms := p.terms()
	terms.Rotate = nodestate.RotationOrdered(p.Layout)
	return slices.ContainsFunc(p.Target.Certificates, func(c *x509.Certificate) bool { return terms.Due(c, time.Now()) })
}

// renew has the node plan again when its certificates are due. That restarts the components, so servers take turns.
func (s *supervisor) renew() func(context.Context, *pass) error {
	const againAfter = 15 * time.Second
	var (
		turn  = turns{code: "renewal-waiting", what: "renew its certificates"}
		asked time.Time
	)
	return func(ctx context.Context, p *pass) error {
		if !p.renewalDue() {
			turn.done(p)
			return nil
		} else if time.Since(asked) < againAfter {
			return nil
		}
		// Certificates that expire would cost more than the restart, and may be why another server does not answer.
		overdue := slices.ContainsFunc(nodestate.Certificates(p.Layout), func(c nodestate.Certificate) bool { return !c.Authority && len(c.Problem(time.Now())) > 0 })
		if turn.take(ctx, p, overdue) {
			asked = time.Now()
			signal(s.renewing)
		}
		return nil
	}
}

func watchExpiry(_ context.Context, p *pass) error {
	for _, certificate := range nodestate.Certificates(p.Layout) {
		if problems := certificate.Problem(time.Now()); len(problems) > 0 && certificate.Authority {
			return problems
		}
	}
	return nil
}
