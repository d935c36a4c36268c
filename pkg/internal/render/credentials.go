package render

import (
	"encoding/base64"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/pki"
)

// Names that RBAC objects refer to. They are kubeadm's.
const (
	adminGroup        = "kubeadm:cluster-admins"
	kubeletClientUser = "kube-apiserver-kubelet-client"
	frontProxyUser    = "front-proxy-client"
)

func client(authority, name string, groups ...string) pki.Identity {
	return pki.Identity{Authority: authority, CommonName: name, Groups: groups, Client: true}
}

func server(authority, name string, hosts ...string) pki.Identity {
	return pki.Identity{Authority: authority, CommonName: name, Hosts: slices.Compact(slices.Sorted(slices.Values(hosts)))}
}

func (in Input) certificates() []Certificate {
	node := in.Node
	local := []string{"localhost", loopback}
	own := append([]string{node.Name, node.Address.String()}, local...)
	api := slices.Concat(own, in.Config.TLSSANs, []string{
		node.APIServiceIP().String(), "kubernetes", "kubernetes.default", "kubernetes.default.svc",
		"kubernetes.default.svc." + node.ClusterDomain,
	})
	// etcd dials itself and its peers with its serving certificates.
	etcd := server(pki.EtcdCA, node.Name, own...)
	etcd.Client = true

	at := in.Layout.PKI
	return []Certificate{
		{at("apiserver"), server(pki.ClusterCA, APIServer, api...)},
		{at("apiserver-kubelet-client"), client(pki.ClusterCA, kubeletClientUser)},
		{at("apiserver-etcd-client"), client(pki.EtcdCA, "kube-apiserver-etcd-client")},
		{at("front-proxy-client"), client(pki.FrontProxyCA, frontProxyUser)},
		{at("etcd/server"), etcd},
		{at("etcd/peer"), etcd},
		{at("etcd/healthcheck-client"), client(pki.EtcdCA, "kube-etcd-healthcheck-client")},
		// Without the local names: with them, a kubelet's key could pose as the API server to the node's own clients.
		{at("kubelet"), server(pki.ClusterCA, node.Name, node.Name, node.Address.String())},
		{at("controller-manager"), server(pki.ClusterCA, ControllerManager, local...)},
		{at("scheduler"), server(pki.ClusterCA, Scheduler, local...)},
	}
}

func (in Input) kubeconfigs() []Kubeconfig {
	l := in.Layout
	api := localURL(layout.APIPort)
	admin := client(pki.ClusterCA, "kubernetes-admin", adminGroup)
	component := func(file, user string, groups ...string) Kubeconfig {
		return Kubeconfig{Path: l.Kubeconfig(file), Mode: 0o600, Server: api, Identity: client(pki.ClusterCA, user, groups...)}
	}
	configs := []Kubeconfig{
		{Path: l.AdminConf, Mode: 0o600, Server: api, Identity: admin},
		{Path: l.SuperAdminConf, Mode: 0o600, Server: api, Identity: client(pki.ClusterCA, "kubernetes-super-admin", "system:masters")},
		component("controller-manager", "system:kube-controller-manager"),
		component("scheduler", "system:kube-scheduler"),
		component("kubelet", "system:node:"+in.Node.Name, "system:nodes"),
		component("kube-proxy", "system:kube-proxy"),
	}
	if extra := in.Config.Kubeconfig; extra.Path != "" {
		configs = append(configs, Kubeconfig{Path: extra.Path, Mode: fs.FileMode(extra.Mode), Group: extra.Group, Borrowed: true, Server: api, Identity: admin})
	}
	return configs
}

// secretFiles are the copies of the cluster's secrets that the components read.
func (in Input) secretFiles() []File {
	// The public ones are not shown either: before the first boot, they are only stand-ins.
	files := []File{{Path: in.Layout.PKI("sa.pub"), Mode: 0o644, Content: in.Secrets.ServiceAccountPublicKey, Secret: true}}
	for _, name := range pki.SecretFiles() {
		file := File{Path: in.Layout.PKI(name), Mode: 0o600, Content: in.Secrets.Files[name], Secret: true}
		if strings.HasSuffix(name, ".crt") {
			file.Mode = 0o644
		}
		files = append(files, file)
	}
	return files
}

func (in Input) encryptionConfigPath() string {
	return filepath.Join(in.Layout.K8sConfigDir, "encryption.yaml")
}

func (in Input) encryptionConfig() (File, error) {
	var keys []apiserverv1.Key
	for _, key := range in.Secrets.EncryptionKeys {
		keys = append(keys, apiserverv1.Key{Name: key.Name, Secret: base64.StdEncoding.EncodeToString(key.Secret)})
	}
	content, err := yaml.Marshal(apiserverv1.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{
			Resources: []string{"secrets"},
			// No identity provider: no Secret was ever stored in the clear, so one that is was planted.
			Providers: []apiserverv1.ProviderConfiguration{{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: keys}}},
		}},
	})
	return File{Path: in.encryptionConfigPath(), Mode: 0o600, Content: content, Secret: true}, err
}
