package inputs

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

func (in *Inputs) terms() pki.Terms {
	return pki.Terms{Lifetime: config.Duration(in.Spec.Certificates.Lifetime), Rotate: in.Rotating, Renewing: in.renewing}
}

// newSecrets makes those of a new cluster.
func (in *Inputs) newSecrets() (*pki.Secrets, error) {
	own := in.Spec.Certificates
	secrets, err := pki.NewSecrets(time.Now())
	if err != nil || own.CAFile == "" {
		return secrets, err
	}
	certificate, certErr := config.ReadText(own.CAFile)
	key, keyErr := config.ReadText(own.CAKeyFile)
	if err = errors.Join(certErr, keyErr); err == nil {
		hosts := []string{"localhost", "127.0.0.1", "kubernetes.default.svc", clusterinfo.NodeAPIName, in.Record.NodeName}
		secrets, err = secrets.WithOwnCA(pki.KeyPair{Cert: []byte(certificate), Key: []byte(key)}, hosts)
	}
	return secrets, err
}

// checkOwnCA holds the user's CA to a new cluster's needs, or to the one that the cluster has.
func checkOwnCA(in *Inputs, stored *pki.Secrets) {
	path, origin := in.Spec.Certificates.CAFile, in.Config.Origin("certificates.caFile")
	if path == "" || in.Outside || len(in.Problems.Only(health.Error)) > 0 {
		return
	} else if stored == nil {
		if _, err := in.Secrets(); err != nil {
			in.Problems = append(in.Problems, health.Problem{
				Code: health.CodeOption, Severity: health.Error, Message: fmt.Sprintf("certificates.caFile and caKeyFile (%s): %v", origin, err), Fix: "give a CA's certificate and its key",
			})
		}
		return
	}
	text, err := config.ReadText(path)
	if chain, _ := cert.ParseCertsPEM([]byte(text)); err == nil && !slices.ContainsFunc(chain, stored.CA().Equal) {
		in.warn(health.CodeOwnCA, "take certificates.caFile and caKeyFile out", fmt.Sprintf("%s (%s) is not the cluster's CA, which was fixed at its first boot", path, origin))
	}
}
