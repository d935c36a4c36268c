package layout

// The page of ports in the manual is generated from this file. Each group's comment is a heading there. A port's comment has its
// protocol, the nodes that listen on it, its purpose and its clients.

// Ports that other hosts use.
const (
	EtcdClientPort       = 2379  // TCP; servers; etcd's clients; servers
	EtcdPeerPort         = 2380  // TCP; servers; etcd's members; servers
	EtcdMetricsPort      = 2381  // TCP; servers with `etcd.metrics` or the stack `control-plane-metrics`; etcd's metrics, without TLS; your monitoring
	APIPort              = 6443  // TCP; servers; the Kubernetes API; nodes and users
	VXLANPort            = 8472  // UDP; all, with flannel's `vxlan`; pods' traffic, not encrypted; nodes
	NodeAPIPort          = 9345  // TCP; servers; [the node API](node-api.md); nodes
	SharePort            = 9346  // TCP; all, with `registries.share`; images for other nodes; nodes
	DefaultDashboardPort = 9348  // TCP; servers; the dashboard; users
	KubeletPort          = 10250 // TCP; all; the kubelet; servers, and metrics-server's pod
)

// Ports on 127.0.0.1.
const (
	DefaultBalancerPort   = 6444  // TCP; all; the balancer, which leads to the API servers; the node
	RelayPort             = 6445  // TCP; all that need it; the relay to registries; containerd
	PodNetworkHealthPort  = 10244 // TCP; all, with flannel; the pod network's health; the supervisor
	KubeletHealthPort     = 10248 // TCP; all; the kubelet's health; the supervisor
	ProxyMetricsPort      = 10249 // TCP; all; kube-proxy's metrics, on the node's address with the stack `control-plane-metrics`; the node, or your monitoring
	ProxyHealthPort       = 10256 // TCP; all; kube-proxy's health, on all addresses with a cloud provider; the supervisor, and the cloud's load balancers
	ControllerManagerPort = 10257 // TCP; servers; the controller manager's health and metrics, on the node's address with the stack `control-plane-metrics`; the node, or your monitoring
	SchedulerPort         = 10259 // TCP; servers; the scheduler's health and metrics, on the node's address with the stack `control-plane-metrics`; the node, or your monitoring
)
