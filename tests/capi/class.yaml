apiVersion: controlplane.cluster.x-k8s.io/v1
kind: KeelsonControlPlaneTemplate
metadata: {namespace: classy, name: small}
spec:
  template:
    spec:
      keelsonConfigSpec:
        hostnameFromMachine: true
        installCommands: ["cp '$FILE' /usr/local/bin/keelson"]
        config: {profile: cis}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {namespace: classy, name: small}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1, kind: SandboxClusterTemplate, name: small}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1, kind: KeelsonControlPlaneTemplate, name: small}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1, kind: SandboxMachineTemplate, name: small}
  patches:
    - name: colour
      definitions:
        - selector: {apiVersion: controlplane.cluster.x-k8s.io/v1, kind: KeelsonControlPlaneTemplate, matchResources: {controlPlane: true}}
          jsonPatches:
            - {op: add, path: /spec/template/spec/keelsonConfigSpec/config/nodeLabels, value: {colour: blue}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {namespace: classy, name: classy}
spec:
  topology:
    classRef: {name: small}
    version: $KUBERNETES
    controlPlane: {replicas: 1}
