package render

import (
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// This file has what a node provides for a pod network other than flannel.

// cniDirs returns the CNI directories for containerd. The charts of other pod networks expect the usual directories, and may
// chain the payload's plugins.
func (in Input) cniDirs() (programs []string, config string) {
	switch l := in.Layout; {
	case !in.Node.HasFlannel():
		return []string{l.UsualCNIBinDir, l.BinDir}, l.UsualCNIConfDir
	case in.Host.CNI.Shared:
		return []string{l.BinDir, l.UsualCNIBinDir}, l.UsualCNIConfDir
	default:
		return []string{l.BinDir, l.UsualCNIBinDir}, l.CNIConfDir
	}
}

// podKubeconfig lets a pod reach the API as its service account before Services work. It holds no secret.
func (in Input) podKubeconfig() (File, error) {
	const name, account = "local", "/var/run/secrets/kubernetes.io/serviceaccount/"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{name: {Server: localURL(in.BalancerPort()), CertificateAuthority: account + "ca.crt"}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {TokenFile: account + "token"}},
		Contexts:  map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}}, CurrentContext: name,
	})
	return File{Path: in.Layout.PodKubeconfig, Mode: 0o644, Content: content}, err
}

// addCiliumSysctls keeps systemd from turning on reverse-path filtering for each new link, which would drop Cilium's packets.
// It goes by the config key cni, so a distribution's own stack for Cilium gets the file too.
func (in Input) addCiliumSysctls(plan *Plan) {
	if in.Node.OtherCNI == clusterinfo.Cilium {
		plan.Files = append(plan.Files, File{Path: in.Layout.CiliumDropIn, Mode: 0o644, Content: []byte(
			"# Written by Keelson for Cilium.\n-net.ipv4.conf.lxc*.rp_filter = 0\n-net.ipv4.conf.cilium_*.rp_filter = 0\nnet.ipv4.conf.all.rp_filter = 0\n")})
	}
}
