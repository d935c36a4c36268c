# A cluster on any infrastructure. Add your provider's two objects: a cluster, and a machine template, both named as the Cluster is.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=10.42.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.43.0.0/16}"]
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KeelsonControlPlane
    name: ${CLUSTER_NAME}-servers
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: ${INFRASTRUCTURE_CLUSTER_KIND}
    name: ${CLUSTER_NAME}
---
apiVersion: controlplane.cluster.x-k8s.io/v1
kind: KeelsonControlPlane
metadata:
  name: ${CLUSTER_NAME}-servers
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: ${KUBERNETES_VERSION}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: ${INFRASTRUCTURE_MACHINE_TEMPLATE_KIND}
        name: ${CLUSTER_NAME}
  keelsonConfigSpec:
    version: ${KEELSON_VERSION}
    download:
      url: "${KEELSON_URL}"
      sha256:
        amd64: ${KEELSON_SHA256_AMD64:=null}
        arm64: ${KEELSON_SHA256_ARM64:=null}
    hostnameFromMachine: true
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-agents
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  remediation:
    maxInFlight: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-agents
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-agents
    spec:
      clusterName: ${CLUSTER_NAME}
      version: ${KUBERNETES_VERSION}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KeelsonConfigTemplate
          name: ${CLUSTER_NAME}-agents
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: ${INFRASTRUCTURE_MACHINE_TEMPLATE_KIND}
        name: ${CLUSTER_NAME}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1
kind: KeelsonConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-agents
spec:
  template:
    spec:
      version: ${KEELSON_VERSION}
      download:
        url: "${KEELSON_URL}"
        sha256:
          amd64: ${KEELSON_SHA256_AMD64:=null}
          arm64: ${KEELSON_SHA256_ARM64:=null}
      hostnameFromMachine: true
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}-servers
spec:
  clusterName: ${CLUSTER_NAME}
  selector:
    matchLabels:
      cluster.x-k8s.io/control-plane-name: ${CLUSTER_NAME}-servers
  # A server that is being added counts as unhealthy too.
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: ${MAX_UNHEALTHY_SERVERS:=2}
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
      - {type: Ready, status: "False", timeoutSeconds: 300}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}-agents
spec:
  clusterName: ${CLUSTER_NAME}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-agents
  # When more fail together, the network is the likelier cause, and new machines would not help.
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: ${MAX_UNHEALTHY_AGENTS:=1}
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
      - {type: Ready, status: "False", timeoutSeconds: 300}
