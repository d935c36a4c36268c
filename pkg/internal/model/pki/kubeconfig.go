package pki

import (
	"bytes"
	"crypto/x509"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

const clusterName = "keelson"

// EnsureKubeconfig returns a self-contained kubeconfig for id. It keeps the credential in have if the issuer's Ensure would keep it.
func EnsureKubeconfig(issuer Issuer, id Identity, server string, have []byte, now time.Time) ([]byte, error) {
	var pair KeyPair
	// Keep the namespace: `kubectl config set-context --current --namespace` writes it to the file, and users expect it to last.
	namespace := ""
	contextName := id.CommonName + "@" + clusterName
	if old, err := clientcmd.Load(have); err == nil {
		if user := old.AuthInfos[id.CommonName]; user != nil {
			pair = KeyPair{Cert: user.ClientCertificateData, Key: user.ClientKeyData}
		}
		if context := old.Contexts[contextName]; context != nil {
			namespace = context.Namespace
		}
	}
	pair, err := issuer.Ensure(id, pair, now)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{clusterName: {Server: server, CertificateAuthorityData: PEM(issuer.CA())}},
		AuthInfos:      map[string]*api.AuthInfo{id.CommonName: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
		Contexts:       map[string]*api.Context{contextName: {Cluster: clusterName, AuthInfo: id.CommonName, Namespace: namespace}},
		CurrentContext: contextName,
	})
}

// IsForeignKubeconfig reports whether content is someone else's file: neither what EnsureKubeconfig writes, nor a truncated copy of
// that.
func IsForeignKubeconfig(content []byte) bool {
	start := []byte("apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: ")
	if bytes.HasPrefix(start, content) {
		return false
	}
	config, err := clientcmd.Load(content)
	if err != nil {
		return true
	}
	// In a truncated file, the cluster's entry may have no name.
	delete(config.Clusters, "")
	delete(config.Clusters, clusterName)
	return len(config.Clusters) > 0 || !bytes.HasPrefix(content, start)
}

// CertificateIn returns the certificate of a PEM file or of a kubeconfig, or nil.
func CertificateIn(content []byte) *x509.Certificate {
	if certificate, err := ParseCertificate(content); err == nil {
		return certificate
	}
	if config, err := clientcmd.Load(content); err == nil {
		for _, user := range config.AuthInfos {
			if certificate, err := ParseCertificate(user.ClientCertificateData); err == nil {
				return certificate
			}
		}
	}
	return nil
}
