# Keys of every shape, with values that are not their defaults.
apiVersion: keelson.dev/v1
kind: Config
spec:
  dataDir: /srv/keelson données
  nodeName: edge-01.example.com
  nodeIP: 192.168.1.10,2001:db8::10
  server: https://[2001:db8::1]:9345
  token: 00123456789012345678e3
  agentTokenFile: /etc/keelson/agent-token
  tlsSANs:
    - api.example.com
    - "*.k8s.example.com"
    - 203.0.113.7
    - 2001:db8::7
  profile: edge
  operator: false
  selinux: true
  disable: [coredns]
  clusterDomain: k8s.internal
  serviceCIDR: 10.96.0.0/12,fd00:96::/112
  podCIDR: 10.244.0.0/16,fd00:244::/56
  flannel:
    backend: host-gw
  vip:
    address: 192.168.1.200
    pool:
      - 192.168.1.201-192.168.1.207
      - 192.168.1.208/28
    interface: bond0.10
    image: registry.example.com:5000/kube-vip:v1
  resolvConf: /etc/keelson/resolv.conf
  registries:
    fallback: false
    system: registry.example.com:5000/team
  credentialProvider:
    config: /etc/keelson/providers.yaml
    binDir: /opt/providers
  nodeLabels:
    topology.kubernetes.io/zone: eu-west-1a
    node-role.kubernetes.io/edge: ""
    firmware: "1.10"
    rack: "007"
    gpu: "true"
  kubeconfig:
    path: /home/ops/.kube/config
    mode: "0640" # the group may read it
    group: ops
  snapshots:
    schedule: "*/30 2-4 * * mon"
    retention: 12
    compress: false
    s3:
      endpoint: http://s3.example.com:8333
      bucket: backups
      folder: clusters/prod
      credentialsFile: /etc/keelson/s3
  certificates:
    lifetime: 30d
  apiServer:
    extraArgs:
      - --feature-gates=A=true,B=false
      - oidc-issuer-url=https://id.example.com:8443/realm#main
      - "--oidc-username-prefix=oidc: "
  controllerManager:
    extraArgs:
      - --node-monitor-grace-period=20s
  scheduler:
    extraArgs: [--v=2]
  kubelet:
    extraArgs:
      - max-pods=250
      - --eviction-hard=memory.available<100Mi,nodefs.available<5%
  kubeProxy:
    extraArgs:
      - --masquerade-all
  etcd:
    extraArgs:
      - --quota-backend-bytes=8589934592
