---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  labels:
    cluster.x-k8s.io/v1beta2: v1
  name: keelsonconfigs.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KeelsonConfig
    listKind: KeelsonConfigList
    plural: keelsonconfigs
    singular: keelsonconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels['cluster\.x-k8s\.io/cluster-name']
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: 'KeelsonConfig says how one Machine becomes a node. It is read
          once: a later change does not reach the machine.'
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: KeelsonConfigSpec is what a machine is given.
            properties:
              addressCommands:
                description: AddressCommands find the addresses that differ from machine
                  to machine.
                properties:
                  advertiseAddress:
                    type: string
                  bindAddress:
                    type: string
                  externalIP:
                    type: string
                  nodeIP:
                    type: string
                type: object
              config:
                description: Config is the node's config.
                properties:
                  advertiseAddress:
                    description: |-
                      AdvertiseAddress is the address at which pods reach this API server, through the Service `kubernetes`. It is of the
                      primary family, and goes into the certificate. Other nodes still use `nodeIP`. Default: the node's address.
                    type: string
                  agentToken:
                    description: AgentToken is a token of your choice that lets only
                      agents join. It must differ from `token`.
                    type: string
                  agentTokenFile:
                    description: AgentTokenFile is the absolute path of a file that
                      holds `agentToken`. It must be there at every start.
                    type: string
                  apiServer:
                    description: APIServer adjusts kube-apiserver.
                    properties:
                      config:
                        additionalProperties:
                          type: string
                        description: |-
                          Config is settings of a KubeletConfiguration, nested or with dots between the levels, which are laid over
                          Keelson's and the profile's.
                        type: object
                      extraArgs:
                        description: ExtraArgs are arguments. See docs/install/components.md.
                        items:
                          type: string
                        type: array
                      extraEnv:
                        additionalProperties:
                          type: string
                        description: ExtraEnv is environment variables, by name.
                        type: object
                      extraMounts:
                        description: ExtraMounts are paths of the host, each `HOST[:POD][:rw]`.
                        items:
                          type: string
                        type: array
                      image:
                        description: 'Image is an image to run the component from.
                          Default: the built-in one.'
                        type: string
                      metrics:
                        description: 'Metrics says whether etcd serves `/metrics`
                          on port 2381 of the node''s address, to anyone and without
                          TLS. Default: `false`.'
                        type: boolean
                      path:
                        description: 'Path is the absolute path of another kubelet
                          to run. Default: the built-in one.'
                        type: string
                      resources:
                        additionalProperties:
                          type: string
                        description: Resources is `cpu` and `memory` under `requests`
                          and `limits`.
                        type: object
                    type: object
                  auditPolicy:
                    description: |-
                      AuditPolicy is the absolute path of an audit policy, which takes the place of the profile's. The log is
                      `/var/log/kubernetes/audit/audit.log`. A reload after a change to it restarts the API server.
                    type: string
                  balancerPort:
                    description: 'BalancerPort is the port of 127.0.0.1 through which
                      the node''s components reach the API servers. Default: `6444`.'
                    type: integer
                  bindAddress:
                    description: |-
                      BindAddress is the only address at which the API server, the node API and the kubelet listen. It is also the
                      node's address. The node API answers at 127.0.0.1 too. It rules out `vip.address`, and a change takes a restart of the supervisor. Default: all.
                    type: string
                  certificates:
                    description: Certificates adjusts the cluster's certificates.
                      See docs/secure/certificates.md.
                    properties:
                      caFile:
                        description: 'CAFile is the absolute path of a CA''s certificate,
                          which becomes the cluster''s at its first boot. Default:
                          a new one.'
                        type: string
                      caKeyFile:
                        description: CAKeyFile is the absolute path of its key. Set
                          both keys or neither. The files are needed only at the first
                          boot.
                        type: string
                      lifetime:
                        description: 'Lifetime is that of the nodes'' certificates,
                          from `3m` to `365d`. They are renewed after two thirds of
                          it. Default: `365d`.'
                        type: string
                    type: object
                  charts:
                    additionalProperties:
                      description: Chart is a release of a Helm chart.
                      properties:
                        chart:
                          description: Chart is the absolute path of an archive, `oci://HOST/PATH`,
                            or a name in `repository`.
                          type: string
                        namespace:
                          description: 'Namespace is that of the release, and is made
                            if need be. Default: `default`.'
                          type: string
                        patches:
                          description: Patches are parts of objects, each with `kind`
                            and `metadata.name`, that are laid over the chart's.
                          type: array
                          items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                        repository:
                          description: Repository is the URL of a chart repository.
                          type: string
                        values:
                          description: Values are laid over those of `valuesFile`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        valuesFile:
                          description: ValuesFile is the absolute path of a file of
                            values.
                          type: string
                        version:
                          description: Version is the exact version of a chart that
                            is not an archive.
                          type: string
                      type: object
                    description: Charts are Helm charts to install, by the names of
                      their releases. Their values are never shown. See docs/run/manifests.md#install-a-helm-chart.
                    type: object
                  cloudProvider:
                    description: CloudProvider hands the nodes to a cloud's controller
                      manager.
                    properties:
                      config:
                        description: Config is the absolute path of a file that is
                          kept, as `cloud.conf`, in the Secret `cloud-config` in `kube-system`.
                        type: string
                      name:
                        description: 'Name is `external`: new nodes then wait, tainted,
                          for that controller manager. Default: none.'
                        type: string
                    type: object
                  clusterDNS:
                    description: |-
                      ClusterDNS is the address of the Service `kube-dns`, within the first range of `serviceCIDR`. Fixed at first
                      boot. Default: the tenth of that range.
                    type: string
                  clusterDomain:
                    description: 'ClusterDomain is the DNS domain of Services. Fixed
                      at first boot. Default: `cluster.local`.'
                    type: string
                  cni:
                    description: |-
                      CNI is the pod network: `flannel`, `cilium`, or `none` for one that you install. Fixed at first boot. See
                      docs/install/network.md#use-cilium. Default: `flannel`.
                    type: string
                  controllerManager:
                    description: ControllerManager adjusts kube-controller-manager.
                    properties:
                      config:
                        additionalProperties:
                          type: string
                        description: |-
                          Config is settings of a KubeletConfiguration, nested or with dots between the levels, which are laid over
                          Keelson's and the profile's.
                        type: object
                      extraArgs:
                        description: ExtraArgs are arguments. See docs/install/components.md.
                        items:
                          type: string
                        type: array
                      extraEnv:
                        additionalProperties:
                          type: string
                        description: ExtraEnv is environment variables, by name.
                        type: object
                      extraMounts:
                        description: ExtraMounts are paths of the host, each `HOST[:POD][:rw]`.
                        items:
                          type: string
                        type: array
                      image:
                        description: 'Image is an image to run the component from.
                          Default: the built-in one.'
                        type: string
                      metrics:
                        description: 'Metrics says whether etcd serves `/metrics`
                          on port 2381 of the node''s address, to anyone and without
                          TLS. Default: `false`.'
                        type: boolean
                      path:
                        description: 'Path is the absolute path of another kubelet
                          to run. Default: the built-in one.'
                        type: string
                      resources:
                        additionalProperties:
                          type: string
                        description: Resources is `cpu` and `memory` under `requests`
                          and `limits`.
                        type: object
                    type: object
                  credentialProvider:
                    description: CredentialProvider gives the kubelet programs that
                      fetch registries' credentials.
                    properties:
                      binDir:
                        description: BinDir is the absolute path of the directory
                          of the plugins that `config` names. Set both keys or neither.
                        type: string
                      config:
                        description: |-
                          Config is the absolute path of the kubelet's CredentialProviderConfig, or of a directory of them. A reload after a
                          change to it restarts the kubelet.
                        type: string
                    type: object
                  dashboard:
                    description: Dashboard adjusts the pages that this server serves.
                      See docs/maintain/dashboard.md.
                    properties:
                      address:
                        description: 'Address is the `ADDRESS:PORT` or `:PORT` at
                          which it listens, or `off`. Default: port 9348 of `bindAddress`,
                          or of all addresses.'
                        type: string
                      certFile:
                        description: 'CertFile is the absolute path of a certificate
                          that browsers trust. It is read at each connection. Default:
                          one from the cluster''s CA.'
                        type: string
                      keyFile:
                        description: KeyFile is the absolute path of its key. Set
                          both keys or neither.
                        type: string
                      nodeShell:
                        description: 'NodeShell says whether administrators may open
                          a root shell on a node. Default: `true`, unless the profile
                          disables it.'
                        type: boolean
                    type: object
                  dataDir:
                    description: |-
                      DataDir is the absolute path, without `:` or `,`, of the directory that holds all state that cannot be derived. It
                      cannot be a system directory such as `/var/lib` itself, nor within `/proc`, `/sys`, `/dev`, `/etc/kubernetes`,
                      `/var/lib/kubelet` or `/run/keelson`. To move it: `keelson stop`, move the directory, set this key, start again.
                      Default: `/var/lib/keelson`.
                    type: string
                  defaultRuntime:
                    description: |-
                      DefaultRuntime is the runtime of the pods that name no RuntimeClass: one that the node has found, or one from `runtimes` or a
                      drop-in. See docs/install/runtimes.md. Default: `runc`.
                    type: string
                  disable:
                    description: |-
                      Disable lists the stacks to leave out and remove, such as `coredns`. It also takes `kube-proxy`, `scheduler`, `load-balancer`, and
                      `network-policy` to stop enforcing NetworkPolicy. See docs/run/stacks.md.
                    items:
                      type: string
                    type: array
                  enable:
                    description: 'Enable lists the stacks to install that are not
                      there by default: `ingress`, `nfs` and `control-plane-metrics`.
                      `disable` wins over it.'
                    items:
                      type: string
                    type: array
                  etcd:
                    description: Etcd adjusts etcd.
                    properties:
                      config:
                        additionalProperties:
                          type: string
                        description: |-
                          Config is settings of a KubeletConfiguration, nested or with dots between the levels, which are laid over
                          Keelson's and the profile's.
                        type: object
                      extraArgs:
                        description: ExtraArgs are arguments. See docs/install/components.md.
                        items:
                          type: string
                        type: array
                      extraEnv:
                        additionalProperties:
                          type: string
                        description: ExtraEnv is environment variables, by name.
                        type: object
                      extraMounts:
                        description: ExtraMounts are paths of the host, each `HOST[:POD][:rw]`.
                        items:
                          type: string
                        type: array
                      image:
                        description: 'Image is an image to run the component from.
                          Default: the built-in one.'
                        type: string
                      metrics:
                        description: 'Metrics says whether etcd serves `/metrics`
                          on port 2381 of the node''s address, to anyone and without
                          TLS. Default: `false`.'
                        type: boolean
                      path:
                        description: 'Path is the absolute path of another kubelet
                          to run. Default: the built-in one.'
                        type: string
                      resources:
                        additionalProperties:
                          type: string
                        description: Resources is `cpu` and `memory` under `requests`
                          and `limits`.
                        type: object
                    type: object
                  externalIP:
                    description: |-
                      ExternalIP is the address, or one of each family, that the Node lists as its `ExternalIP`. It goes into a
                      server's certificates. See docs/install/components.md#run-in-a-cloud.
                    type: string
                  flannel:
                    description: Flannel adjusts the network that joins the nodes'
                      pods.
                    properties:
                      backend:
                        description: 'Backend is `vxlan`, or `host-gw` if all nodes
                          are on one link. Fixed at first boot. Default: `vxlan`.'
                        type: string
                    type: object
                  kubeProxy:
                    description: KubeProxy adjusts kube-proxy.
                    properties:
                      config:
                        additionalProperties:
                          type: string
                        description: |-
                          Config is settings of a KubeletConfiguration, nested or with dots between the levels, which are laid over
                          Keelson's and the profile's.
                        type: object
                      extraArgs:
                        description: ExtraArgs are arguments. See docs/install/components.md.
                        items:
                          type: string
                        type: array
                      extraEnv:
                        additionalProperties:
                          type: string
                        description: ExtraEnv is environment variables, by name.
                        type: object
                      extraMounts:
                        description: ExtraMounts are paths of the host, each `HOST[:POD][:rw]`.
                        items:
                          type: string
                        type: array
                      image:
                        description: 'Image is an image to run the component from.
                          Default: the built-in one.'
                        type: string
                      metrics:
                        description: 'Metrics says whether etcd serves `/metrics`
                          on port 2381 of the node''s address, to anyone and without
                          TLS. Default: `false`.'
                        type: boolean
                      path:
                        description: 'Path is the absolute path of another kubelet
                          to run. Default: the built-in one.'
                        type: string
                      resources:
                        additionalProperties:
                          type: string
                        description: Resources is `cpu` and `memory` under `requests`
                          and `limits`.
                        type: object
                    type: object
                  kubeconfig:
                    description: Kubeconfig asks for an extra copy of the admin kubeconfig.
                    properties:
                      group:
                        description: Group is the name or number of the copy's group.
                          It needs `path`.
                        type: string
                      mode:
                        description: |-
                          Mode is the copy's permissions, always in octal and at most 0777: `0640`, `"0640"`, `640` and `0o640` are the same.
                          It needs `path`. Default: `0600`.
                        type: string
                      path:
                        description: |-
                          Path is the absolute path of an extra copy of the admin kubeconfig, outside `/etc/kubernetes` and `dataDir`. A file
                          of yours at that path is refused, not overwritten. Default: no copy.
                        type: string
                    type: object
                  kubelet:
                    description: Kubelet adjusts the kubelet.
                    properties:
                      config:
                        additionalProperties:
                          type: string
                        description: |-
                          Config is settings of a KubeletConfiguration, nested or with dots between the levels, which are laid over
                          Keelson's and the profile's.
                        type: object
                      extraArgs:
                        description: ExtraArgs are arguments. See docs/install/components.md.
                        items:
                          type: string
                        type: array
                      extraEnv:
                        additionalProperties:
                          type: string
                        description: ExtraEnv is environment variables, by name.
                        type: object
                      extraMounts:
                        description: ExtraMounts are paths of the host, each `HOST[:POD][:rw]`.
                        items:
                          type: string
                        type: array
                      image:
                        description: 'Image is an image to run the component from.
                          Default: the built-in one.'
                        type: string
                      metrics:
                        description: 'Metrics says whether etcd serves `/metrics`
                          on port 2381 of the node''s address, to anyone and without
                          TLS. Default: `false`.'
                        type: boolean
                      path:
                        description: 'Path is the absolute path of another kubelet
                          to run. Default: the built-in one.'
                        type: string
                      resources:
                        additionalProperties:
                          type: string
                        description: Resources is `cpu` and `memory` under `requests`
                          and `limits`.
                        type: object
                    type: object
                  loadBalancer:
                    description: LoadBalancer adjusts how LoadBalancer Services are
                      served on the nodes' own addresses. See docs/run/expose.md.
                    properties:
                      addresses:
                        description: |-
                          Addresses says which of the nodes' addresses are used: `private`, or `all` with the public ones. Default: `private`; but none
                          with the profiles `cis` and `hardened`, and in a cluster that was created before this key existed.
                        type: string
                    type: object
                  maxGracePeriod:
                    description: |-
                      MaxGracePeriod is the longest that a pod gets to end when the node stops, from `1s` to `25m`. Above `3m30s`, raise the
                      time-out of the systemd units too. See docs/maintain/reboot.md#how-a-node-stops. Default: `3m`.
                    type: string
                  metricsAddress:
                    description: |-
                      MetricsAddress is the `ADDRESS:PORT` or `:PORT` at which the supervisor serves `/metrics`, to anyone and without TLS.
                      See docs/maintain/monitor.md#scrape-metrics. Default: none.
                    type: string
                  nodeIP:
                    description: |-
                      NodeIP is the unicast address at which others reach this node, or one of each family with a comma between
                      them; not loopback or link-local, and outside `podCIDR`, `serviceCIDR` and the `vip` addresses. Default: detected.
                    type: string
                  nodeLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      NodeLabels are labels that are kept on the Node, and removed when taken out. Write `""` for an empty value; a
                      null one is skipped with a warning. An agent may set only those labels of `kubernetes.io` and `k8s.io` that
                      Kubernetes allows a kubelet.
                    type: object
                  nodeName:
                    description: 'NodeName is a DNS name of at most 63 characters.
                      Fixed at first boot. Default: the host name in lower case.'
                    type: string
                  nodePortRange:
                    description: |-
                      NodePortRange is the ports that Services may take, as `FIRST-LAST`. A Service that takes one of the node's own
                      cuts that part of it off. Default: `30000-32767`.
                    type: string
                  nodeTaints:
                    description: |-
                      NodeTaints lists taints, each `KEY=VALUE:EFFECT` or `KEY:EFFECT`, that the Node has from its first moment. A server
                      follows later changes; an agent may not, and warns with the command to run. No node is healthy until one takes
                      CoreDNS, which tolerates `CriticalAddonsOnly`.
                    items:
                      type: string
                    type: array
                  oidc:
                    description: OIDC lets people sign in with an OpenID provider's
                      tokens.
                    properties:
                      caFile:
                        description: 'CAFile is the absolute path of the certificates
                          that the provider''s is checked with. Default: the host''s.'
                        type: string
                      clientID:
                        description: ClientID is the audience that tokens must have.
                          Set it and `issuerURL`, or neither.
                        type: string
                      groupsClaim:
                        description: 'GroupsClaim is the claim that lists the user''s
                          groups. Default: none.'
                        type: string
                      issuerURL:
                        description: IssuerURL is the provider's `https` address.
                        type: string
                      prefix:
                        description: 'Prefix stands before the names of users and
                          groups; `-` means none. Default: `oidc:`.'
                        type: string
                      usernameClaim:
                        description: 'UsernameClaim is the claim that names the user.
                          Default: `sub`.'
                        type: string
                    type: object
                  operator:
                    description: 'Operator says whether this server takes part in
                      running the operator. See docs/start/terms.md#the-operator.
                      Default: `true`.'
                    type: boolean
                  pauseImage:
                    description: 'PauseImage is the image that holds a new pod''s
                      namespaces. Default: the built-in one.'
                    type: string
                  podCIDR:
                    description: |-
                      PodCIDR is the range of Pods: IPv4 from /8 to /24, IPv6 from /48 to /64, or one of each, in the order of
                      `serviceCIDR` and not overlapping it. Each node takes a /24 and a /64. Fixed at first boot. Default: `10.42.0.0/16`.
                    type: string
                  profile:
                    description: |-
                      Profile is the cluster's security profile; the stock ones are `default`, `cis` and `hardened`. See docs/secure/harden.md.
                      Default: `default`.
                    type: string
                  proxy:
                    description: Proxy is for image pulls alone.
                    properties:
                      http:
                        description: 'HTTP is the proxy for pulls over plain HTTP,
                          as `http://USER:PASSWORD@HOST:PORT`. It is never shown.
                          Default: `HTTP_PROXY`.'
                        type: string
                      https:
                        description: 'HTTPS is the proxy for all other pulls. It is
                          never shown. Default: `HTTPS_PROXY`.'
                        type: string
                      noProxy:
                        description: 'NoProxy lists the hosts, domains and ranges
                          that are reached directly, as the cluster''s own always
                          are. Default: `NO_PROXY`.'
                        items:
                          type: string
                        type: array
                    type: object
                  registries:
                    description: Registries says where images come from.
                    properties:
                      fallback:
                        description: 'Fallback says whether a registry is itself asked
                          when its mirrors fail. Default: `true`.'
                        type: boolean
                      file:
                        description: |-
                          File is the absolute path of the file of mirrors and credentials. See docs/reference/registries.md.
                          Default: `/etc/keelson/registries.yaml`, if it is there.
                        type: string
                      share:
                        description: |-
                          Share says whether nodes get images from each other before they ask a registry. See
                          docs/run/images.md#share-images-between-nodes. Default: `false`.
                        type: boolean
                      system:
                        description: |-
                          System is `HOST[:PORT][/PATH]`, in place of the registry in the names of the outside images that Keelson chooses:
                          `ghcr.io/kube-vip/kube-vip` becomes `HOST/PATH/kube-vip/kube-vip`. `vip.image` wins over it.
                        type: string
                    type: object
                  resolvConf:
                    description: 'ResolvConf is the absolute path of the file that
                      names the upstream DNS servers. Default: detected.'
                    type: string
                  routedNetworks:
                    description: |-
                      RoutedNetworks lists the networks outside the cluster that may reach pods and Services by routing through a node. See
                      docs/run/network-policy.md#let-a-lan-route-to-pods.
                    items:
                      type: string
                    type: array
                  runtimeEndpoint:
                    description: |-
                      RuntimeEndpoint is the absolute path of the socket of a containerd that you run, in place of the built-in one.
                      See docs/install/components.md#use-your-own-containerd.
                    type: string
                  runtimes:
                    additionalProperties:
                      type: string
                    description: |-
                      Runtimes are more container runtimes: by the `handler` of a RuntimeClass that you create, the absolute path of a
                      program that works like runc, or of a shim, whose name starts with `containerd-shim-`.
                    type: object
                  scheduler:
                    description: Scheduler adjusts kube-scheduler.
                    properties:
                      config:
                        additionalProperties:
                          type: string
                        description: |-
                          Config is settings of a KubeletConfiguration, nested or with dots between the levels, which are laid over
                          Keelson's and the profile's.
                        type: object
                      extraArgs:
                        description: ExtraArgs are arguments. See docs/install/components.md.
                        items:
                          type: string
                        type: array
                      extraEnv:
                        additionalProperties:
                          type: string
                        description: ExtraEnv is environment variables, by name.
                        type: object
                      extraMounts:
                        description: ExtraMounts are paths of the host, each `HOST[:POD][:rw]`.
                        items:
                          type: string
                        type: array
                      image:
                        description: 'Image is an image to run the component from.
                          Default: the built-in one.'
                        type: string
                      metrics:
                        description: 'Metrics says whether etcd serves `/metrics`
                          on port 2381 of the node''s address, to anyone and without
                          TLS. Default: `false`.'
                        type: boolean
                      path:
                        description: 'Path is the absolute path of another kubelet
                          to run. Default: the built-in one.'
                        type: string
                      resources:
                        additionalProperties:
                          type: string
                        description: Resources is `cpu` and `memory` under `requests`
                          and `limits`.
                        type: object
                    type: object
                  selinux:
                    description: |-
                      SELinux says whether containerd confines containers with SELinux. The flag takes a value too. See
                      docs/secure/selinux.md. Default: as the profile requires.
                    type: boolean
                  server:
                    description: |-
                      Server is any server of the cluster to join: `https://HOST:9345` or just `HOST`, with an IPv6 address in
                      brackets. A new server without it starts a cluster.
                    type: string
                  serviceCIDR:
                    description: |-
                      ServiceCIDR is the range of Services: IPv4 from /12 to /27, IPv6 from /64 to /123, or one of each with a comma
                      between them. Fixed at first boot. Default: `10.43.0.0/16`.
                    type: string
                  snapshots:
                    description: Snapshots says when and where this server saves the
                      cluster's data. See docs/maintain/back-up.md.
                    properties:
                      compress:
                        description: 'Compress says whether they are compressed. Default:
                          `true`.'
                        type: boolean
                      dir:
                        description: 'Dir is the absolute path of their directory.
                          Default: `snapshots` in `dataDir`.'
                        type: string
                      keepDaily:
                        description: 'KeepDaily also keeps the last scheduled snapshot
                          of each of so many days, in UTC. Default: `7`, or none if
                          `retention` is set.'
                        type: integer
                      keepWeekly:
                        description: 'KeepWeekly does the same for weeks. Default:
                          `4`, or none if `retention` is set.'
                        type: integer
                      name:
                        description: 'Name is what their file names start with: at
                          most 63 lower-case letters, digits, `-` and `.`. Default:
                          `snapshot`.'
                        type: string
                      retention:
                        description: 'Retention is how many scheduled snapshots, and
                          how many from upgrades, this server keeps in each place.
                          Default: `5`.'
                        type: integer
                      s3:
                        description: S3 asks for a copy of each in a bucket.
                        properties:
                          bucket:
                            description: Bucket is the name of a bucket that exists.
                              The other keys need it.
                            type: string
                          bucketLookup:
                            description: |-
                              BucketLookup says where requests name the bucket: `dns` in the host's name, or `path`. Default: `auto`, which is `dns` for AWS,
                              Google and Alibaba.
                            type: string
                          caFile:
                            description: 'CAFile is the absolute path of the certificates
                              that the endpoint''s is checked with. Default: the host''s.'
                            type: string
                          credentialsFile:
                            description: |-
                              CredentialsFile is the absolute path of a file with `aws_access_key_id` and `aws_secret_access_key`. It is read at each use.
                              Default: the role of the EC2 instance.
                            type: string
                          endpoint:
                            description: 'Endpoint is `HOST[:PORT]`, or that after
                              `http://` for a server without TLS. Default: `s3.amazonaws.com`.'
                            type: string
                          folder:
                            description: 'Folder is the path in the bucket. Default:
                              its top.'
                            type: string
                          insecureSkipVerify:
                            description: 'InsecureSkipVerify says whether any certificate
                              is taken from the endpoint. Whoever poses as it can
                              then drop snapshots, though not read them. Default:
                              `false`.'
                            type: boolean
                          region:
                            description: 'Region is that of the bucket. Default: the
                              endpoint is asked.'
                            type: string
                        type: object
                      schedule:
                        description: |-
                          Schedule is five cron fields in the host's time zone, `@daily`, `@every 6h` or the like, in quotes; or `off`.
                          Default: `0 */12 * * *`.
                        type: string
                    type: object
                  snapshotter:
                    description: |-
                      Snapshotter is how containerd keeps layers: `overlayfs`, or `native`, which copies them and works on any file
                      system. Default: `overlayfs`.
                    type: string
                  stacks:
                    additionalProperties:
                      description: Stack adjusts a stack.
                      properties:
                        patches:
                          description: Patches are parts of objects, each with `kind`
                            and `metadata.name`, that are laid over the stack's.
                          type: array
                          items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                        values:
                          description: Values are settings that the stack knows.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    description: Stacks are the `values` and `patches` of stacks,
                      by their names. See docs/run/stacks.md#set-values-and-patches.
                    type: object
                  tlsSANs:
                    description: TLSSANs lists extra DNS names, wildcards (`"*.example.com"`,
                      in quotes) and IP addresses for the API server's certificate.
                    items:
                      type: string
                    type: array
                  token:
                    description: |-
                      Token lets this node join. On the server that starts the cluster, it is one of your choice that lets servers
                      and agents join.
                    type: string
                  tokenFile:
                    description: TokenFile is the absolute path of a file that holds
                      `token`, which keeps it out of the process list. Set only one
                      of the two.
                    type: string
                  upgrades:
                    description: Upgrades says which builds this node takes. See docs/maintain/upgrade.md.
                    properties:
                      publicKey:
                        description: 'PublicKey is a minisign public key: the line
                          that starts with `RW`. `keelson upgrade` then takes only
                          files that it has signed.'
                        type: string
                      timeout:
                        description: 'Timeout is how long a new build has to become
                          healthy, from `30s` to `24h`. Default: `10m`.'
                        type: string
                    type: object
                  vip:
                    description: VIP asks for floating addresses. See docs/install/floating-addresses.md.
                    properties:
                      address:
                        description: 'Address is a floating address for the API: a
                          free one on the servers'' network.'
                        type: string
                      image:
                        description: 'Image is the image of kube-vip. Default: the
                          tested release.'
                        type: string
                      interface:
                        description: 'Interface is the link that carries the floating
                          addresses. Default: that of the node''s address.'
                        type: string
                      pool:
                        description: |-
                          Pool lists the addresses for LoadBalancer Services. An item is one address, `first-last`, or a CIDR range, which
                          includes its first and last address.
                        items:
                          type: string
                        type: array
                    type: object
                  workloads:
                    description: |-
                      Workloads says whether this server takes ordinary pods. Without them it has the taint
                      `node-role.kubernetes.io/control-plane:NoSchedule`; those that run already stay. Default: `true`.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: server, token and tokenFile are set for each machine by
                    the provider; remove them
                  rule: '!has(self.server) && !has(self.token) && !has(self.tokenFile)'
                - message: agentToken is a credential; use agentTokenFile, with a
                    file from a Secret
                  rule: '!has(self.agentToken)'
                - message: kubeconfig.mode takes octal digits up to 0777, in quotes
                  rule: '!has(self.kubeconfig) || !has(self.kubeconfig.mode) || self.kubeconfig.mode.matches(''^(0o|0)?[0-7]{1,3}$'')'
              configFile:
                description: ConfigFile takes its place with a whole config file.
                properties:
                  content:
                    description: Content is its YAML.
                    type: string
                  contentFrom:
                    description: ContentFrom takes that from a Secret.
                    properties:
                      secret:
                        description: SecretKey is one value of a Secret in the same
                          namespace.
                        properties:
                          key:
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9][a-z0-9.-]*$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    required:
                    - secret
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give either content or contentFrom
                  rule: has(self.content) != has(self.contentFrom)
              configPatches:
                description: ConfigPatches change the config, in their order.
                items:
                  description: Patch changes a config. Its paths start below `config`.
                  properties:
                    patch:
                      description: Patch is its YAML or JSON.
                      maxLength: 65536
                      type: string
                    patchFrom:
                      description: PatchFrom takes that from a Secret, for a patch
                        with credentials.
                      properties:
                        secret:
                          description: SecretKey is one value of a Secret in the same
                            namespace.
                          properties:
                            key:
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              maxLength: 253
                              pattern: ^[a-z0-9][a-z0-9.-]*$
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - secret
                      type: object
                    type:
                      default: StrategicMerge
                      description: Type is StrategicMerge or JSON6902.
                      enum:
                      - StrategicMerge
                      - JSON6902
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give either patch or patchFrom
                    rule: has(self.patch) != has(self.patchFrom)
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              download:
                description: Download says where the keelson binary comes from. Without
                  it and installCommands, the machine's image must have the file.
                properties:
                  sha256:
                    description: SHA256 has its checksums. With https, the default
                      is what the .sha256 file beside it says.
                    properties:
                      amd64:
                        pattern: ^[0-9a-fA-F]{64}$
                        type: string
                      arm64:
                        pattern: ^[0-9a-fA-F]{64}$
                        type: string
                    type: object
                  url:
                    description: URL is its address, in which {version}, {kubernetes}
                      and {arch} are filled in. A password belongs in the file /root/.netrc.
                    maxLength: 2048
                    pattern: ^https?://[^@/\s]+/\S*$
                    type: string
                required:
                - url
                type: object
              files:
                description: Files are written before any command runs.
                items:
                  description: File is one to write.
                  properties:
                    content:
                      description: Content is the file's.
                      type: string
                    contentFrom:
                      description: ContentFrom takes that from a Secret.
                      properties:
                        secret:
                          description: SecretKey is one value of a Secret in the same
                            namespace.
                          properties:
                            key:
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              maxLength: 253
                              pattern: ^[a-z0-9][a-z0-9.-]*$
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - secret
                      type: object
                    encoding:
                      description: Encoding is what the content is to be decoded from.
                      enum:
                      - base64
                      - gzip
                      - gzip+base64
                      type: string
                    owner:
                      default: root:root
                      description: Owner is USER or USER:GROUP, by the names that
                        the machine's image has.
                      pattern: ^[A-Za-z_][A-Za-z0-9_.-]*(:[A-Za-z_][A-Za-z0-9_.-]*)?$
                      type: string
                    path:
                      description: Path is absolute.
                      maxLength: 1024
                      pattern: ^/[^\x00-\x1f]*[^/\x00-\x1f]$
                      type: string
                    permissions:
                      description: Permissions are octal, in quotes. The default is
                        "0644", and "0600" for a file from a Secret.
                      pattern: ^0?[0-7]{3}$
                      type: string
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: give either content or contentFrom
                    rule: '!has(self.content) || !has(self.contentFrom)'
                maxItems: 200
                type: array
                x-kubernetes-list-map-keys:
                - path
                x-kubernetes-list-type: map
              format:
                default: cloud-config
                description: Format is that of the bootstrap data.
                enum:
                - cloud-config
                - ignition
                type: string
              hostnameFromMachine:
                description: HostnameFromMachine gives the host and its Node the name
                  of the Machine.
                type: boolean
              installCommands:
                description: InstallCommands take the place of the download, and must
                  leave keelson on the PATH.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              postInstallCommands:
                description: PostInstallCommands run once the node has registered.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              preInstallCommands:
                description: PreInstallCommands run first. Each is a script for sh,
                  run as root, and one that fails ends the bootstrap.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              registries:
                description: Registries become the node's registries.yaml.
                items:
                  description: Registry is one that images come from, or a mirror.
                  properties:
                    host:
                      description: Host has its port, if that is not the usual one.
                      maxLength: 260
                      pattern: ^(\*|[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?)$
                      type: string
                    mirrors:
                      description: Mirrors are URLs that are asked first, in their
                        order.
                      items:
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    secretName:
                      description: |-
                        SecretName names a Secret with username and password, or with a .dockerconfigjson that has this host. It may also, or only,
                        have ca.crt, and tls.crt with tls.key.
                      maxLength: 253
                      pattern: ^[a-z0-9][a-z0-9.-]*$
                      type: string
                  required:
                  - host
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - host
                x-kubernetes-list-type: map
              s3SecretName:
                description: |-
                  S3SecretName names a Secret for the bucket of a server's snapshots. It has aws_access_key_id and aws_secret_access_key, and may have
                  ca.crt, which the endpoint's certificate is then checked with.
                maxLength: 253
                pattern: ^[a-z0-9][a-z0-9.-]*$
                type: string
              version:
                description: Version is the release of Keelson that the machine must
                  have. Its Kubernetes must always be the Machine's version.
                maxLength: 64
                pattern: ^v[0-9][0-9A-Za-z.+-]*$
                type: string
            type: object
            x-kubernetes-validations:
            - message: installCommands take the place of download; remove one of them
              rule: '!has(self.download) || !has(self.installCommands)'
            - message: download.url has {version}, so set version
              rule: '!has(self.download) || !self.download.url.contains(''{version}'')
                || has(self.version)'
            - message: configFile takes the place of config; remove one of them, or
                use configPatches
              rule: '!has(self.config) || !has(self.configFile)'
          status:
            description: KeelsonConfigStatus is what has become of one.
            properties:
              conditions:
                description: Conditions are Ready, TokenValid and Paused.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dataSecretName:
                description: DataSecretName names the Secret that has it.
                type: string
              failureMessage:
                description: FailureMessage says what to correct.
                type: string
              failureReason:
                description: FailureReason is set while the data cannot be made from
                  what was given.
                type: string
              initialization:
                description: Initialization says the same, as Cluster API reads it.
                properties:
                  dataSecretCreated:
                    type: boolean
                type: object
              observedGeneration:
                description: ObservedGeneration is the one that this status is about.
                format: int64
                type: integer
              ready:
                description: Ready is set once the bootstrap data is there.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
