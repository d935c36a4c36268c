package nodestate

import (
	"os"
	"path/filepath"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

// Certificate describes one of the node's certificates. Its JSON is part of `keelson cert check`.
type Certificate struct {
	Path      string    `json:"path"`
	Subject   string    `json:"subject"`
	Serial    string    `json:"serial"`
	Authority bool      `json:"authority"`
	Starts    time.Time `json:"starts"`
	Expires   time.Time `json:"expires"`
	// Renews is when renewal is due. It is zero for a CA.
	Renews time.Time `json:"renews,omitzero"`
}

// Certificates lists the certificates in the node's own files.
func Certificates(l layout.Layout) []Certificate {
	var paths []string
	for _, dir := range []string{l.PKIDir, l.PKI("etcd"), l.EtcdPKIDir} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			// A .conf is the kubeconfig of a stack's static pod.
			if ext := filepath.Ext(entry.Name()); ext == ".crt" || ext == ".conf" {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	all := []Certificate{}
	for _, path := range append(paths, l.Kubeconfigs()...) {
		content, _ := readlimit.File(path, maxFileSize)
		if c := pki.CertificateIn(content); c != nil {
			found := Certificate{Path: path, Subject: c.Subject.CommonName, Serial: c.SerialNumber.Text(16), Authority: c.IsCA, Starts: c.NotBefore, Expires: c.NotAfter}
			if !c.IsCA {
				found.Renews = pki.RenewalOf(c)
			}
			all = append(all, found)
		}
	}
	return all
}

// Problem says what is wrong with the certificate, if anything. A renewal is overdue once half of the time from Renews to Expires has
// passed.
func (c Certificate) Problem(now time.Time) health.Problems {
	const warnOfAuthority = 90 * 24 * time.Hour
	problem := health.Problem{Code: health.CodeCertificateExpiry, Severity: health.Error, Fix: "a running supervisor renews it; see `keelson status`"}
	if c.Authority {
		problem.Fix = "a CA cannot be replaced; move the workloads to a new cluster"
	}
	switch end := c.Expires.Format(time.RFC3339); {
	case now.Before(c.Starts):
		problem.Message, problem.Fix = c.Path+" is not valid before "+c.Starts.Format(time.RFC3339), "check the clock"
	case now.After(c.Expires):
		problem.Message = c.Path + " expired at " + end
	case c.Authority && c.Expires.Sub(now) < warnOfAuthority, !c.Authority && c.Expires.Sub(now) < now.Sub(c.Renews):
		problem.Severity, problem.Message = health.Warning, c.Path+" expires at "+end
	default:
		return nil
	}
	return health.Problems{problem}
}

// RequestRotation has the supervisor replace every certificate, now or at its next start.
func RequestRotation(l layout.Layout) error { return atomicfile.WriteFile(l.RotateMarker, nil, 0o600) }

// RotationRequested reports whether a requested rotation is still to be done.
func RotationRequested(l layout.Layout) bool { return exists(l.RotateMarker) }
