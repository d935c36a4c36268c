# Tells kube-bench where a Keelson node has its files. Give it as --config, with --benchmark cis-1.12.
# etcd and the kubelet have no manifest or unit, so the supervisor's records of them stand in.
master:
  components: [apiserver, scheduler, controllermanager, etcd, kubelet]
  apiserver:
    bins: [kube-apiserver]
    defaultconf: /etc/kubernetes/manifests/kube-apiserver.yaml
  scheduler:
    optional: true
    bins: [kube-scheduler]
    defaultconf: /etc/kubernetes/manifests/kube-scheduler.yaml
    defaultkubeconfig: /etc/kubernetes/scheduler.conf
  controllermanager:
    bins: [kube-controller-manager]
    defaultconf: /etc/kubernetes/manifests/kube-controller-manager.yaml
    defaultkubeconfig: /etc/kubernetes/controller-manager.conf
  etcd: &etcd
    bins: [etcd]
    defaultconf: /run/keelson/children/etcd.json
    defaultdatadir: >-
      /var/lib/keelson/etcd
  kubelet:
    bins: [kubelet]
etcd:
  components: [etcd]
  etcd: *etcd
controlplane:
  components: [apiserver]
  apiserver:
    bins: [kube-apiserver]
node:
  components: [kubelet, proxy]
  kubelet:
    bins: [kubelet]
    defaultconf: >-
      /var/lib/keelson/config/kubelet.conf
    defaultsvc: /run/keelson/children/kubelet.json
    defaultkubeconfig: /etc/kubernetes/kubelet.conf
    defaultcafile: /etc/kubernetes/pki/ca.crt
  proxy:
    optional: true
    bins: [kube-proxy]
    defaultkubeconfig: /etc/kubernetes/kube-proxy.conf
policies:
  components: []
version_mapping:
  "1.32": cis-1.12
target_mapping:
  cis-1.12: [master, node, controlplane, etcd, policies]
