// Package component names the programs that a node runs, for packages that refer to one. What a component is and how it
// runs stands in its descriptor: see package components.
package component

// The supervisor's children and the static pods. Users see these names in `keelson status` and `keelson logs`.
const (
	Containerd        = "containerd"
	Etcd              = "etcd"
	Kubelet           = "kubelet"
	KubeProxy         = "kube-proxy"
	Balancer          = "balancer"
	PodNetwork        = "pod-network"
	RegistryRelay     = "registry-relay"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	KubeVIP           = "kube-vip"
)

// Dashboard runs inside a server's supervisor. Its certificate and its audit log have this name.
const Dashboard = "dashboard"

// The programs that stacks' pods run from the Keelson binary.
const (
	MetricsServer = "metrics-server"
	VolumeHelper  = "volume-helper"
	NodeShell     = "node-shell"
	SmokeTest     = "smoke-test"
)

// MetricsStack is the stack with which the components serve their metrics on the node's address.
const MetricsStack = "control-plane-metrics"

// LeaseVariable names the kubeconfig with which the controller manager or the scheduler waits for its lease before it starts.
const LeaseVariable = "_KEELSON_AWAIT_LEASE"
