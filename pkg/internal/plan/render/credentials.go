package render

import (
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Names that RBAC objects refer to. They match kubeadm's.
const (
	AdminGroup        = "kubeadm:cluster-admins"
	kubeletClientUser = "kube-apiserver-kubelet-client"
	frontProxyUser    = "front-proxy-client"
)

// BalancerUser is the identity that a node uses to call another node. It has no rights in the Kubernetes API.
const BalancerUser = "keelson:balancer"

// podNetworkUser may read the objects that routes and network policies are computed from.
const podNetworkUser = "keelson:pod-network"

func client(authority, name string, groups ...string) pki.Identity {
	return pki.Identity{Authority: authority, CommonName: name, Groups: groups, Client: true}
}

func server(authority, name string, hosts ...string) pki.Identity {
	return pki.Identity{Authority: authority, CommonName: name, Hosts: slices.Compact(slices.Sorted(slices.Values(hosts)))}
}

// NodeIdentities holds the identity of every certificate that an agent has. A server has these too.
type NodeIdentities struct {
	KubeletServing, Kubelet, KubeProxy, PodNetwork, Balancer pki.Identity
}

// IdentitiesOf returns the identities of one node.
func IdentitiesOf(name, keyID string, addresses []netip.Addr) NodeIdentities {
	group := clusterinfo.IdentityGroup(keyID)
	return NodeIdentities{
		// Leave out localhost: with that name, a kubelet's key could pose as the API server to the node's own clients.
		KubeletServing: server(pki.ClusterCA, name, append(texts(addresses), name)...),
		Kubelet:        client(pki.ClusterCA, "system:node:"+name, "system:nodes", group),
		KubeProxy:      client(pki.ClusterCA, "system:kube-proxy", group),
		PodNetwork:     client(pki.ClusterCA, podNetworkUser, group),
		Balancer:       client(pki.ClusterCA, BalancerUser, group),
	}
}

// All lists the identities.
func (n NodeIdentities) All() []pki.Identity {
	return []pki.Identity{n.KubeletServing, n.Kubelet, n.KubeProxy, n.PodNetwork, n.Balancer}
}

func texts(addresses []netip.Addr) []string {
	var all []string
	for _, addr := range addresses {
		all = append(all, addr.String())
	}
	return all
}

func (in Input) identities() NodeIdentities {
	return IdentitiesOf(in.Node.Name, in.Key.ID, in.Node.Addresses)
}

// ownClient returns a client identity for the API server or the kubelets. The identity stops working when this node is removed.
func (in Input) ownClient(name string, groups ...string) pki.Identity {
	return client(pki.ClusterCA, name, append(groups, clusterinfo.IdentityGroup(in.Key.ID))...)
}

// OtherNames returns the extra names in a server's certificates: those from the config, as opposed to the node's and the cluster's own
// names and addresses.
func (in Input) OtherNames() []string {
	names := slices.Clone(in.Config.TLSSANs)
	for _, addresses := range []string{in.Config.ExternalIP, in.Config.AdvertiseAddress} {
		if addresses != "" {
			names = append(names, strings.Split(addresses, ",")...)
		}
	}
	return names
}

// NodeAPI returns the identity in the serving certificate of a server's node API.
func (in Input) NodeAPI() pki.Identity {
	return server(pki.ClusterCA, "keelson", append(in.publicNames(), clusterinfo.NodeAPIName)...)
}

// publicNames returns the names and addresses by which other hosts reach a server.
func (in Input) publicNames() []string {
	names := slices.Concat([]string{in.Node.Name}, texts(in.Node.Addresses), in.OtherNames())
	if in.Config.VIP.Address != "" {
		names = append(names, in.Config.VIP.Address)
	}
	return names
}

func (in Input) certificates() []Certificate {
	node, at := in.Node, in.Layout.PKI
	ofEveryNode := []Certificate{{Stem: at("kubelet"), Identity: in.identities().KubeletServing}, {Stem: at(component.Balancer), Identity: in.identities().Balancer}}
	if !in.isServer() {
		return ofEveryNode
	}
	local := []string{"localhost", loopback}
	api := slices.Concat(local, in.publicNames(), []string{
		node.APIServiceIP().String(), "kubernetes", "kubernetes.default", "kubernetes.default.svc",
		"kubernetes.default.svc." + node.ClusterDomain,
	})
	// etcd dials itself and its peers with its serving certificates.
	etcd := server(pki.EtcdCA, node.Name, slices.Concat(local, []string{node.Name}, texts(node.Addresses))...)
	etcd.Client = true
	ofControllers := append(slices.Clone(local), in.MetricsAddress().String())
	var ofEtcdUser []Certificate
	if user := in.etcdUser(); user != "" {
		ofEtcdUser = []Certificate{{in.etcdFile("server"), etcd, user}, {in.etcdFile("peer"), etcd, user}}
	}

	return slices.Concat(ofEveryNode, ofEtcdUser, []Certificate{
		{Stem: at("apiserver"), Identity: server(pki.ClusterCA, component.APIServer, api...)},
		{Stem: at("apiserver-kubelet-client"), Identity: in.ownClient(kubeletClientUser)},
		{Stem: at("apiserver-etcd-client"), Identity: client(pki.EtcdCA, "kube-apiserver-etcd-client")},
		{Stem: at("front-proxy-client"), Identity: client(pki.FrontProxyCA, frontProxyUser)},
		{Stem: at("etcd/server"), Identity: etcd},
		{Stem: at("etcd/peer"), Identity: etcd},
		{Stem: at("etcd/healthcheck-client"), Identity: client(pki.EtcdCA, "kube-etcd-healthcheck-client")},
		{Stem: at("controller-manager"), Identity: server(pki.ClusterCA, component.ControllerManager, ofControllers...)},
		{Stem: at("scheduler"), Identity: server(pki.ClusterCA, component.Scheduler, ofControllers...)},
		{Stem: at(component.Dashboard), Identity: server(pki.ClusterCA, "keelson-dashboard", slices.Concat(local, in.publicNames())...)},
	})
}

func (in Input) kubeconfigs() []Kubeconfig {
	l := in.Layout
	// These clients use the balancer on a server too, so that the node keeps working when its own API server is down.
	balanced := func(name string, id pki.Identity) Kubeconfig {
		return Kubeconfig{Path: l.Kubeconfig(name), Mode: 0o600, Server: localURL(in.BalancerPort()), Identity: id}
	}
	own := in.identities()
	configs := []Kubeconfig{balanced(component.Kubelet, own.Kubelet), balanced(component.KubeProxy, own.KubeProxy), balanced(component.PodNetwork, own.PodNetwork)}
	if !in.isServer() {
		return configs
	}
	api := layout.URL(in.LocalAPI(), layout.APIPort)
	// The super-admin is also in AdminGroup, so that it works while a server of an earlier release applies the stacks.
	admin, superAdmins := in.ownClient("kubernetes-admin", AdminGroup), []string{superAdminGroup, AdminGroup}
	if !in.OwnsAuthorization() {
		superAdmins = []string{"system:masters"}
	}
	direct := func(path string, id pki.Identity) Kubeconfig {
		return Kubeconfig{Path: path, Mode: 0o600, Server: api, Identity: id}
	}
	configs = append(configs,
		direct(l.AdminConf, admin),
		direct(l.SuperAdminConf, in.ownClient("kubernetes-super-admin", superAdmins...)),
		direct(l.Kubeconfig("controller-manager"), in.ownClient("system:kube-controller-manager")),
		direct(l.Kubeconfig("scheduler"), in.ownClient("system:kube-scheduler")))
	if extra := in.Config.Kubeconfig; extra.Path != "" {
		configs = append(configs, Kubeconfig{Path: extra.Path, Mode: fs.FileMode(extra.Mode), Group: extra.Group, Borrowed: true, Server: api, Identity: admin})
	}
	return configs
}

// secretFiles returns the copies of the cluster's secrets that the components read, and the copy of the node's key.
func (in Input) secretFiles() []File {
	// Public files are marked Secret too, so that they are not shown: before the first boot they are only placeholders.
	files := []File{{Path: in.Layout.PKI(filepath.Base(in.Layout.NodeKey)), Mode: 0o600, Content: in.Key.PEM, Secret: true}}
	if !in.isServer() {
		return append(files, File{Path: in.Layout.PKI("ca.crt"), Mode: 0o644, Content: in.CA, Secret: true})
	}
	files = append(files, File{Path: in.Layout.PKI("sa.pub"), Mode: 0o644, Content: in.Secrets.ServiceAccountPublicKey, Secret: true})
	if in.etcdUser() != "" {
		files = append(files, File{Path: in.etcdFile("ca.crt"), Mode: 0o644, Content: in.Secrets.Files[pki.EtcdCA+".crt"], Secret: true})
	}
	for _, name := range pki.SecretFiles() {
		file := File{Path: in.Layout.PKI(name), Mode: 0o600, Content: in.Secrets.Files[name], Secret: true}
		if strings.HasSuffix(name, ".crt") {
			file.Mode = 0o644
		}
		files = append(files, file)
	}
	return files
}
