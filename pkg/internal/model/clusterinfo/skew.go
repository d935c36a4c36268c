package clusterinfo

import (
	utilversion "k8s.io/apimachinery/pkg/util/version"
)

// This file holds Kubernetes' version skew policy. An int is a minor version, as [Minor] returns it.

// maxKubeletLag is how many minor versions a kubelet may be behind an API server.
const maxKubeletLag = 3

// KubeletTooNew reports whether a kubelet is ahead of an API server, which is never allowed.
func KubeletTooNew(kubelet, api int) bool { return kubelet > api }

// KubeletTooOld reports whether a kubelet is further behind an API server than is allowed.
func KubeletTooOld(kubelet, api int) bool { return api-kubelet > maxKubeletLag }

// SkipsMinor reports whether to is more than one minor version ahead of from. That is too far for one upgrade, and too far for
// two servers of one cluster.
func SkipsMinor(from, to int) bool { return to > from+1 }

// MinorMayJoin reports whether a node of the minor version own may join servers of the minor version cluster. An agent follows
// the rules for kubelets. A server must match the cluster. It may be one ahead only if managed is set, which means that a
// manager such as Cluster API upgrades the cluster by replacing all servers.
func MinorMayJoin(role Role, own, cluster int, managed bool) bool {
	if role == Agent {
		return !KubeletTooNew(own, cluster) && !KubeletTooOld(own, cluster)
	}
	return own == cluster || role == Server && managed && own == cluster+1
}

// MayJoin is [MinorMayJoin] for versions such as v1.37.2. It allows the join if either version cannot be read.
func MayJoin(role Role, own, cluster string, managed bool) bool {
	node, nodeErr := utilversion.ParseGeneric(own)
	servers, serversErr := utilversion.ParseGeneric(cluster)
	return nodeErr != nil || serversErr != nil || MinorMayJoin(role, int(node.Minor()), int(servers.Minor()), managed)
}

// MayReplace reports whether a server that runs one version may be replaced by a server of the wanted version. The minor
// version must stay, or rise by one. It allows the replacement if either is not a semantic version.
func MayReplace(running, wanted string) bool {
	from, fromErr := utilversion.ParseSemantic(running)
	to, toErr := utilversion.ParseSemantic(wanted)
	if fromErr != nil || toErr != nil {
		return true
	}
	return to.Major() == from.Major() && to.Minor() >= from.Minor() && !SkipsMinor(int(from.Minor()), int(to.Minor()))
}

// IsDowngrade reports whether the version to is older than from. It is false if either is not a semantic version.
func IsDowngrade(from, to string) bool {
	current, currentErr := utilversion.ParseSemantic(from)
	next, nextErr := utilversion.ParseSemantic(to)
	return currentErr == nil && nextErr == nil && next.LessThan(current)
}
