# The stack adds the address families, network policy and the replacement of kube-proxy, and then the user's settings.
# Cilium's own tools look for this name, and for the labels in this folder.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cilium-config
  namespace: kube-system
  labels:
    k8s-app: cilium
data:
  ipam: kubernetes
  routing-mode: tunnel
  tunnel-protocol: vxlan
  identity-allocation-mode: crd
  bpf-map-dynamic-size-ratio: "0.0025"
  monitor-aggregation: medium
  k8s-kubeconfig-path: /etc/keelson/kubeconfig
  procfs: /host/proc
  bpf-root: /sys/fs/bpf
  cgroup-root: /run/cilium/cgroupv2
  write-cni-conf-when-ready: /host/etc/cni/net.d/05-cilium.conflist
  cni-exclusive: "true"
  cni-log-file: /var/run/cilium/cilium-cni.log
  operator-api-serve-addr: 127.0.0.1:9234
  agent-health-port: "9879"
