package nodestate

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// ForeignKubernetes lists another distribution's files that are at paths that the node would use.
func ForeignKubernetes(l layout.Layout) []string {
	if exists(l.RecordCopy) {
		return nil
	}
	ours, _ := os.ReadFile(filepath.Join(l.SecretsDir, pki.ClusterCA+".crt"))
	if record, err := readRecord(l.Record); err == nil && record.Joins() {
		ours = []byte(record.Join.CA)
	}
	theirs, _ := os.ReadFile(l.PKI(pki.ClusterCA + ".crt"))
	if len(ours) > 0 && bytes.Equal(ours, theirs) {
		return nil
	}
	paths := []string{l.AdminConf, l.Kubeconfig("kubelet"), l.PKIDir, l.StaticPodDir}
	// A node that has lost /etc/kubernetes still has its kubelet's files.
	if !exists(l.Record) {
		paths = append(paths, filepath.Join(l.KubeletDir, "pods"), filepath.Join(l.KubeletDir, "config.yaml"))
	}
	return slices.DeleteFunc(paths, isEmpty)
}

// ForeignData lists the files that have names that a node would use, in a data directory that holds no node.
func ForeignData(l layout.Layout) []string {
	if exists(l.Record) {
		return nil
	}
	return slices.DeleteFunc(l.Owned(), isEmpty)
}

// IsOf reports whether a server belongs to the cluster with this CA. Any remaining copy of the CA on the server is enough.
func IsOf(l layout.Layout, record Record, ca *x509.Certificate) bool {
	stored, _ := os.ReadFile(filepath.Join(l.SecretsDir, pki.ClusterCA+".crt"))
	copied, _ := os.ReadFile(l.PKI(pki.ClusterCA + ".crt"))
	return slices.ContainsFunc([][]byte{stored, copied, []byte(record.Join.CA)}, func(content []byte) bool {
		own, err := pki.ParseCertificate(content)
		return err == nil && bytes.Equal(own.RawSubjectPublicKeyInfo, ca.RawSubjectPublicKeyInfo)
	})
}

// HasData reports whether the data directory is known to be a node's.
func HasData(l layout.Layout) bool { return exists(l.Record) || InstalledDataDir(l) == l.DataDir }

// HasNode reports whether anything of a node is on this host.
func HasNode(l layout.Layout) bool { return exists(l.Record) || exists(l.RecordCopy) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isEmpty reports whether a path is missing, or is a directory that holds only what mkfs or a package put there.
func isEmpty(path string) bool {
	entries, err := os.ReadDir(path)
	if err != nil {
		return !exists(path)
	}
	return !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() != "lost+found" && e.Name() != ".kubelet-keep" })
}
